//! Talos's strategic merge, which differs from Kubernetes' strategic merge and from JSON merge
//! patch.

use std::mem::discriminant;

use capyard_api::{FieldPath, PathSegment};
use serde_json::Value;

use super::error::config_error;
use super::parse::Deletion;
use super::releases::Feature;
use super::schema::Schema;
use super::{ConfigError, VersionContract};

/// The paths of the fields that a patch replaces instead of merging.
const REPLACED_FIELDS: &[&str] = &[
    "cluster.apiServer.auditPolicy",
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "BGPInstanceConfig.advertise",
    "BGPInstanceConfig.importRoutes",
    "BGPInstanceConfig.neighbors",
    "CPUPartitionConfig.virtualMachines.slices",
    "CRIBaseRuntimeSpecConfig.overrides",
    "ContainerConfig.args",
    "ContainerConfig.entrypoint",
    "ContainerConfig.lifecycle.healthCheck",
    "ContainerConfig.security.seccompProfile",
    "KubeAuditPolicyConfig.configuration",
    "KubeAuthenticationConfig.configuration",
    "KubeCredentialProviderConfig.configFiles",
    "KubeCredentialProviderConfig.configuration",
    "KubeNetworkConfig.podSubnets",
    "KubeNetworkConfig.serviceSubnets",
    "KubeStaticPodConfig.pod",
    "NetworkLinkIngressConfig.destinationAddresses",
    "NetworkRuleConfig.ingress",
    "NetworkRuleConfig.portSelector.ports",
    "SeccompProfileConfig.profile",
    "VirtualMachineConfig.cpu.topology.pinning.vcpus",
    "VirtualMachineConfig.networking.interfaces",
];

/// Whether a patch replaces the field at `path`, which starts with its document's kind.
fn is_replaced_field(path: &FieldPath, contract: VersionContract) -> bool {
    match path.to_string().as_str() {
        "ResolverConfig.searchDomains.domains" => contract.has_feature(Feature::RevisedPatchRules),
        path => REPLACED_FIELDS.contains(&path),
    }
}

/// Returns the keys by which the items of `list` are matched. Without any, patch items are
/// appended.
fn get_merge_keys(list: Schema) -> &'static [&'static str] {
    let Schema::List(item) = list else { return &[] };
    match item.as_str() {
        Some("Device") => &["interface", "deviceSelector"],
        Some("Vlan") => &["vlanId"],
        Some("AdmissionPluginConfig" | "VirtualMachineDisk") => &["name"],
        Some("ConfigFile") => &["mountPath"],
        Some("ImageVerificationRule") => &["image"],
        _ => &[],
    }
}

pub(super) fn merge_value(
    base: &mut Value,
    patch: Value,
    schema: Schema,
    path: &FieldPath,
    contract: VersionContract,
) -> Result<(), ConfigError> {
    let is_replaced_argument = schema == Schema::Argument
        && (patch != "" || contract.has_feature(Feature::RevisedPatchRules));
    match (base, patch) {
        (base, patch) if base.is_null() || is_replaced_argument => *base = patch,
        (Value::Object(fields), Value::Object(patch_entries)) => {
            for (key, value) in patch_entries {
                let field_path = path.key(&key);
                let is_replaced =
                    matches!(schema, Schema::Struct(_)) && is_replaced_field(&field_path, contract);
                match fields.get_mut(&key).filter(|_| !is_replaced) {
                    Some(field) => merge_value(
                        field,
                        value,
                        schema.get_field(&key).unwrap_or(Schema::Any),
                        &field_path,
                        contract,
                    )?,
                    None => {
                        fields.insert(key, value);
                    }
                }
            }
        }
        (Value::Array(items), Value::Array(patch_entries)) => {
            for item in patch_entries {
                let merge_key = get_merge_keys(schema)
                    .iter()
                    .find(|merge_key| !item[merge_key].is_null());
                match merge_key.and_then(|merge_key| {
                    items
                        .iter_mut()
                        .find(|existing| existing[merge_key] == item[merge_key])
                }) {
                    // An image verification rule is replaced instead of merged.
                    Some(existing) if merge_key == Some(&"image") => *existing = item,
                    Some(existing) => merge_value(
                        existing,
                        item,
                        schema.get_item().unwrap_or(Schema::Any),
                        path,
                        contract,
                    )?,
                    None => items.push(item),
                }
            }
        }
        (base, patch) if schema == Schema::Any && discriminant(base) != discriminant(&patch) => {
            return config_error(
                format!("`{path}` has a different type in the config than in the patch"),
                "keep the field's type, or first delete the field with `$patch: delete`",
            );
        }
        (_, patch) if patch == "" || patch == 0 => {}
        (base, patch) => *base = patch,
    }
    Ok(())
}

pub(super) fn apply_deletion(
    document: &mut Value,
    Deletion { path, item }: &Deletion,
    schema: Schema,
) -> Result<(), ConfigError> {
    let is_deleted = match (item, path.0.split_last()) {
        (Some((key, value)), _) => path
            .get_mut(document)
            .and_then(Value::as_array_mut)
            .is_some_and(|items| {
                let position = items.iter().position(|item| item[key] == *value);
                position.map(|position| items.remove(position)).is_some()
            }),
        (None, Some((PathSegment::Key(key), parents))) => {
            let get_child_schema = |schema: Schema, step: &PathSegment| {
                if let PathSegment::Key(key) = step {
                    schema.get_field(key)
                } else {
                    None
                }
            };
            // A struct field always exists, so deleting it only resets it and cannot fail.
            let is_struct_field = matches!(
                parents.iter().try_fold(schema, get_child_schema),
                Some(Schema::Struct(_))
            );
            let parent = FieldPath(parents.into())
                .get_mut(document)
                .and_then(Value::as_object_mut);
            parent.is_some_and(|fields| fields.remove(key).is_some() || is_struct_field)
        }
        (None, _) => false,
    };
    if is_deleted {
        Ok(())
    } else {
        config_error(
            format!("`$patch: delete` targets `{path}`, which does not exist"),
            "remove that part of the patch",
        )
    }
}
