//! Releases a deleted Metal3Machine's host. Its IP addresses are released only once the host's
//! operating system cannot be running.

use capyard_api::names::label;
use capyard_api::{Cluster, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::host_blocker::build_host_wait_error;
use super::host_selection::get_reuse_group;
use super::template::{get_cleaning_mode, get_template};
use crate::api::{HostState, Metal3Machine, NameRef, ObjectRef, annotation};
use crate::controllers::data::delete_machine_data;
use crate::controllers::host_claim::{
    NODE_REUSE_LABEL, clear_claim, get_claimed_host, remove_remediation_annotations,
};

/// Deprovisions the machine's host, deletes the machine's data and clears the claim. With
/// `nodeReuse`, the Cluster becomes the host's consumer.
pub(super) fn release_host(
    metal3_machine: &Metal3Machine,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(host) = get_claimed_host(metal3_machine, cx)? else {
        return delete_machine_data(metal3_machine.namespace(), metal3_machine.name(), cx);
    };
    let is_reuse_enabled =
        get_template(metal3_machine, cx)?.is_some_and(|template| template.spec.node_reuse);
    let reservation = cx
        .get_cluster_by_label(metal3_machine)?
        .filter(|cluster| is_reuse_enabled && !cluster.is_deleting())
        .zip(get_reuse_group(metal3_machine));

    if host.spec.specifies_os() || host.metadata.annotation(annotation::RELEASING).is_none() {
        let cleaning_mode = get_cleaning_mode(metal3_machine, cx)?;
        cx.patch(host.as_ref(), |host| {
            remove_remediation_annotations(host);
            if host.spec.specifies_os() {
                host.metadata
                    .set_annotation(annotation::DEPROVISION, Some(""));
                host.spec.online = host.spec.disable_power_off;
            }
            host.metadata
                .set_annotation(annotation::RELEASING, Some(""));
            // Label the host now, so that a replacement created during deprovisioning waits for it.
            if let Some((_, reuse_group)) = reservation {
                host.metadata
                    .labels
                    .insert(NODE_REUSE_LABEL.into(), reuse_group);
            }
            host.spec.automated_cleaning_mode = cleaning_mode.or(host.spec.automated_cleaning_mode);
            host.spec.image = None;
            host.spec.custom_deploy = None;
            host.spec.user_data = NameRef::default();
            host.spec.meta_data = NameRef::default();
            host.spec.network_data = NameRef::default();
        });
        return Err(ReconcileError::Requeue);
    }
    let has_os_stopped = match host.state() {
        HostState::Unknown => false,
        HostState::ExternallyProvisioned | HostState::PoweringOff | HostState::Deleting => {
            host.status.powered_on == Some(false)
        }
        HostState::Registering => host.metadata.annotation(annotation::DEPROVISION).is_none(),
        _ => !host.may_be_running_os(),
    };
    if !has_os_stopped {
        return Err(build_host_wait_error(&host, "be deprovisioned"));
    }

    delete_machine_data(metal3_machine.namespace(), metal3_machine.name(), cx)?;
    cx.patch(host.as_ref(), |host| {
        clear_claim(host);
        if let Some((cluster, reuse_group)) = reservation {
            host.spec.consumer_ref = ObjectRef::from_object::<Cluster>(&cluster);
            host.metadata
                .labels
                .insert(NODE_REUSE_LABEL.into(), reuse_group);
            host.metadata
                .labels
                .insert(label::CLUSTER_NAME.into(), cluster.name().into());
        }
    });
    Ok(())
}
