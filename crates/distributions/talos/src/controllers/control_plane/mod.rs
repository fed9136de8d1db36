//! Implements the control-plane traits for TalosControlPlane.

mod etcd_bootstrap;
mod etcd_version;
mod health;
mod manifest_sync;

use std::sync::Arc;

use capyard_api::{
    Cluster, Condition, Kind, Machine, MachineSpec, MachineTemplate, Resource, TemplateMeta,
};
use capyard_control_plane::{
    BootstrapRole, ControlPlane, ControlPlaneSpec, ControlPlaneStatus, DesiredEtcd, Distribution,
    RemediationStrategy,
};
use capyard_controller_util::field_diff;
use capyard_controller_util::machine_factory::ProviderTemplate;
use capyard_etcd::{EtcdHealthQuery, Member, Members};
use capyard_manifest::codes::INVALID_VALUE;
use capyard_pki::KeyAlgorithm;
use capyard_runtime::{Access, ReconcileContext, ReconcileError};
use serde_json::json;

use crate::api::{ControlPlaneConfig, TalosConfig, TalosControlPlane};
use crate::client::{MachineApi, TalosEtcdClient};
use crate::config::MachineConfig;
use crate::secrets::talosconfig::Talosconfig;
use crate::secrets::{self};
use crate::validation::find_machine_type_error;

type Scope<'a> = capyard_control_plane::ControlPlaneScope<'a, TalosControlPlane>;

impl ControlPlane for TalosControlPlane {
    const FINALIZER: &'static str = "talos.controlplane.cluster.x-k8s.io";
    const FIELD_MANAGER: &'static str = "capi-taloscontrolplane";
    const PRE_TERMINATE_HOOK: &'static str =
        "pre-terminate.delete.hook.machine.cluster.x-k8s.io/talos-cleanup";

    fn get_desired_spec(&self) -> ControlPlaneSpec {
        let template = &self.spec.machine_template;
        let spec = MachineSpec {
            version: Some(self.spec.version.clone()),
            infrastructure_ref: template.spec.infrastructure_ref.clone(),
            min_ready_seconds: self.spec.min_ready_seconds,
            readiness_gates: template.spec.readiness_gates.clone(),
            deletion: template.spec.deletion.clone(),
            taints: template.spec.taints.clone(),
            ..MachineSpec::default()
        };
        ControlPlaneSpec {
            replicas: self.spec.replicas.unwrap_or(1),
            template: MachineTemplate {
                metadata: template.metadata.clone(),
                spec,
            },
            naming: self.spec.machine_naming_strategy.to_machine_naming(),
            key_algorithm: KeyAlgorithm::EcdsaP256,
            is_surge_enabled: ControlPlaneSpec::allows_surge(
                self.spec.rollout_strategy.rolling_update.max_surge.as_ref(),
            ),
            rollout_after: None,
            certificates_expiry_days: None,
            remediation: RemediationStrategy {
                min_healthy_period_seconds: RemediationStrategy::DEFAULT_MIN_HEALTHY_PERIOD_SECONDS,
                ..RemediationStrategy::default()
            },
        }
    }

    fn is_rollout_enabled(&self) -> bool {
        self.spec.rollout_strategy.kind != "OnDelete"
    }

    fn set_status(&mut self, computed_status: &ControlPlaneStatus) {
        let (status, replicas) = (&mut self.status, &computed_status.replicas);
        let is_initialized = computed_status.is_initialized;
        let (machine_count, ready_count) =
            (replicas.count_current_machines(), replicas.count_ready());
        status.initialization.control_plane_initialized = is_initialized.then_some(true);
        status.bootstrapped |= is_initialized;
        status.replicas = Some(machine_count);
        status.ready_replicas = Some(ready_count);
        status.available_replicas = Some(replicas.count_available_machines());
        status.up_to_date_replicas = Some(replicas.count_up_to_date_machines());
        status.selector.clone_from(&computed_status.selector);
        let oldest_version = replicas.count_spec_versions().into_iter().next();
        status.version = oldest_version
            .filter(|_| is_initialized)
            .map(|oldest| oldest.version);

        let legacy_status = &mut status.deprecated.v1beta1;
        legacy_status.initialized = is_initialized;
        legacy_status.ready = ready_count > 0;
        legacy_status.updated_replicas = status.up_to_date_replicas;
        legacy_status.unavailable_replicas = Some(machine_count - ready_count);
    }
}

/// Has no certificate expiry step, because Talos renews its certificates.
pub(crate) struct Talos(pub Arc<dyn MachineApi>);

impl Distribution for Talos {
    type ControlPlane = TalosControlPlane;

    const BOOTSTRAP_CONFIG_KIND: Kind = TalosConfig::KIND;

    fn declare_access(&self) -> Access {
        Access::default().set_as_owner::<Cluster>()
    }

    fn ensure_secrets(
        &self,
        scope: &Scope,
        may_create: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        secrets::ensure_secrets(
            scope.cluster,
            &scope.control_plane.spec.control_plane_config.controlplane,
            may_create,
            cx,
        )
    }

    fn build_bootstrap_config(&self, scope: &Scope, role: BootstrapRole) -> ProviderTemplate {
        let ControlPlaneConfig { controlplane, init } =
            &scope.control_plane.spec.control_plane_config;
        let spec = if role == BootstrapRole::Init && !init.generate_type.is_empty() {
            init
        } else {
            controlplane
        };
        ProviderTemplate {
            kind: Self::BOOTSTRAP_CONFIG_KIND,
            metadata: TemplateMeta::default(),
            spec: json!(spec),
        }
    }

    fn list_outdated_fields(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<String>, ReconcileError> {
        let ControlPlaneConfig { controlplane, init } =
            &scope.control_plane.spec.control_plane_config;
        let config = cx
            .get_bootstrap_config::<TalosConfig>(machine)?
            .filter(|config| config.spec != *init);
        Ok(config
            .map(|config| {
                field_diff::diff_fields(
                    "spec.controlPlaneConfig.controlplane",
                    controlplane,
                    &config.spec,
                )
            })
            .unwrap_or_default())
    }

    fn initialize_cluster(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        etcd_bootstrap::bootstrap_etcd(&self.0, scope, cx)
    }

    fn is_initialized(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<bool, ReconcileError> {
        // A cluster that is taken over while its endpoint is down already has data, so it counts as
        // initialized.
        if scope
            .control_plane
            .status
            .initialization
            .control_plane_initialized
            == Some(true)
            || scope
                .machines
                .iter()
                .any(|machine| machine.node_name().is_some())
        {
            return Ok(true);
        }
        match cx
            .get_workload_cluster(scope.cluster)
            .and_then(|workload| workload.list_nodes(cx))
        {
            // An endpoint that drops packets fails only after a long timeout, which must not delay
            // the bootstrap.
            Err(ReconcileError::Unreachable(_) | ReconcileError::CacheNotSynced) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Validates the machine type, and records a pending manifest sync. A Machine needs only its
    /// config to join.
    fn prepare_join(
        &self,
        scope: &Scope,
        _: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        manifest_sync::request_sync_if_upgrading(scope, cx);
        let config = MachineConfig::build_sample_with_fallback(
            &scope.control_plane.spec.control_plane_config.controlplane,
        );
        match config.as_ref().and_then(find_machine_type_error) {
            Some(cause) => Err(ReconcileError::blocked(
                INVALID_VALUE,
                cause,
                "use generateType controlplane",
            )),
            None => Ok(()),
        }
    }

    fn finish_rollout(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        manifest_sync::sync_if_requested(&self.0, scope, cx)
    }

    fn get_desired_etcd(
        &self,
        scope: &Scope,
        _: &mut ReconcileContext,
    ) -> Result<Option<DesiredEtcd>, ReconcileError> {
        let spec = &scope.control_plane.spec.control_plane_config.controlplane;
        Ok(etcd_version::find_desired_etcd(spec))
    }

    fn list_health_condition_types(&self, _: &TalosControlPlane) -> Vec<&'static str> {
        health::list_condition_types()
    }

    fn get_health_conditions(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<Condition>, ReconcileError> {
        health::get_conditions(&self.0, scope, machine, cx)
    }

    fn get_members(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<Members, ReconcileError> {
        build_etcd_query(scope, cx)?.get_members(cx)
    }

    fn remove_member(
        &self,
        scope: &Scope,
        member: &Member,
        leader_candidate: &Member,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        build_etcd_query(scope, cx)?.remove_member(member, leader_candidate, cx)
    }

    fn disarm_stale_alarms(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        build_etcd_query(scope, cx)?.disarm_stale_alarms(cx)
    }

    fn read_service_log(
        &self,
        scope: &Scope,
        machine: &Machine,
        service: &'static str,
        cx: &mut ReconcileContext,
    ) -> Option<String> {
        health::read_service_log(&self.0, scope, machine, service, cx)
    }
}

fn build_etcd_query(
    scope: &Scope,
    cx: &mut ReconcileContext,
) -> Result<EtcdHealthQuery<TalosEtcdClient>, ReconcileError> {
    let talosconfig = Talosconfig::get_required(scope.cluster, cx)?;
    Ok(scope.build_etcd_query(TalosEtcdClient::new(&scope.machines, talosconfig)))
}

#[cfg(test)]
mod tests {
    use capyard_controller_util::replicas::Replicas;

    use super::*;

    #[test]
    fn status_version_ignores_kubelet_version() {
        let mut machine = Machine::default();
        machine.spec.version = Some("v1.34.3".into());
        machine.status.version = Some("v1.34.1".into());
        let machines = [Arc::new(machine)];
        let mut control_plane = TalosControlPlane::default();
        control_plane.set_status(&ControlPlaneStatus {
            replicas: Replicas {
                machines: &machines,
                desired: 1,
            },
            selector: String::new(),
            is_initialized: true,
            last_remediation: None,
        });
        assert_eq!(control_plane.status.version.as_deref(), Some("v1.34.3"));
    }
}
