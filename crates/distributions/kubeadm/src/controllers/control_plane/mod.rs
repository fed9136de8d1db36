//! Implements the control-plane traits for KubeadmControlPlane.

mod add_ons;
mod expiry;
mod health;
mod machine_config;
mod upgrade;

use capyard_api::builtin::ConfigMap;
use capyard_api::conditions::names::API_SERVER_POD_HEALTHY;
use capyard_api::names::annotation::KCP_CLEANUP_HOOK;
use capyard_api::names::secret;
use capyard_api::{
    Condition, HasConditions, Kind, KubernetesVersion, Machine, MachineSpec, MachineTemplate,
    Resource, TemplateMeta,
};
use capyard_control_plane::secrets::format_secret_name;
use capyard_control_plane::{
    BootstrapRole, ControlPlane, ControlPlaneSpec, ControlPlaneStatus, DesiredEtcd, Distribution,
    RemediationStrategy,
};
use capyard_controller_util::cluster::get_endpoint;
use capyard_controller_util::codes::VERSION_INVALID;
use capyard_controller_util::machine_factory::ProviderTemplate;
use capyard_controller_util::set_counters;
use capyard_etcd::{EtcdHealthQuery, Member, Members, StaticPodClient};
use capyard_manifest::codes::UNSUPPORTED;
use capyard_runtime::{Access, ActionKey, ReconcileContext, ReconcileError};
use jiff::Timestamp;
use serde_json::json;

use self::add_ons::{AddOn, UpdateAddOns};
use self::expiry::ReadExpiry;
pub(crate) use self::health::list_components;
use self::upgrade::{EnsureKubeletClientBinding, PublishConfiguration, PublishTrigger};
use crate::api::{KubeadmConfig, KubeadmControlPlane, LastRemediation};
use crate::controllers::bootstrap::failure_report;
use crate::controllers::bootstrap::kubeadm_file::{RenderContext, build_uploaded_configuration};
use crate::pki;
use crate::releases::{find_etcd_version, find_release};

type Scope<'a> = capyard_control_plane::ControlPlaneScope<'a, KubeadmControlPlane>;

impl ControlPlane for KubeadmControlPlane {
    const FINALIZER: &'static str = "kubeadm.controlplane.cluster.x-k8s.io";
    const FIELD_MANAGER: &'static str = "capi-kubeadmcontrolplane";
    const PRE_TERMINATE_HOOK: &'static str = KCP_CLEANUP_HOOK;

    fn get_desired_spec(&self) -> ControlPlaneSpec {
        let template = self.spec.machine_template.clone();
        let spec = MachineSpec {
            version: Some(format!("v{}", self.spec.version.trim_start_matches('v'))),
            infrastructure_ref: template.spec.infrastructure_ref,
            readiness_gates: template.spec.readiness_gates,
            deletion: template.spec.deletion,
            taints: template.spec.taints,
            ..MachineSpec::default()
        };
        let rollout = &self.spec.rollout;
        let remediation = &self.spec.remediation;
        let surge = rollout
            .strategy
            .as_ref()
            .and_then(|strategy| strategy.rolling_update.max_surge.as_ref());
        ControlPlaneSpec {
            is_surge_enabled: ControlPlaneSpec::allows_surge(surge),
            rollout_after: rollout.after,
            certificates_expiry_days: rollout.before.certificates_expiry_days,
            remediation: RemediationStrategy {
                max_retry: remediation.max_retry,
                retry_period_seconds: remediation.retry_period_seconds.unwrap_or(0),
                min_healthy_period_seconds: remediation
                    .min_healthy_period_seconds
                    .unwrap_or(RemediationStrategy::DEFAULT_MIN_HEALTHY_PERIOD_SECONDS),
            },
            replicas: self.spec.replicas.unwrap_or(1),
            template: MachineTemplate {
                metadata: template.metadata,
                spec,
            },
            naming: self.spec.machine_naming.clone(),
            key_algorithm: self
                .spec
                .kubeadm_config_spec
                .cluster_configuration
                .get_client_key_algorithm(),
        }
    }

    fn set_status(&mut self, computed_status: &ControlPlaneStatus) {
        let status = &mut self.status;
        set_counters!(status, computed_status.replicas);
        // The preflight checks and the downgrade guards need the API servers' versions, which follow
        // `spec.version` even if an image has an older kubelet.
        status.versions = computed_status.replicas.count_spec_versions();
        if let Some(remediation) = computed_status.last_remediation.clone() {
            status.last_remediation = Some(LastRemediation {
                machine: remediation.machine,
                time: remediation.timestamp,
                retry_count: remediation.retry_count,
            });
        }
        status.selector.clone_from(&computed_status.selector);
        status.initialization.control_plane_initialized =
            computed_status.is_initialized.then_some(true);
        status.version = status
            .versions
            .first()
            .map(|oldest| oldest.version.clone())
            .filter(|_| computed_status.is_initialized);
    }
}

pub(crate) struct Kubeadm;

impl Distribution for Kubeadm {
    type ControlPlane = KubeadmControlPlane;

    const BOOTSTRAP_CONFIG_KIND: Kind = KubeadmConfig::KIND;

    fn declare_access(&self) -> Access {
        Access::default().watch_with_predicate::<KubeadmConfig>()
    }

    fn ensure_secrets(
        &self,
        scope: &Scope,
        may_create: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        pki::ensure_keys(
            scope.cluster,
            &scope
                .control_plane
                .spec
                .kubeadm_config_spec
                .cluster_configuration,
            scope.control_plane,
            may_create,
            cx,
        )
    }

    fn build_bootstrap_config(&self, scope: &Scope, role: BootstrapRole) -> ProviderTemplate {
        ProviderTemplate {
            kind: Self::BOOTSTRAP_CONFIG_KIND,
            metadata: TemplateMeta::default(),
            spec: json!(machine_config::build_config_spec(scope.control_plane, role)),
        }
    }

    fn list_outdated_fields(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<String>, ReconcileError> {
        let config = cx.get_bootstrap_config::<KubeadmConfig>(machine)?;
        Ok(config
            .map(|config| machine_config::diff_config_spec(scope.control_plane, &config.spec))
            .unwrap_or_default())
    }

    /// Checks for the ConfigMap that joining machines read. `kubeadm init` uploads it once the API
    /// server responds.
    fn is_initialized(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<bool, ReconcileError> {
        match cx
            .get_workload_cluster(scope.cluster)
            .and_then(|workload| workload.get::<ConfigMap>(cx, "kube-system", "kubeadm-config"))
        {
            Err(ReconcileError::Unreachable(_)) => Ok(false),
            result => Ok(result?.is_some()),
        }
    }

    fn prepare_join(
        &self,
        scope: &Scope,
        is_rolling_out: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let version = parse_desired_version(scope)?;
        let versions = scope.machines.iter().filter_map(|machine| {
            machine
                .spec
                .version
                .as_ref()?
                .parse::<KubernetesVersion>()
                .ok()
        });
        if let Some(oldest_version) = versions.min()
            && find_release(&oldest_version).is_none_or(|release| !release.is_upgradable)
            && oldest_version.major_minor() != version.major_minor()
        {
            let fix = "upgrade to 1.29 with upstream's controllers first";
            return Err(ReconcileError::blocked(
                UNSUPPORTED,
                format!("capyard cannot upgrade from Kubernetes {oldest_version}"),
                fix,
            ));
        }
        let binding = ensure_kubelet_client_binding(scope, cx);
        publish_configuration(
            scope,
            if is_rolling_out {
                PublishTrigger::Rollout
            } else {
                PublishTrigger::Join
            },
            cx,
        )
        .and(binding)
    }

    /// Returns `None` if the spec of an existing Machine selects the same minor version. The rollout
    /// then does not change it, even if the image has another version than its tag.
    fn get_desired_etcd(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<Option<DesiredEtcd>, ReconcileError> {
        let spec = &scope.control_plane.spec.kubeadm_config_spec;
        let desired_version =
            find_etcd_version(&spec.cluster_configuration, &parse_desired_version(scope)?);
        for machine in &scope.machines {
            if let Some(config) = cx.get_bootstrap_config::<KubeadmConfig>(machine)?
                && let Some(Ok(version)) = machine
                    .spec
                    .version
                    .as_deref()
                    .map(str::parse::<KubernetesVersion>)
                && find_etcd_version(&config.spec.cluster_configuration, &version)
                    == desired_version
            {
                return Ok(None);
            }
        }
        Ok(desired_version.map(|version| DesiredEtcd {
            version,
            is_lower_bound: false,
            setting_name: "etcd.local.imageTag",
        }))
    }

    fn finish_rollout(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let add_ons =
            AddOn::list_managed_add_ons(scope.control_plane, &parse_desired_version(scope)?);
        let key = format_action_key(scope, &format!("add-ons/{}", add_ons.len()));
        let api = cx.get_workload_cluster(scope.cluster)?.client();
        let add_ons = cx
            .start_action(ActionKey::new(key), UpdateAddOns { api, add_ons })
            .or_wait("kube-proxy and CoreDNS to be updated");
        // A revert may create no machine, and the ConfigMap must not keep the failed spec.
        publish_configuration(scope, PublishTrigger::Idle, cx).and(add_ons)
    }

    fn get_certificates_expiry(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Option<Timestamp> {
        let cluster = scope.cluster;
        let node = machine
            .node_name()
            .filter(|_| machine.conditions().is_true(API_SERVER_POD_HEALTHY))?
            .to_owned();
        let config = cx.get_bootstrap_config::<KubeadmConfig>(machine).ok()??;
        let join_endpoint = config
            .spec
            .join_configuration
            .control_plane
            .as_ref()
            .map(|join| &join.local_api_endpoint);
        let port = join_endpoint
            .unwrap_or(&config.spec.init_configuration.local_api_endpoint)
            .bind_port;
        let port = port
            .or(cluster.spec.cluster_network.api_server_port)
            .unwrap_or(6443)
            .try_into()
            .ok()?;
        let api = cx.get_workload_cluster(cluster).ok()?.client();
        let ca = cx
            .get(cluster.namespace(), &secret::format_ca_name(cluster.name()))
            .ok()??;
        let key = format!("kubeadm/expiry/{}/{}", machine.namespace(), machine.name());
        cx.start_action(
            ActionKey::new(key),
            ReadExpiry {
                api,
                ca,
                node,
                port,
            },
        )
        .or_wait("the API server's certificate to be read")
        .ok()
    }

    fn list_health_condition_types(
        &self,
        control_plane: &KubeadmControlPlane,
    ) -> Vec<&'static str> {
        health::list_condition_types(self.can_list_members(control_plane))
    }

    fn get_health_conditions(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<Condition>, ReconcileError> {
        health::get_conditions(
            scope.cluster,
            machine,
            self.can_list_members(scope.control_plane),
            cx,
        )
    }

    fn can_list_members(&self, control_plane: &KubeadmControlPlane) -> bool {
        control_plane
            .spec
            .kubeadm_config_spec
            .cluster_configuration
            .etcd
            .external
            .is_none()
    }

    fn get_members(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<Members, ReconcileError> {
        let members = build_etcd_query(scope, cx)?.get_members(cx);
        // etcd is reached through the kubelets, so a cluster that was upgraded without the binding
        // fails here first.
        if matches!(members, Err(ReconcileError::Waiting(_))) && scope.machines.len() > 1 {
            let _ = ensure_kubelet_client_binding(scope, cx);
        }
        members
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

    fn read_join_failure(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Option<String> {
        failure_report::read_report(
            cx.get_bootstrap_config::<KubeadmConfig>(machine)
                .ok()??
                .as_ref(),
            scope.cluster,
            cx,
        )
    }
}

fn build_etcd_query(
    scope: &Scope,
    cx: &mut ReconcileContext,
) -> Result<EtcdHealthQuery<StaticPodClient>, ReconcileError> {
    let ca = cx.get_required(
        scope.cluster.namespace(),
        &format_secret_name(scope.cluster, "etcd"),
    )?;
    Ok(scope.build_etcd_query(StaticPodClient::get_or_create(scope.cluster, ca, cx)?))
}

fn publish_configuration(
    scope: &Scope,
    trigger: PublishTrigger,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let cluster = scope.cluster;
    let version = parse_desired_version(scope)?;
    let context = RenderContext {
        cluster,
        endpoint: get_endpoint(cluster)?,
        version,
        is_control_plane: true,
    };
    let configuration = build_uploaded_configuration(
        &machine_config::build_config_spec(scope.control_plane, BootstrapRole::Init),
        &context,
    )?;
    let publish = PublishConfiguration {
        api: cx.get_workload_cluster(cluster)?.client(),
        configuration,
        trigger,
    };
    cx.start_action(
        ActionKey::new(format_action_key(scope, &format!("publish/{trigger:?}"))),
        publish,
    )
    .or_wait("kubeadm's ConfigMap to be updated")
}

fn ensure_kubelet_client_binding(
    scope: &Scope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let action = EnsureKubeletClientBinding {
        api: cx.get_workload_cluster(scope.cluster)?.client(),
    };
    cx.start_action(
        ActionKey::new(format_action_key(scope, "kubelet-client-binding")),
        action,
    )
    .or_wait("the API server's access to the kubelets")
}

fn parse_desired_version(scope: &Scope) -> Result<KubernetesVersion, ReconcileError> {
    let build_error = |error| {
        ReconcileError::blocked(
            VERSION_INVALID,
            format!("spec.version: {error}"),
            "set the major, minor and patch version",
        )
    };
    scope
        .control_plane
        .spec
        .version
        .parse()
        .map_err(build_error)
}

/// Includes `metadata.generation`, so that the action runs again after each spec change.
fn format_action_key(scope: &Scope, action: &str) -> String {
    let meta = &scope.control_plane.metadata;
    format!(
        "kubeadm/{action}/{}/{}@{}",
        meta.namespace, meta.name, meta.generation
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use capyard_controller_util::replicas::Replicas;

    use super::*;

    #[test]
    fn status_version_ignores_older_kubelet() {
        let mut machine = Machine::default();
        machine.spec.version = Some("v1.35.0".into());
        machine.status.version = Some("v1.34.3".into());
        let mut control_plane = KubeadmControlPlane::default();
        control_plane.set_status(&ControlPlaneStatus {
            replicas: Replicas {
                machines: &[Arc::new(machine)],
                desired: 1,
            },
            selector: String::new(),
            is_initialized: true,
            last_remediation: None,
        });
        assert_eq!(control_plane.status.version.as_deref(), Some("v1.35.0"));
    }
}
