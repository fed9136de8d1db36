//! The BareMetalHost controller, which manages a server's lifecycle through Ironic.
//!
//! ```text
//! registering ─► inspecting ─► preparing ─► available ─► provisioning ─► provisioned
//!                                               ▲                            │
//!                                               └────── deprovisioning ◄─────┘
//! ```
//!
//! The host's status is the source of truth, and Ironic's database can be rebuilt from it. Each
//! state is stored before its first request to Ironic.

mod binding;
mod config_drive;
mod deletion;
mod detachment;
mod finalizer;
mod inspection;
mod power;
mod provisioning;
mod registration;
pub(crate) mod root_device;
mod scope;
mod status;

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_findings::Blocker;
use capyard_manifest::codes::{INVALID_VALUE, UNSUPPORTED};
use capyard_runtime::{
    Access, ActionKey, Controller, ReconcileContext, ReconcileError, ReconcileResult,
};

use self::detachment::{add_detach_advice, allows_deletion_without_deprovisioning, get_detachment};
use self::finalizer::{FINALIZER, finalize_host};
use self::scope::{HostScope, get_action_key};
use self::status::enter_state;
use crate::api::{
    BareMetalHost, HardwareData, HostSpec, HostState, HostStatus, Metal3Machine,
    ProvisioningStatus, annotation,
};
use crate::client::bmc::Bmc;
use crate::client::{IronicClient, Node, NodeQuery, ProvisionState};

pub(crate) const HARDWARE_CONFIG_UNSUPPORTED: &str = "capyard does not configure RAID or firmware";
pub(crate) const SWITCH_CONFIG_UNSUPPORTED: &str = "capyard does not configure switch ports";
pub(crate) const SWITCH_CONFIG_FIX: &str =
    "configure the ports on the switch, and remove spec.networkInterfaces";

/// Holds the Ironic client, or the blocker that explains why there is none.
pub(crate) struct HostReconciler(pub Result<IronicClient, Blocker>);

impl Controller for HostReconciler {
    type Object = BareMetalHost;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .adopt::<Secret>()
            .manage::<HardwareData>()
            .watch_with_predicate::<Metal3Machine>()
    }

    fn reconcile(
        &self,
        host: &BareMetalHost,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if host.metadata.annotation(annotation::PAUSED).is_some() {
            return Err(ReconcileError::Paused(format!(
                "The host has the annotation {}",
                annotation::PAUSED
            )));
        }
        restore_status(host, cx)?;
        let is_unregistered = matches!(host.state(), HostState::Unknown | HostState::Unmanaged);
        let has_bmc = host
            .spec
            .bmc
            .as_ref()
            .is_some_and(|bmc| !bmc.address.is_empty());
        if !host.is_deleting() {
            cx.add_finalizer(host, FINALIZER);
        } else if !host.metadata.has_finalizer(FINALIZER)
            || (is_unregistered && !has_bmc)
            || (self.0.is_err()
                && (binding::is_never_registered(host)
                    || allows_deletion_without_deprovisioning(host)))
        {
            return finalize_host(host, cx);
        }
        inspection::sync_hardware_data(host, cx)?;
        if is_unregistered && !has_bmc {
            enter_state(host, HostState::Unmanaged, cx);
            return Ok(());
        }

        // A running action has not invalidated the node query yet, so the cached result is stale.
        if cx.is_action_running(&ActionKey::new(get_action_key(host))) {
            return Err(ReconcileError::CacheNotSynced);
        }
        let node_query = NodeQuery {
            ironic: self.0.clone().map_err(ReconcileError::Blocked)?,
            name: format!("{}~{}", host.namespace(), host.name()),
            mac: host.get_boot_mac().to_lowercase(),
            recorded_uuid: binding::get_recorded_uuid(host).into(),
        };
        // Once a detached host's node is deleted, a node with the same name belongs to the server's
        // new manager.
        let is_released = host.status.operational_status == "detached"
            && host.metadata.annotation(annotation::IRONIC_NODE).is_none()
            && get_detachment(host).is_some();
        let node = if is_released {
            None
        } else {
            binding::find_node(host, &node_query, cx)?
        };
        if is_unregistered {
            let state = infer_state(host, node.as_ref(), cx)?;
            return Err(enter_state(host, state, cx));
        } else if let Some(detachment) = get_detachment(host) {
            return deletion::detach_host(host, &node_query, node.as_ref(), &detachment, cx);
        }

        let consumer_wait = deletion::get_consumer_wait(host, cx)?;
        let outcome = if host.is_deleting() && consumer_wait.is_none() {
            reconcile_deletion(host, node_query, node, cx)
        } else {
            reconcile_node(host, node_query, node, cx)
        };
        outcome?;
        consumer_wait.map_or(Ok(()), Err)
    }

    fn update_status(
        &self,
        host: &mut BareMetalHost,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        status::update_status(host, outcome, cx);
        Ok(())
    }
}

fn reconcile_deletion(
    host: &BareMetalHost,
    node_query: NodeQuery,
    node: Option<Node>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let outcome = match deletion::advance_deletion(host, &node_query, node.as_ref(), cx) {
        Ok(true) => Ok(()),
        Ok(false) => reconcile_node(host, node_query, node, cx),
        Err(stop) => Err(stop),
    };
    match outcome {
        Err(ReconcileError::Blocked(blocker)) => {
            Err(ReconcileError::Blocked(add_detach_advice(blocker)))
        }
        outcome => outcome,
    }
}

/// Restores the status from its annotation after a move, which does not copy the status itself.
fn restore_status(host: &BareMetalHost, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
    let Some(saved_status) = host.metadata.annotation(annotation::STATUS) else {
        return Ok(());
    };
    if host.state() == HostState::Unknown {
        let saved_status: HostStatus = serde_json::from_str(saved_status).map_err(|error| {
            let cause = format!(
                "the annotation {} is not a valid host status: {error}",
                annotation::STATUS
            );
            ReconcileError::blocked(INVALID_VALUE, cause, "correct or remove the annotation")
        })?;
        cx.patch_status(host, |host| host.status = saved_status);
    }
    cx.remove_annotation(host, annotation::STATUS);
    Err(ReconcileError::Requeue)
}

/// Returns the state for a host that is new or has lost its status. If the evidence is ambiguous,
/// the host is assumed to be provisioned, so that its disk is not erased.
fn infer_state(
    host: &BareMetalHost,
    node: Option<&Node>,
    cx: &mut ReconcileContext,
) -> Result<HostState, ReconcileError> {
    let BareMetalHost {
        spec,
        metadata,
        status,
    } = host;
    let machine = host
        .get_machine_name()
        .map(|name| cx.get::<Metal3Machine>(host.namespace(), name))
        .transpose()?;
    let has_provider_id = machine
        .flatten()
        .is_some_and(|machine| !machine.spec.provider_id.is_empty());
    let was_registered = !spec.consumer_ref.name.is_empty()
        || (status.hardware.is_some() && host.state() == HostState::Unknown);
    let was_empty_at_registration =
        node.is_some_and(|node| node.extra[registration::EMPTY_HOST_KEY] == true);
    Ok(match node.map(Node::get_state) {
        _ if spec.externally_provisioned => HostState::ExternallyProvisioned,
        _ if metadata.annotation(annotation::DEPROVISION).is_some() => HostState::Deprovisioning,
        _ if !spec.specifies_os() => HostState::Registering,
        // Ironic's database may have been restored from before the deployment.
        _ if has_provider_id => HostState::Provisioned,
        Some(ProvisionState::Active) => HostState::Provisioned,
        Some(ProvisionState::Deploying | ProvisionState::DeployFailed) => HostState::Provisioning,
        Some(
            ProvisionState::Available | ProvisionState::Cleaning | ProvisionState::CleanFailed,
        ) => HostState::Registering,
        _ if was_registered && !was_empty_at_registration => HostState::Provisioned,
        _ => HostState::Registering,
    })
}

fn reconcile_node(
    host: &BareMetalHost,
    node_query: NodeQuery,
    node: Option<Node>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if let Some(node) = &node {
        registration::check_node_not_suspended(node)?;
    }
    let bmc = Bmc::parse(&host.spec.bmc.clone().unwrap_or_default().address)
        .map_err(ReconcileError::Blocked)?;
    let node = registration::ensure_node(host, &bmc, &node_query, node, cx)?;
    let scope = HostScope {
        host,
        bmc,
        node_query,
        node,
    };
    registration::verify_bmc_access(&scope, cx)?;
    advance_state(&scope, cx)
}

/// Runs the step of the host's current state, and stores the next state when that step is complete.
fn advance_state(scope: &HostScope, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
    let host = scope.host;
    let spec = &host.spec;
    let should_provision = spec.online
        && spec.specifies_os()
        && host.metadata.annotation(annotation::DEPROVISION).is_none();
    let next_state = match host.state() {
        HostState::PoweringOff => {
            return power::set_power_state(
                host,
                &scope.node_query,
                &scope.node,
                power::DesiredPowerState::HardOff,
                cx,
            );
        }
        HostState::Provisioned if spec.externally_provisioned => HostState::ExternallyProvisioned,
        // Ironic's database predates the deployment. Adopt the node first, because deprovisioning
        // would read `available` as a finished cleaning.
        HostState::Provisioned if scope.node.get_state() == ProvisionState::Available => {
            return registration::adopt_node(scope, cx);
        }
        HostState::Provisioning | HostState::Provisioned
            if provisioning::needs_deprovisioning(host) =>
        {
            HostState::Deprovisioning
        }
        HostState::Provisioning => {
            provisioning::provision_host(scope, cx).map(|()| HostState::Provisioned)?
        }
        HostState::Deprovisioning => {
            provisioning::deprovision_host(scope, cx).map(|()| HostState::Available)?
        }
        HostState::ExternallyProvisioned if !spec.externally_provisioned && spec.specifies_os() => {
            HostState::Provisioned
        }
        HostState::ExternallyProvisioned | HostState::Provisioned => {
            return registration::adopt_node(scope, cx)
                .and_then(|()| power::reconcile_power(scope, cx));
        }
        _ if spec.externally_provisioned => HostState::ExternallyProvisioned,
        // Ironic reports a deployment that the status does not record.
        _ if scope.node.get_state() == ProvisionState::Active => {
            provisioning::resolve_unexpected_deployment(host)?
        }
        HostState::Registering
            if host.is_inspection_enabled() && host.status.hardware.is_none() =>
        {
            HostState::Inspecting
        }
        HostState::Registering => HostState::Preparing,
        HostState::Inspecting => {
            inspection::inspect_host(scope, cx).map(|()| HostState::Preparing)?
        }
        _ if inspection::is_inspection_requested(host) => HostState::Inspecting,
        HostState::Preparing => check_hardware_config(host).map(|()| HostState::Available)?,
        _ if check_hardware_config(host).is_err() => HostState::Preparing,
        _ if should_provision => {
            provisioning::validate_deployment(host).map(|()| HostState::Provisioning)?
        }
        _ => {
            cx.remove_annotation(host, annotation::DEPROVISION);
            return power::reconcile_power(scope, cx);
        }
    };
    Err(enter_state(host, next_state, cx))
}

/// Returns the path of the field that requests a RAID or firmware configuration other than the one
/// in `applied_status`.
pub(crate) fn find_unsupported_field(
    spec: &HostSpec,
    applied_status: &ProvisioningStatus,
) -> Option<&'static str> {
    let HostSpec { raid, firmware, .. } = spec;
    let changes_hardware_raid = raid
        .hardware
        .as_ref()
        .is_some_and(|volumes| !volumes.is_empty())
        && raid.hardware != applied_status.raid.hardware;
    let changes_software_raid = raid
        .software
        .as_ref()
        .is_some_and(|volumes| !volumes.is_empty())
        && raid.software != applied_status.raid.software;
    if changes_hardware_raid || changes_software_raid {
        Some("spec.raid")
    } else if *firmware != Default::default() && *firmware != applied_status.firmware {
        Some("spec.firmware")
    } else {
        None
    }
}

fn check_hardware_config(host: &BareMetalHost) -> Result<(), ReconcileError> {
    if !host.spec.network_interfaces.is_empty() {
        return Err(ReconcileError::blocked(
            UNSUPPORTED,
            SWITCH_CONFIG_UNSUPPORTED,
            SWITCH_CONFIG_FIX,
        ));
    }
    let Some(field) = find_unsupported_field(&host.spec, &host.status.provisioning) else {
        return Ok(());
    };
    let fix = format!("apply the configuration through the BMC, and remove {field}");
    Err(ReconcileError::blocked(
        UNSUPPORTED,
        HARDWARE_CONFIG_UNSUPPORTED,
        fix,
    ))
}
