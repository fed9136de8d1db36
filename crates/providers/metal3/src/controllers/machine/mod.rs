//! The Metal3Machine controller, which claims a host, sets its image and releases it.
//!
//! The claim is the host's `consumerRef`. The write is conditional on the host's resource version,
//! so two machines cannot claim the same host.

mod addresses;
mod host_blocker;
mod host_selection;
pub(crate) mod node;
mod release;
mod template;

use capyard_api::builtin::Secret;
use capyard_api::names::label;
use capyard_api::{Condition, Machine, Resource};
use capyard_manifest::codes::INVALID_VALUE;
use capyard_provider_sdk::{BootstrapData, Instance, MachineProvider, MachineScope};
use capyard_runtime::{Access, ReconcileContext, ReconcileError};

use self::host_blocker::build_host_wait_error;
use self::host_selection::{FAILURE_DOMAIN_LABEL, get_failure_domain};
use self::template::{find_failure_domain_data_template, get_cleaning_mode};
use super::data;
use super::host_claim::{
    BLOCK_MOVE_ANNOTATION, HOST_ANNOTATION, clear_claim, format_namespaced_name, get_claimed_host,
    remove_machine_owner_references,
};
use crate::api::{
    BareMetalHost, DATA_READY, HOST_ASSOCIATED, HostState, HostStatus, Metal3Cluster,
    Metal3Machine, Metal3MachineTemplate, NameRef, ObjectRef, annotation,
};
use crate::codes::{NO_FREE_HOST, POOL_EXHAUSTED};

/// The value of a host's paused annotation when this controller, and not a user, has set it.
const CONTROLLER_PAUSE_VALUE: &str = "metal3.io/capm3";

pub(crate) struct Metal3MachineProvider;

/// Converts a blocker about exhausted hosts or addresses into `Waiting` if a Machine of the
/// cluster is being deleted, because that releases both.
fn wait_if_release_pending(
    error: ReconcileError,
    scope: &MachineScope,
    cx: &mut ReconcileContext,
) -> ReconcileError {
    if !matches!(&error, ReconcileError::Blocked(blocker) if blocker.code == NO_FREE_HOST || blocker.code == POOL_EXHAUSTED)
    {
        return error;
    }
    let machines = cx
        .list_by_cluster::<Machine>(scope.cluster)
        .unwrap_or_default();
    match machines.iter().find(|machine| machine.is_deleting()) {
        Some(machine) => ReconcileError::waiting(format_args!(
            "{} to release its host and addresses",
            machine.display_name()
        )),
        None => error,
    }
}

impl MachineProvider for Metal3MachineProvider {
    type Object = Metal3Machine;

    const FINALIZER: &'static str = "metal3machine.infrastructure.cluster.x-k8s.io";

    fn required_access(&self) -> Access {
        data::build_access()
            .adopt::<BareMetalHost>()
            .read::<Metal3MachineTemplate>()
            .watch_with_predicate::<Metal3Cluster>()
            .read::<Secret>()
    }

    fn find_instance(
        &self,
        metal3_machine: &Metal3Machine,
        scope: &MachineScope,
        cx: &mut ReconcileContext,
    ) -> Result<Option<Instance>, ReconcileError> {
        let host = get_claimed_host(metal3_machine, cx)?;
        update_host_conditions(metal3_machine, host.as_deref(), cx)?;
        let Some(host) = host else { return Ok(None) };
        let cleaning_mode = get_cleaning_mode(metal3_machine, cx)?;
        cx.patch(metal3_machine, |metal3_machine| {
            metal3_machine
                .metadata
                .set_annotation(HOST_ANNOTATION, Some(format_namespaced_name(&host)));
            metal3_machine.spec.automated_cleaning_mode = cleaning_mode;
        });
        cx.patch(host.as_ref(), |host| {
            remove_machine_owner_references(host);
            host.metadata
                .labels
                .insert(label::CLUSTER_NAME.into(), scope.cluster.name().into());
            host.spec.automated_cleaning_mode = cleaning_mode.or(host.spec.automated_cleaning_mode);
        });

        let known_provider_id = Self::get_provider_id(metal3_machine);
        // A host that has lost its status keeps running while the status is rebuilt.
        let is_running = match host.state() {
            HostState::Provisioned => true,
            HostState::Unknown | HostState::Registering | HostState::ExternallyProvisioned => {
                known_provider_id.is_some()
            }
            _ => false,
        };
        if !is_running || !host.spec.specifies_os() {
            return Ok(None);
        }
        let provider_id = node::find_legacy_provider_id(&host, scope, cx)
            .or(known_provider_id.map(Into::into))
            .unwrap_or_else(|| {
                format!(
                    "metal3://{}/{}",
                    format_namespaced_name(&host),
                    metal3_machine.name()
                )
            });
        let (addresses, no_address_blocker) =
            addresses::resolve_addresses(metal3_machine, &host, scope, cx)?;
        let not_ready_reason =
            no_address_blocker.or_else(|| node::check_registration_timeout(&host, scope, cx));
        Ok(Some(Instance {
            provider_id,
            addresses,
            not_ready_reason,
        }))
    }

    fn create_instance(
        &self,
        metal3_machine: &Metal3Machine,
        scope: &MachineScope,
        _: &BootstrapData,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let spec = &metal3_machine.spec;
        let image = spec.image.as_ref().and_then(|image| image.to_host_image());
        if image.is_none() && spec.custom_deploy.is_none() {
            return Err(ReconcileError::blocked(
                INVALID_VALUE,
                "the Metal3Machine has neither spec.image.url nor spec.customDeploy",
                "set image.url in a new Metal3MachineTemplate",
            ));
        }
        let Some(host) = get_claimed_host(metal3_machine, cx)? else {
            // Data that was rendered for a previous host contains that host's MAC addresses.
            data::delete_machine_data(metal3_machine.namespace(), metal3_machine.name(), cx)?;
            let failure_domain = get_failure_domain(metal3_machine, scope);
            let data_template =
                find_failure_domain_data_template(metal3_machine, failure_domain, cx)?;
            // The data template of one failure domain is invalid for a host in another.
            let required_domain = failure_domain.filter(|_| data_template.is_some());
            if let Some(data_template) = data_template
                && data_template != spec.data_template
            {
                cx.patch(metal3_machine, |metal3_machine| {
                    metal3_machine.spec.data_template = data_template
                });
                return Err(ReconcileError::Requeue);
            }
            let host = host_selection::select_host(metal3_machine, required_domain, scope, cx)
                .map_err(|error| wait_if_release_pending(error, scope, cx))?;
            cx.patch(host.as_ref(), |host| {
                clear_claim(host);
                host.spec.consumer_ref = ObjectRef::from_object(metal3_machine);
                host.metadata
                    .set_annotation(BLOCK_MOVE_ANNOTATION, Some(""));
            });
            return Err(ReconcileError::Requeue);
        };
        if !host.spec.specifies_os() {
            let [meta_data, network_data] =
                data::ensure_data_secrets(metal3_machine, scope.machine, &host, cx)
                    .map_err(|error| wait_if_release_pending(error, scope, cx))?;
            let bootstrap_secret = NameRef {
                name: scope
                    .machine
                    .spec
                    .bootstrap
                    .data_secret_name
                    .clone()
                    .unwrap_or_default(),
                namespace: metal3_machine.namespace().into(),
            };
            cx.patch(host.as_ref(), |host| {
                host.spec.image = image;
                host.spec.custom_deploy.clone_from(&spec.custom_deploy);
                host.spec.online = true;
                host.spec.user_data = if spec.user_data.name().is_some() {
                    spec.user_data.clone()
                } else {
                    bootstrap_secret
                };
                host.spec.meta_data = meta_data;
                host.spec.network_data = network_data;
            });
        }
        Err(build_host_wait_error(&host, "be provisioned"))
    }

    /// Does nothing, because the user manages the endpoint's backends.
    fn set_endpoint_attachment(
        &self,
        _: &Metal3Machine,
        _: &MachineScope,
        _: bool,
        _: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        Ok(())
    }

    fn delete_instance(
        &self,
        metal3_machine: &Metal3Machine,
        _: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        release::release_host(metal3_machine, cx)
    }

    fn reconcile_node(
        &self,
        metal3_machine: &Metal3Machine,
        scope: &MachineScope,
        instance: &Instance,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        get_claimed_host(metal3_machine, cx)?.map_or(Ok(()), |host| {
            node::reconcile_node(&host, scope, instance, cx)
        })
    }

    fn propagate_pause(
        &self,
        metal3_machine: &Metal3Machine,
        is_paused: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(host) = get_claimed_host(metal3_machine, cx)? else {
            return Ok(());
        };
        cx.patch(
            host.as_ref(),
            |BareMetalHost {
                 metadata, status, ..
             }| {
                if is_paused && status.provisioning.state != HostState::Unknown {
                    // The hardware is too large for an annotation, and the HardwareData preserves it.
                    let saved_status = HostStatus {
                        hardware: None,
                        conditions: Default::default(),
                        ..status.clone()
                    };
                    metadata.set_annotation(
                        annotation::STATUS,
                        serde_json::to_string(&saved_status).ok(),
                    );
                }
                // A pause that a user has set is neither overwritten nor removed.
                if metadata
                    .annotation(annotation::PAUSED)
                    .is_none_or(|value| value == CONTROLLER_PAUSE_VALUE)
                {
                    metadata.set_annotation(
                        annotation::PAUSED,
                        is_paused.then_some(CONTROLLER_PAUSE_VALUE),
                    );
                }
                metadata.set_annotation(BLOCK_MOVE_ANNOTATION, (!is_paused).then_some(""));
            },
        );
        Ok(())
    }

    fn get_provider_id(metal3_machine: &Metal3Machine) -> Option<&str> {
        Some(metal3_machine.spec.provider_id.as_str()).filter(|id| !id.is_empty())
    }

    fn set_provider_id(metal3_machine: &mut Metal3Machine, provider_id: &str) {
        metal3_machine.spec.provider_id = provider_id.into();
    }

    fn set_provisioned_status(
        Metal3Machine { status, .. }: &mut Metal3Machine,
        instance: &Instance,
    ) {
        status.initialization.provisioned = Some(true);
        status.addresses.clone_from(&instance.addresses);
    }
}

/// Sets the conditions for the host claim and the rendered data, and copies the host's failure
/// domain and Secret references into the status.
fn update_host_conditions(
    metal3_machine: &Metal3Machine,
    host: Option<&BareMetalHost>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let mut updated_machine = metal3_machine.clone();
    updated_machine.status.failure_domain = host
        .and_then(|host| host.metadata.label(FAILURE_DOMAIN_LABEL))
        .unwrap_or_default()
        .into();
    let host_reason = if host.is_some() {
        "Associated"
    } else {
        "WaitingForHost"
    };
    cx.set_condition(
        &mut updated_machine,
        Condition::new(HOST_ASSOCIATED, host.is_some(), host_reason),
    );

    let host_spec = host
        .map(|host| &host.spec)
        .filter(|spec| spec.specifies_os());
    let data_reason = if host_spec.is_some() {
        "Ready"
    } else {
        "WaitingForData"
    };
    cx.set_condition(
        &mut updated_machine,
        Condition::new(DATA_READY, host_spec.is_some(), data_reason),
    );
    if let Some(host_spec) = host_spec {
        let data = data::get_machine_data(metal3_machine.namespace(), metal3_machine.name(), cx)?;
        updated_machine.status.rendered_data = data
            .as_deref()
            .map(NameRef::from_object)
            .unwrap_or_default();
        updated_machine.status.user_data = host_spec.user_data.clone();
        updated_machine.status.meta_data = host_spec.meta_data.clone();
        updated_machine.status.network_data = host_spec.network_data.clone();
    }
    cx.patch_status(metal3_machine, |metal3_machine| {
        *metal3_machine = updated_machine
    });
    Ok(())
}
