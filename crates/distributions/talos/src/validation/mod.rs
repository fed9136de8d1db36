//! The defaulting and validation rules of the Talos kinds.

mod components;
mod config_spec;
mod source_path;
#[cfg(test)]
mod tests;
mod versions;

use capyard_api::{
    FieldPath, KubernetesVersion, MachineDeployment, MachineNaming, MachineTaint, Resource,
};
use capyard_control_plane::validation::{validate_template_reference, validate_v1beta1_spec};
use capyard_controller_util::validation::{
    add_version_prefix, check_naming, check_taints, find_cluster, find_config_template,
};
use capyard_findings::Finding;
use capyard_findings::codes::NO_CLOUD_CONTROLLER;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::{Scheme, ValidationContext};

use self::config_spec::{find_cluster_network, validate_config_spec};
pub(crate) use self::versions::explain_unsupported_contract;
use self::versions::validate_kubernetes_version;
use crate::api::{
    ControlPlaneConfig, MachineNamingStrategy, RolloutStrategy, TalosConfig, TalosConfigSpec,
    TalosConfigTemplate, TalosControlPlane, TalosControlPlaneTemplate,
};
use crate::codes::TALOS_CONFIG_INVALID;
use crate::config::{ConfigInputs, Feature, MachineConfig, MachineType, SpecError};

const DUPLICATE_HOSTNAME_EFFECT: &str = "and their Nodes would overwrite each other";

pub(crate) fn register(scheme: &mut Scheme) {
    scheme.add_defaulter(set_defaults);
    scheme.add_validator(validate_control_plane);
    scheme.add_validator(
        capyard_control_plane::validation::validate_hook_removal::<TalosControlPlane>,
    );
    scheme.add_validator(validate_control_plane_template);
    scheme.add_validator(validate_config_template);
    scheme.add_validator(validate_config);
    scheme.add_validator(validate_deployment);
}

fn set_defaults(
    TalosControlPlane { spec, .. }: &mut TalosControlPlane,
    _: Option<&TalosControlPlane>,
) {
    spec.replicas.get_or_insert(1);
    add_version_prefix(&mut spec.version);
}

fn validate_control_plane(
    TalosControlPlane { metadata, spec, .. }: &TalosControlPlane,
    context: &mut ValidationContext,
) {
    let name_template = &spec.machine_naming_strategy.template;
    if name_template.is_empty() || name_template.contains(".talosControlPlane.name") {
        validate_hostname_prefix(context, "metadata.name".into(), &metadata.name);
    }
    validate_v1beta1_spec(context, &spec.version);
    validate_common_fields(
        context,
        &"spec".into(),
        &spec.machine_template.spec.taints,
        &spec.machine_naming_strategy,
        &spec.rollout_strategy,
    );
    validate_template_reference::<TalosControlPlane>(context);

    validate_kubernetes_version(
        context,
        "spec.version",
        &spec.version,
        &spec.control_plane_config.controlplane,
    );
    if let Some(config) = validate_control_plane_config(
        context,
        &"spec.controlPlaneConfig".into(),
        &spec.control_plane_config,
        spec.version.parse().ok().as_ref(),
    ) {
        validate_cluster_network(context, &spec.control_plane_config.controlplane);
        validate_api_server_port(context, &config);
    }
}

fn validate_control_plane_template(
    template: &TalosControlPlaneTemplate,
    context: &mut ValidationContext,
) {
    let spec = &template.spec.template.spec;
    context.check_labels("spec.template.metadata");
    validate_common_fields(
        context,
        &"spec.template.spec".into(),
        &spec.machine_template.spec.taints,
        &spec.machine_naming_strategy,
        &spec.rollout_strategy,
    );
    validate_control_plane_config(
        context,
        &"spec.template.spec.controlPlaneConfig".into(),
        &spec.control_plane_config,
        None,
    );
    context.check_immutable("spec.template.spec", "create a template with a new name");
}

/// Validates the fields below `spec_path` that a control plane and its template share, except the
/// machine configs.
fn validate_common_fields(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    taints: &[MachineTaint],
    naming: &MachineNamingStrategy,
    strategy: &RolloutStrategy,
) {
    context.check_labels(spec_path.join("machineTemplate.metadata"));
    check_taints(
        context,
        spec_path.join("machineTemplate.spec.taints"),
        taints,
        true,
    );
    check_naming(
        context,
        spec_path.key("machineNamingStrategy"),
        &naming.to_machine_naming(),
        &TalosControlPlane::KIND.name,
    );
    validate_name_template(
        context,
        &spec_path.join("machineNamingStrategy.template"),
        &naming.template,
    );
    if !["", "RollingUpdate", "OnDelete"].contains(&strategy.kind.as_str()) {
        let path = spec_path.join("rolloutStrategy.type");
        let message = format!("{path} is not a supported strategy");
        context.report_invalid(path, message, "use RollingUpdate or OnDelete");
    }
}

/// Rejects a name `template` that has a literal dot before `.random`.
fn validate_name_template(context: &mut ValidationContext, path: &FieldPath, template: &str) {
    let Some((prefix, _)) = template.split_once(".random") else {
        return;
    };
    let literals = prefix
        .split("}}")
        .filter_map(|part| part.split("{{").next());
    validate_hostname_prefix(context, path.clone(), &String::from_iter(literals));
}

/// Returns the sample config of the control-plane Machines, if it can be built.
fn validate_control_plane_config(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    configs: &ControlPlaneConfig,
    kubernetes_version: Option<&KubernetesVersion>,
) -> Option<MachineConfig> {
    if configs.init.generate_type.is_empty() {
        context.warn_if_ignored(
            spec_path.key("init"),
            "an init config with no generateType is not used",
            "remove `init`",
        );
    } else {
        validate_config_spec(
            context,
            &spec_path.key("init"),
            &configs.init,
            kubernetes_version,
        );
    }
    let spec_path = spec_path.key("controlplane");
    let config = validate_config_spec(
        context,
        &spec_path,
        &configs.controlplane,
        kubernetes_version,
    )?;
    if let Some(message) = find_machine_type_error(&config) {
        context.report(
            spec_path.key("generateType"),
            Finding::error(INVALID_VALUE, message).help("use controlplane"),
        );
    }
    if configs.controlplane.hostname.source.is_empty() && config.has_fixed_hostname() {
        let finding = Finding::error(
            INVALID_VALUE,
            format!(
                "this config sets the same host name on every machine, {DUPLICATE_HOSTNAME_EFFECT}"
            ),
        );
        context.report(
            &spec_path,
            finding
                .help("remove the hostname from the patch, and set hostname.source to MachineName"),
        );
    }
    validate_cloud_controller(context, &spec_path, &configs.controlplane, &config);
    Some(config)
}

/// Reports subnets of the Cluster that Talos rejects, in a config that is valid with the default
/// subnets.
fn validate_cluster_network(context: &mut ValidationContext, spec: &TalosConfigSpec) {
    const NETWORK_PATH: &str = "spec.clusterNetwork";
    let Some(contract) = spec
        .parse_contract()
        .filter(|contract| contract.has_feature(Feature::KubernetesDocuments))
    else {
        return;
    };
    let Some(cluster) = find_cluster(context) else {
        return;
    };
    let inputs = ConfigInputs {
        network: find_cluster_network(context),
        ..ConfigInputs::build_sample(contract)
    };
    if let Err(SpecError { error, .. }) = MachineConfig::build(spec, &inputs) {
        let message = format!("Talos would reject these subnets: {}", error.cause);
        context.report_in_object(
            cluster,
            NETWORK_PATH,
            Finding::error(TALOS_CONFIG_INVALID, message).help(error.fix),
        );
    }
}

/// Warns if the Cluster's `apiServerPort` differs from Talos's port. Applying it instead would
/// change the API server port of clusters that upstream created.
fn validate_api_server_port(context: &mut ValidationContext, config: &MachineConfig) {
    const PORT_PATH: &str = "spec.clusterNetwork.apiServerPort";
    let talos_port_path = config.resolve_path("cluster.controlPlane.localAPIServerPort");
    let talos_port = config.get(talos_port_path).as_u64().unwrap_or(6443);
    if let Some(cluster) =
        find_cluster(context).filter(|cluster| cluster.get(PORT_PATH) != talos_port)
    {
        let message = format!("Talos ignores apiServerPort, and listens on {talos_port}");
        context.warn_if_ignored_in_object(
            cluster,
            PORT_PATH,
            &message,
            &format!("patch {talos_port_path} to the same port"),
        );
    }
}

/// Returns why the machine type of `config` prevents scaling or rolling out a control plane.
pub(crate) fn find_machine_type_error(config: &MachineConfig) -> Option<&'static str> {
    match config.get_machine_type()? {
        MachineType::ControlPlane => None,
        MachineType::Worker => Some(
            "the control plane's machines would be workers, so none would run etcd or an API server",
        ),
        MachineType::Init => Some(
            "with the type init, each new control-plane machine would start a separate cluster",
        ),
    }
}

/// Rejects a dot in `prefix`, which starts the name of each Machine and so its hostname. `path` is
/// its source.
fn validate_hostname_prefix(context: &mut ValidationContext, path: FieldPath, prefix: &str) {
    if prefix.contains('.') {
        let message = format!(
            "Talos truncates a host name at its first dot, so these machines would share one, {DUPLICATE_HOSTNAME_EFFECT}"
        );
        context.report(
            path,
            Finding::error(INVALID_VALUE, message).help("replace each dot with -"),
        );
    }
}

fn validate_config_template(template: &TalosConfigTemplate, context: &mut ValidationContext) {
    validate_config_spec(
        context,
        &"spec.template.spec".into(),
        &template.spec.template.spec,
        None,
    );
    context.check_immutable("spec", "create a template with a new name");
}

fn validate_config(config: &TalosConfig, context: &mut ValidationContext) {
    // A config with a controller comes from a template, which was already validated.
    if config.metadata.controller().is_none() {
        validate_config_spec(context, &"spec".into(), &config.spec, None);
    }
    context.check_immutable("spec", "replace the Machine instead of editing this object");
}

fn validate_deployment(deployment: &MachineDeployment, context: &mut ValidationContext) {
    let key = find_config_template::<TalosConfigTemplate>(context.subject);
    if key.is_some() && deployment.spec.machine_naming == MachineNaming::default() {
        validate_hostname_prefix(context, "metadata.name".into(), deployment.name());
    }
    let template = key.and_then(|key| context.objects.find(&key)?.parse::<TalosConfigTemplate>());
    if let Some((template, version)) = template.zip(deployment.spec.template.spec.version.as_ref())
    {
        validate_kubernetes_version(
            context,
            "spec.template.spec.version",
            version,
            &template.spec.template.spec,
        );
    }
}

/// Warns if nothing installs a cloud controller manager. With an external cloud provider, Nodes
/// stay tainted until it initializes them.
fn validate_cloud_controller(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &TalosConfigSpec,
    config: &MachineConfig,
) {
    let manifests = String::from_iter(config.list_manifests().map(ToString::to_string));
    let is_installed = config
        .get("cluster.externalCloudProvider.manifests")
        .get(0)
        .is_some()
        || ["cloud-controller", "cloud-provider", "ccm"]
            .iter()
            .any(|word| manifests.contains(word))
        || ["ClusterResourceSet", "HelmChartProxy"]
            .iter()
            .any(|kind| context.objects.list_by_kind(kind).next().is_some());
    if config.get("cluster.externalCloudProvider.enabled") == true && !is_installed {
        let patch = spec
            .strategic_patches
            .iter()
            .position(|text| text.contains("externalCloudProvider"));
        let finding = Finding::warning(
            NO_CLOUD_CONTROLLER,
            "externalCloudProvider is enabled, and no manifest installs a cloud controller",
        );
        let help = "no pod is scheduled until a cloud controller runs. List its manifests under externalCloudProvider, or remove externalCloudProvider from every config";
        context.report(
            patch.map_or(spec_path.clone(), |index| {
                spec_path.key("strategicPatches").index(index)
            }),
            finding.help(help),
        );
    }
}
