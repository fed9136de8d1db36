//! A Metal3Machine's claim on a BareMetalHost: the `consumerRef`, and the labels and annotations
//! that accompany it.

use std::sync::Arc;

use capyard_api::Resource;
use capyard_api::names::label;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{BareMetalHost, HostState, Metal3Machine, ObjectRef, annotation};
use crate::field_index;

/// On a Metal3Machine: its host, as `namespace/name`.
pub(super) const HOST_ANNOTATION: &str = "metal3.io/BareMetalHost";
/// On a host: makes `clusterctl move` wait until the host is paused and has its status annotation.
pub(super) const BLOCK_MOVE_ANNOTATION: &str = "clusterctl.cluster.x-k8s.io/block-move";
/// On a host: the control plane or MachineDeployment that it is reserved for.
pub(super) const NODE_REUSE_LABEL: &str = "infrastructure.cluster.x-k8s.io/node-reuse";

/// Returns the host that `metal3_machine` has claimed. A delayed write can claim a second host,
/// which is released here if it is still unused.
pub(super) fn get_claimed_host(
    metal3_machine: &Metal3Machine,
    cx: &mut ReconcileContext,
) -> Result<Option<Arc<BareMetalHost>>, ReconcileError> {
    let mut hosts = cx.list_by_index::<BareMetalHost>(
        metal3_machine.namespace(),
        field_index::CONSUMER,
        metal3_machine.name(),
    )?;
    hosts.retain(|host| host.get_machine_name().is_some());
    let annotated_host = metal3_machine.metadata.annotation(HOST_ANNOTATION);
    hosts.sort_by_key(|host| {
        (
            !host.spec.specifies_os(),
            annotated_host != Some(&format_namespaced_name(host)),
        )
    });
    for extra_host in hosts.iter().skip(1) {
        if !extra_host.spec.specifies_os() && extra_host.state() == HostState::Available {
            cx.patch(extra_host.as_ref(), clear_claim);
        }
    }
    Ok(hosts.into_iter().next())
}

pub(super) fn format_namespaced_name(host: &BareMetalHost) -> String {
    format!("{}/{}", host.namespace(), host.name())
}

/// Removes the `consumerRef`, and every label and annotation that was set for the consumer.
pub(super) fn clear_claim(host: &mut BareMetalHost) {
    remove_machine_owner_references(host);
    remove_remediation_annotations(host);
    host.spec.consumer_ref = ObjectRef::default();
    for key in [NODE_REUSE_LABEL, label::CLUSTER_NAME] {
        host.metadata.labels.remove(key);
    }
    for key in [
        BLOCK_MOVE_ANNOTATION,
        annotation::RELEASING,
        annotation::DEPROVISION,
    ] {
        host.metadata.annotations.remove(key);
    }
}

/// Older upstream releases made the Metal3Machine an owner of its host. With that reference, the
/// garbage collector would delete the host together with the machine.
pub(super) fn remove_machine_owner_references(host: &mut BareMetalHost) {
    host.metadata
        .owner_references
        .retain(|owner| !owner.has_kind(&Metal3Machine::KIND));
}

/// Returns the key of the reboot annotation that keeps a host powered off for the Metal3Remediation
/// with `remediation_uid`.
pub(super) fn build_remediation_annotation(remediation_uid: &str) -> String {
    format!(
        "{}/metal3-remediation-{remediation_uid}",
        annotation::REBOOT
    )
}

/// Removes the reboot annotations of all remediations. It matches by prefix, because a move changes
/// a remediation's UID.
pub(super) fn remove_remediation_annotations(host: &mut BareMetalHost) {
    let prefix = build_remediation_annotation("");
    host.metadata
        .annotations
        .retain(|key, _| !key.starts_with(&prefix));
}
