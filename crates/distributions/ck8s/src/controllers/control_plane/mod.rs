//! Adapts CK8sControlPlane to the generic control-plane reconciler.

pub(crate) mod members;

use std::sync::Arc;

use capyard_api::builtin::ConfigMap;
use capyard_api::conditions::names::reason;
use capyard_api::conversion::parse_duration_seconds;
use capyard_api::{
    Condition, DeletionTimeouts, Kind, Machine, MachineNaming, MachineSpec, MachineTemplate,
    Resource, TemplateMeta,
};
use capyard_control_plane::{
    BootstrapRole, ControlPlane, ControlPlaneSpec, ControlPlaneStatus, Distribution,
    RemediationStrategy, pods,
};
use capyard_controller_util::field_diff;
use capyard_controller_util::machine_factory::ProviderTemplate;
use capyard_etcd::{EtcdHealthQuery, Member, Members};
use capyard_pki::KeyAlgorithm;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::json;

use self::members::{Microcluster, may_still_join};
use crate::api::{CK8sConfig, CK8sConfigSpec, CK8sControlPlane, LastRemediation, Scheme};
use crate::client::{ControlPlaneClients, K8sdTransport, Token};
use crate::controllers::secrets::Tokens;
use crate::controllers::{secrets, version_check};

const AGENT_HEALTHY: &str = "AgentHealthy";

type Scope<'a> = capyard_control_plane::ControlPlaneScope<'a, CK8sControlPlane>;

impl ControlPlane for CK8sControlPlane {
    const FINALIZER: &'static str = "ck8s.controlplane.cluster.x-k8s.io";
    const FIELD_MANAGER: &'static str = "capyard-ck8scontrolplane";
    const PRE_TERMINATE_HOOK: &'static str =
        "pre-terminate.delete.hook.machine.cluster.x-k8s.io/ck8s-cleanup";
    const TEMPLATE_FIELD: &'static str = "spec.machineTemplate.infrastructureTemplate";
    const CLIENT_CA_SUFFIX: &'static str = secrets::CLIENT_CA;

    fn get_desired_spec(&self) -> ControlPlaneSpec {
        let template = &self.spec.machine_template;
        let remediation_strategy = &self.spec.remediation_strategy;
        let parse_optional_seconds = |text: &str| {
            parse_duration_seconds(text)
                .and_then(|seconds| i32::try_from(seconds).ok())
                .filter(|_| !text.is_empty())
        };
        let spec = MachineSpec {
            version: Some(self.spec.version.clone()),
            infrastructure_ref: template.infrastructure_template.to_provider_ref(),
            deletion: DeletionTimeouts {
                node_drain_timeout_seconds: parse_optional_seconds(&template.node_drain_timeout),
                node_volume_detach_timeout_seconds: parse_optional_seconds(
                    &template.node_volume_detach_timeout,
                ),
                node_deletion_timeout_seconds: parse_optional_seconds(
                    &template.node_deletion_timeout,
                ),
            },
            ..MachineSpec::default()
        };
        let metadata = TemplateMeta {
            labels: template.metadata.labels.clone(),
            annotations: template.metadata.annotations.clone(),
        };
        ControlPlaneSpec {
            replicas: self.spec.replicas.unwrap_or(1),
            template: MachineTemplate { metadata, spec },
            naming: MachineNaming::default(),
            key_algorithm: KeyAlgorithm::Rsa2048,
            is_surge_enabled: ControlPlaneSpec::allows_surge(
                self.spec.rollout_strategy.rolling_update.max_surge.as_ref(),
            ),
            rollout_after: self.spec.rollout_after,
            certificates_expiry_days: None,
            remediation: RemediationStrategy {
                max_retry: remediation_strategy.max_retry,
                retry_period_seconds: parse_optional_seconds(&remediation_strategy.retry_period)
                    .unwrap_or(0),
                min_healthy_period_seconds: parse_optional_seconds(
                    &remediation_strategy.min_healthy_period,
                )
                .unwrap_or(RemediationStrategy::DEFAULT_MIN_HEALTHY_PERIOD_SECONDS),
            },
        }
    }

    fn set_status(&mut self, report: &ControlPlaneStatus) {
        let status = &mut self.status;
        capyard_control_plane::set_v1beta1_status!(status, report);
        status.updated_replicas = Some(report.replicas.count_up_to_date_machines());
        if let Some(remediation) = report.last_remediation.clone() {
            status.last_remediation = Some(LastRemediation {
                machine: remediation.machine,
                timestamp: remediation.timestamp,
                retry_count: remediation.retry_count,
            });
        }
    }
}

/// The Canonical Kubernetes distribution. It has no add-on upgrades, which k8sd performs, and no
/// certificate expiry tracking, which the CK8sConfig controller performs because workers'
/// certificates expire too.
pub(crate) struct Ck8sDistribution(pub Arc<dyn K8sdTransport>);

impl Ck8sDistribution {
    fn build_health_query(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<EtcdHealthQuery<Microcluster>, ReconcileError> {
        let api = cx.get_workload_cluster(scope.cluster)?.client();
        let token = Token::for_cluster(Tokens::load(scope.cluster, cx)?.get_cluster_token()?);
        let servers =
            ControlPlaneClients::from_machines(&self.0, &api, &token, &scope.machines, cx)?;
        let machines = scope
            .machines
            .iter()
            .map(|machine| {
                (
                    machine.clone(),
                    machine.is_deleting() && may_still_join(machine, cx),
                )
            })
            .collect();
        Ok(scope.build_etcd_query(Microcluster {
            api,
            servers,
            machines,
        }))
    }
}

impl Distribution for Ck8sDistribution {
    type ControlPlane = CK8sControlPlane;

    const BOOTSTRAP_CONFIG_KIND: Kind = CK8sConfig::KIND;

    fn ensure_secrets(
        &self,
        scope: &Scope,
        may_create: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        secrets::ensure_cluster_secrets(scope.cluster, scope.control_plane, may_create, cx)
    }

    fn build_bootstrap_config(&self, scope: &Scope, _: BootstrapRole) -> ProviderTemplate {
        ProviderTemplate {
            kind: Self::BOOTSTRAP_CONFIG_KIND,
            metadata: TemplateMeta::default(),
            spec: json!(normalize_spec(&scope.control_plane.spec.spec)),
        }
    }

    fn list_outdated_fields(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<String>, ReconcileError> {
        let diff_fields = |config: Arc<CK8sConfig>| {
            field_diff::diff_fields(
                "spec.spec",
                &normalize_spec(&scope.control_plane.spec.spec),
                &normalize_spec(&config.spec),
            )
        };
        Ok(cx
            .get_bootstrap_config::<CK8sConfig>(machine)?
            .map(diff_fields)
            .unwrap_or_default())
    }

    fn is_initialized(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<bool, ReconcileError> {
        match cx
            .get_workload_cluster(scope.cluster)
            .and_then(|workload| workload.get::<ConfigMap>(cx, "kube-system", "k8sd-config"))
        {
            Err(ReconcileError::Unreachable(_)) => Ok(scope.control_plane.status.initialized),
            config_map => Ok(config_map?.is_some()),
        }
    }

    /// Blocks if k8sd would reject the machine's version. Each joining machine's CK8sConfig requests
    /// its own token.
    fn prepare_join(
        &self,
        scope: &Scope,
        _: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if version_check::is_disabled(Some(scope.control_plane), &scope.machines, cx)? {
            return Ok(());
        }
        let nodes = cx.get_workload_cluster(scope.cluster)?.list_nodes(cx)?;
        let node_versions = nodes
            .iter()
            .filter_map(|node| {
                let version = node
                    .status
                    .node_info
                    .as_ref()?
                    .kubelet_version
                    .parse()
                    .ok()?;
                Some((node.name().into(), version))
            })
            .collect();
        version_check::check_join(scope.control_plane, &scope.machines, &node_versions)
    }

    fn read_join_failure(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Option<String> {
        version_check::describe_join_timeout(scope.control_plane, &scope.machines, machine, cx)
    }

    fn list_health_condition_types(&self, _: &CK8sControlPlane) -> Vec<&'static str> {
        vec![AGENT_HEALTHY]
    }

    /// The control-plane components are snap services rather than pods, so health is derived from
    /// the Node alone.
    fn get_health_conditions(
        &self,
        scope: &Scope,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<Condition>, ReconcileError> {
        let name = machine.node_name().unwrap_or_default();
        Ok(vec![match cx
            .get_workload_cluster(scope.cluster)?
            .get_node(cx, name)?
            .filter(|node| pods::is_node_reporting(node))
        {
            Some(_) => Condition::from_bool(AGENT_HEALTHY, true, reason::HEALTHY),
            None => pods::build_node_unreachable_condition(AGENT_HEALTHY, name),
        }])
    }

    /// k8sd has its own quorum, even with an external datastore.
    fn get_members(
        &self,
        scope: &Scope,
        cx: &mut ReconcileContext,
    ) -> Result<Members, ReconcileError> {
        self.build_health_query(scope, cx)?.get_members(cx)
    }

    fn remove_member(
        &self,
        scope: &Scope,
        member: &Member,
        remaining_member: &Member,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        // Wait for a pending join. If it completed after the removal, the member would remain
        // permanently and its name would be unknown.
        match scope
            .machines
            .iter()
            .find(|machine| member.belongs_to(machine))
            .filter(|machine| may_still_join(machine, cx))
        {
            Some(machine) => Err(ReconcileError::waiting(format_args!(
                "{} to finish joining, or to fail",
                machine.display_name()
            ))),
            None => self
                .build_health_query(scope, cx)?
                .remove_member(member, remaining_member, cx),
        }
    }
}

/// Clears `version`, which upstream sets for each machine, and applies the API server's default, so
/// that specs can be compared.
fn normalize_spec(spec: &CK8sConfigSpec) -> CK8sConfigSpec {
    CK8sConfigSpec {
        version: String::new(),
        snapstore_proxy_scheme: spec.snapstore_proxy_scheme.or(Some(Scheme::Http)),
        ..spec.clone()
    }
}
