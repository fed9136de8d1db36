//! Builds the request that creates a server.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::{Cluster, MachineDeployment, Resource};
use capyard_findings::Failure;
use capyard_manifest::codes::{MISSING_FIELD, UNSUPPORTED};
use capyard_provider_sdk::{BootstrapData, MachineScope};
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{ReconcileContext, ReconcileError};
use flate2::write::GzEncoder;
use serde_json::json;

use super::location::check_type_supported;
use crate::api::constraints::MAX_PLACEMENT_GROUP_SIZE;
use crate::api::{
    HCloudMachine, HCloudMachineSpec, HCloudMachineTemplate, PublicNetwork, to_wire_name,
};
use crate::client::MutationRequest;
use crate::client::resources::{IdRef, Network, PlacementGroup, Server};
use crate::codes::{PLACEMENT_GROUP_FULL, USER_DATA_TOO_LARGE};
use crate::controllers::scope::ClusterScope;
use crate::controllers::server_inputs::{ResolvedServerInputs, resolve_server_inputs};
use crate::controllers::servers::{NAME_LABEL, ROLE_LABEL};

const MAX_USER_DATA_BYTES: usize = 32 << 10;

/// Builds the create request for `object` in `location`, after validating its inputs.
pub(super) fn build_create_request(
    scope: &ClusterScope,
    object: &HCloudMachine,
    machine_scope: &MachineScope,
    location: &str,
    bootstrap_data: &BootstrapData,
    cx: &mut ReconcileContext,
) -> Result<MutationRequest, ReconcileError> {
    let spec = &object.spec;
    let servers = scope.list_labelled_resources::<Server>(cx)?;
    let ResolvedServerInputs {
        image_id,
        ssh_key_ids,
    } = resolve_server_inputs(scope, spec, cx)?;
    check_type_supported(scope, &spec.kind, location, cx)?;
    if servers.is_empty() {
        check_worker_templates(scope, machine_scope.cluster, cx)?;
    }
    let network_ids = Vec::from_iter(
        scope
            .list_owned::<Network>(cx)?
            .iter()
            .map(|network| network.metadata.id),
    );
    if network_ids.is_empty() && scope.hetzner_cluster.spec.hcloud_network.enabled {
        return Err(ReconcileError::waiting("the cluster's network"));
    }
    let public_network = spec.public_network.clone().unwrap_or(PublicNetwork {
        enable_ipv4: true,
        enable_ipv6: true,
    });
    let mut labels = scope.build_labels(machine_scope.owner_id);
    let role = if machine_scope.machine.is_control_plane() {
        "control_plane"
    } else {
        "worker"
    };
    labels.extend([
        (NAME_LABEL.into(), object.name().into()),
        (ROLE_LABEL.into(), role.into()),
    ]);

    let mut body = json!({
        "name": object.name(),
        "server_type": spec.kind,
        "image": image_id,
        "location": location,
        "labels": labels,
        "user_data": encode_user_data(bootstrap_data.as_bytes(), bootstrap_data.accepts_gzip(cx))?,
        "ssh_keys": ssh_key_ids,
        "public_net": { "enable_ipv4": public_network.enable_ipv4 || network_ids.is_empty(), "enable_ipv6": public_network.enable_ipv6 },
        "networks": network_ids,
        "placement_group": spec.placement_group_name.as_ref().map(|name| resolve_placement_group_id(scope, name, &servers, cx)).transpose()?,
        "start_after_create": true,
        "automount": false,
    });
    capyard_api::json::remove_all_nulls(&mut body);
    let mut request = MutationRequest::create::<Server>(body);
    request.description = format!("create a {} server in {location}", spec.kind);
    Ok(request)
}

/// Validates the workers' templates, so that no server is billed for a cluster whose workers cannot
/// be created.
fn check_worker_templates(
    scope: &ClusterScope,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    for deployment in cx
        .list_by_cluster::<MachineDeployment>(cluster)?
        .iter()
        .filter(|deployment| deployment.replicas() > 0)
    {
        let reference = &deployment.spec.template.spec.infrastructure_ref;
        if reference.kind == HCloudMachineTemplate::KIND.name
            && let Some(template) =
                cx.get::<HCloudMachineTemplate>(cluster.namespace(), &reference.name)?
        {
            let failure_domain = deployment.spec.template.spec.failure_domain.as_deref();
            check_worker_spec(scope, &template.spec.template.spec, failure_domain, cx).map_err(
                |mut error| {
                    if let ReconcileError::Blocked(blocker) = &mut error {
                        blocker.cause =
                            format!("for {}, {}", template.display_name(), blocker.cause);
                    }
                    error
                },
            )?;
        }
    }
    Ok(())
}

/// Without a `failure_domain`, a worker can be created in any of the cluster's regions, so all of
/// them are checked.
fn check_worker_spec(
    scope: &ClusterScope,
    spec: &HCloudMachineSpec,
    failure_domain: Option<&str>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    resolve_server_inputs(scope, spec, cx)?;
    let mut regions = scope.hetzner_cluster.spec.control_plane_regions.iter();
    match failure_domain {
        Some(location) => check_type_supported(scope, &spec.kind, location, cx),
        None => regions.try_for_each(|region| {
            check_type_supported(scope, &spec.kind, &to_wire_name(region), cx)
        }),
    }
}

/// Returns the Machine's failure domain, or else the region that upstream derives from the CRC-32
/// of the name of `object`.
pub(super) fn select_location(
    scope: &ClusterScope,
    object: &HCloudMachine,
    machine_scope: &MachineScope,
) -> Result<String, ReconcileError> {
    if let Some(failure_domain) = &machine_scope.machine.spec.failure_domain {
        return Ok(failure_domain.clone());
    }
    let mut regions = Vec::from_iter(
        scope
            .hetzner_cluster
            .spec
            .control_plane_regions
            .iter()
            .map(to_wire_name),
    );
    regions.sort();
    regions.dedup();
    let mut checksum = flate2::Crc::new();
    checksum.update(object.name().as_bytes());
    let index = (checksum.sum() as usize).checked_rem(regions.len());
    index
        .map(|index| regions.swap_remove(index))
        .ok_or_else(|| {
            ReconcileError::blocked(
                MISSING_FIELD,
                "neither the Machine nor the HetznerCluster specifies a region",
                "add a region to spec.controlPlaneRegions",
            )
        })
}

/// Returns the ID of the placement group `name`. Fails if `servers` already fill it.
fn resolve_placement_group_id(
    scope: &ClusterScope,
    name: &str,
    servers: &[Server],
    cx: &mut ReconcileContext,
) -> Result<i64, ReconcileError> {
    let cluster = &scope.hetzner_cluster;
    if cluster
        .spec
        .hcloud_placement_groups
        .iter()
        .all(|group| group.name != name)
    {
        let cause = format!("{} has no placement group {name}", cluster.display_name());
        return Err(ReconcileError::blocked(
            REFERENCE_MISSING,
            cause,
            "add the placement group to spec.hcloudPlacementGroups",
        ));
    }
    let placement_group = scope
        .list_owned::<PlacementGroup>(cx)?
        .into_iter()
        .find(|group| group.metadata.name == cluster.qualify_group_name(name));
    let id = placement_group
        .ok_or_else(|| ReconcileError::waiting(format_args!("placement group {name}")))?
        .metadata
        .id;
    if servers
        .iter()
        .filter(|server| server.placement_group == Some(IdRef { id }))
        .count()
        >= MAX_PLACEMENT_GROUP_SIZE
    {
        let cause = format!(
            "placement group {name} has {MAX_PLACEMENT_GROUP_SIZE} servers, which is Hetzner's limit"
        );
        return Err(ReconcileError::blocked(
            PLACEMENT_GROUP_FULL,
            cause,
            "split the machines over several placement groups, and allow for a rollout's surge",
        ));
    }
    Ok(id)
}

/// Returns `bootstrap_data` unchanged if it fits Hetzner's limit. Larger data is gzipped and
/// base64-encoded if `accepts_gzip` is true.
fn encode_user_data(bootstrap_data: &[u8], accepts_gzip: bool) -> Result<String, ReconcileError> {
    let should_compress = bootstrap_data.len() > MAX_USER_DATA_BYTES && accepts_gzip;
    let text = if should_compress {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(bootstrap_data).map_err(Failure::from)?;
        BASE64_STANDARD.encode(encoder.finish().map_err(Failure::from)?)
    } else {
        String::from_utf8(bootstrap_data.into()).map_err(|_| {
            ReconcileError::blocked(
                UNSUPPORTED,
                "Hetzner accepts only text as user data",
                "use bootstrap data in UTF-8",
            )
        })?
    };
    if text.len() > MAX_USER_DATA_BYTES {
        let compressed_size = if should_compress {
            format!(", and {} when compressed", text.len())
        } else {
            String::new()
        };
        let cause = format!(
            "the bootstrap data has {} bytes{compressed_size}; Hetzner's limit is {MAX_USER_DATA_BYTES}",
            bootstrap_data.len()
        );
        return Err(ReconcileError::blocked(
            USER_DATA_TOO_LARGE,
            cause,
            "move large files and inline manifests into the image, or download them from a URL",
        ));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_user_data_within_limit_unchanged() {
        let user_data = "a".repeat(MAX_USER_DATA_BYTES);
        assert_eq!(encode_user_data(user_data.as_bytes(), true), Ok(user_data));
    }

    #[test]
    fn compresses_oversized_user_data_with_gzip_support() {
        let user_data = "a".repeat(MAX_USER_DATA_BYTES + 1);
        let base64_gzip_magic = "H4sI";
        assert!(
            encode_user_data(user_data.as_bytes(), true)
                .unwrap()
                .starts_with(base64_gzip_magic)
        );
    }

    #[test]
    fn rejects_oversized_user_data_without_gzip_support() {
        let user_data = "a".repeat(MAX_USER_DATA_BYTES + 1);
        assert_eq!(
            encode_user_data(user_data.as_bytes(), false)
                .unwrap_err()
                .to_string(),
            "the bootstrap data has 32769 bytes; Hetzner's limit is 32768"
        );
    }
}
