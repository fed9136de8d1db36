//! Validates a TalosConfig's spec, by building its config for a placeholder cluster.

use capyard_api::{ClusterNetwork, FieldPath, KubernetesVersion, PathSegment};
use capyard_controller_util::validation::find_cluster;
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::{IGNORED_FIELD, UNSUPPORTED};
use serde::Deserialize;

use super::components;
use super::source_path::find_source_path;
use super::versions::{validate_key_versions, validate_talos_version};
use crate::api::TalosConfigSpec;
use crate::codes::{TALOS_CONFIG_INVALID, TALOS_CONFIG_UNKNOWN};
use crate::config::{
    ConfigInputs, Feature, MachineConfig, Patch, SpecError, UnknownName, VersionContract,
};

/// Limits how often one config is rebuilt to find further invalid patches.
const MAX_REBUILD_COUNT: usize = 16;

/// Returns the sample config of `spec`, if it can be built.
pub(super) fn validate_config_spec(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &TalosConfigSpec,
    kubernetes_version: Option<&KubernetesVersion>,
) -> Option<MachineConfig> {
    if !spec.is_user_supplied() {
        let help = "set generateType to none, or move `data` to a patch";
        context.warn_if_ignored(
            spec_path.key("data"),
            "data is used only if generateType is none",
            help,
        );
    }
    validate_talos_version(context, spec_path, spec, kubernetes_version);
    let has_kubernetes_documents = spec
        .parse_contract()
        .is_some_and(|contract| contract.has_feature(Feature::KubernetesDocuments));
    for (field, patch) in Patch::parse_spec_patches(spec, spec.get_sample_contract()) {
        for null_path in patch
            .iter()
            .flat_map(Patch::list_null_paths)
            .map(ToString::to_string)
        {
            let help = match null_path.as_str() {
                "cluster.network.cni" if has_kubernetes_documents => {
                    "Flannel stays enabled. To disable Flannel, delete KubeFlannelCNIConfig with `$patch: delete`; in any case, remove `cluster.network`"
                }
                "cluster.network.cni" => {
                    "Flannel stays enabled. To disable Flannel, set `cni: {name: none}`; otherwise, remove `cni: null`"
                }
                _ => "to remove the field, set its value to `$patch: delete`",
            };
            context.report(
                spec_path.join(&field),
                Finding::warning(
                    IGNORED_FIELD,
                    format!("`{null_path}: null` has no effect in a Talos patch"),
                )
                .help(help),
            );
        }
    }

    let SpecError { field, error } = match build_cluster_sample(context, spec) {
        Ok(config) => {
            validate_built_config(context, spec_path, spec, &config);
            return Some(config);
        }
        Err(spec_error) => spec_error,
    };
    // The version that the cluster has recorded is unknown here, so an error that an older version
    // avoids is only a warning.
    let fallback = build_older_sample(spec);
    let is_patch = matches!(
        field.0.as_slice(),
        [PathSegment::Key(_), PathSegment::Index(_)]
    );
    let subject = if is_patch { "patch" } else { "config" };
    let path = spec_path.join(&field.to_string());
    let Some((older_contract, config)) = fallback else {
        let message = format!("Talos would reject this {subject}: {}", error.cause);
        context.report(
            path,
            Finding::error(TALOS_CONFIG_INVALID, message).help(error.fix),
        );
        validate_remaining_patches(context, spec_path, spec, field);
        return None;
    };
    let message = format!(
        "Talos would reject this {subject} for contracts after {older_contract}: {}",
        error.cause
    );
    context.report(
        path,
        Finding::warning(TALOS_CONFIG_INVALID, message).help(error.fix),
    );
    validate_built_config(context, spec_path, spec, &config);
    Some(config)
}

/// Returns the network of the validated object's Cluster, or the default if the Cluster is unknown.
pub(super) fn find_cluster_network(context: &ValidationContext) -> ClusterNetwork {
    find_cluster(context)
        .and_then(|cluster| ClusterNetwork::deserialize(cluster.get("spec.clusterNetwork")).ok())
        .unwrap_or_default()
}

/// Builds the sample config with the Cluster's subnets. An error that the default subnets avoid is
/// not returned, because it is reported on the Cluster.
fn build_cluster_sample(
    context: &ValidationContext,
    spec: &TalosConfigSpec,
) -> Result<MachineConfig, SpecError> {
    let inputs = ConfigInputs {
        network: find_cluster_network(context),
        ..ConfigInputs::build_sample(spec.get_sample_contract())
    };
    MachineConfig::build(spec, &inputs)
        .or_else(|error| MachineConfig::build_sample(spec).map_err(|_| error))
}

/// If `talosVersion` is unset, builds the sample config for the newest contract that accepts it.
fn build_older_sample(spec: &TalosConfigSpec) -> Option<(VersionContract, MachineConfig)> {
    if !spec.talos_version.is_empty() {
        return None;
    }
    MachineConfig::build_newest_valid_sample(spec, VersionContract::MAX_SUPPORTED)
}

/// Reports the errors of the other patches, by building the config without each patch that has
/// failed.
fn validate_remaining_patches(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &TalosConfigSpec,
    mut failed_field: FieldPath,
) {
    let mut remaining_spec = spec.clone();
    // For each remaining patch, its index in `spec`.
    let mut json_indexes = Vec::from_iter(0..spec.config_patches.len());
    let mut strategic_indexes = Vec::from_iter(0..spec.strategic_patches.len());
    for _ in 0..MAX_REBUILD_COUNT {
        match failed_field.0.as_slice() {
            [PathSegment::Key(list), PathSegment::Index(index)] if list == "configPatches" => {
                remaining_spec.config_patches.remove(*index);
                json_indexes.remove(*index);
            }
            [PathSegment::Key(list), PathSegment::Index(index)] if list == "strategicPatches" => {
                remaining_spec.strategic_patches.remove(*index);
                strategic_indexes.remove(*index);
            }
            _ => return,
        }
        let SpecError { field, error } = match build_cluster_sample(context, &remaining_spec) {
            Ok(config) => {
                return components::validate_components(context, spec_path, spec, &config);
            }
            Err(_) if build_older_sample(&remaining_spec).is_some() => return,
            Err(spec_error) => spec_error,
        };
        let [PathSegment::Key(list), PathSegment::Index(index)] = field.0.as_slice() else {
            return;
        };
        let original_index = if list == "configPatches" {
            json_indexes[*index]
        } else {
            strategic_indexes[*index]
        };
        let finding = Finding::error(
            TALOS_CONFIG_INVALID,
            format!("Talos would reject this patch: {}", error.cause),
        );
        context.report(
            spec_path.key(list).index(original_index),
            finding.help(error.fix),
        );
        failed_field = field;
    }
}

/// Validates the sample `config` that was built from `spec`.
fn validate_built_config(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &TalosConfigSpec,
    config: &MachineConfig,
) {
    validate_key_versions(context, spec_path, spec, config);
    if let Some((cause, fix)) = config.get_talos_ca().explain_unsupported_key() {
        let path = if spec.is_user_supplied() {
            spec_path.key("data")
        } else {
            spec_path.clone()
        };
        context.report(path, Finding::error(UNSUPPORTED, cause).help(fix));
    }
    components::validate_components(context, spec_path, spec, config);
    for UnknownName {
        name,
        path,
        suggestion,
    } in config.list_unknown_names()
    {
        let subject = match path {
            Some(path) => format!("the key `{path}`"),
            None => format!("the document kind {name:?}"),
        };
        let message = format!(
            "Talos {} does not have {subject}, so it is passed on unchecked",
            VersionContract::MAX_SUPPORTED
        );
        let help = match suggestion {
            Some(suggestion) => format!("did you mean `{suggestion}`?"),
            None => format!("remove `{name}`, unless the image is a newer release that has it"),
        };
        context.report(
            find_source_path(spec_path, spec, name),
            Finding::warning(TALOS_CONFIG_UNKNOWN, message).help(help),
        );
    }
}
