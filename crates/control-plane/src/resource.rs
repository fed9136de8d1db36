//! The distribution-independent view of a control-plane object's spec and status.

use capyard_api::{HasConditions, IntOrString, MachineNaming, MachineTemplate};
use capyard_controller_util::replicas::Replicas;
use capyard_pki::KeyAlgorithm;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A kind that implements Cluster API's control-plane contract.
pub trait ControlPlane: HasConditions {
    /// The finalizer that stays on the object until its Machines are deleted.
    const FINALIZER: &'static str;
    /// Upstream's field manager for this kind's Machines.
    const FIELD_MANAGER: &'static str;
    /// The hook annotation that delays a Machine's termination until its etcd member is removed.
    const PRE_TERMINATE_HOOK: &'static str;

    /// The field path of the reference to the infrastructure machine template.
    const TEMPLATE_FIELD: &'static str = "spec.machineTemplate.spec.infrastructureRef";

    /// The name suffix of the CA Secret that signs the admin kubeconfig's client certificate.
    const CLIENT_CA_SUFFIX: &'static str = "ca";

    /// Converts this kind's spec to the distribution-independent form.
    fn get_desired_spec(&self) -> ControlPlaneSpec;

    /// Whether outdated Machines are replaced automatically. If not, each stays until it is
    /// deleted.
    fn is_rollout_enabled(&self) -> bool {
        true
    }

    /// Copies `computed_status` into this kind's status fields.
    fn set_status(&mut self, computed_status: &ControlPlaneStatus);
}

/// The desired state of a control plane, independent of its distribution.
pub struct ControlPlaneSpec {
    /// The desired number of Machines.
    pub replicas: i32,
    /// The version, the infrastructure template, and the fields that are updated in place. The
    /// reconciler adds the cluster name, labels and readiness gates.
    pub template: MachineTemplate,
    /// The template for the names of new Machines.
    pub naming: MachineNaming,
    /// The key algorithm of the admin kubeconfig's client certificate.
    pub key_algorithm: KeyAlgorithm,
    /// Whether a rollout creates a Machine before it deletes one.
    pub is_surge_enabled: bool,
    /// After this time, Machines that were created before it are replaced.
    pub rollout_after: Option<Timestamp>,
    /// A Machine is replaced this many days before its certificates expire.
    pub certificates_expiry_days: Option<i32>,
    /// The limits on repeated remediation.
    pub remediation: RemediationStrategy,
}

impl ControlPlaneSpec {
    /// Whether `max_surge` allows an extra Machine: it is unset or not 0.
    pub fn allows_surge(max_surge: Option<&IntOrString>) -> bool {
        max_surge.is_none_or(|surge| {
            ![IntOrString::Int(0), IntOrString::String("0".into())].contains(surge)
        })
    }
}

/// Limits the remediation of a Machine that was itself created by a remediation.
#[derive(Clone, Copy, Default)]
pub struct RemediationStrategy {
    /// The maximum number of consecutive retries. `None` is unlimited.
    pub max_retry: Option<i32>,
    /// The minimum time between two consecutive remediations.
    pub retry_period_seconds: i32,
    /// How long a replacement must stay healthy for its failure to reset the retry count.
    pub min_healthy_period_seconds: i32,
}

impl RemediationStrategy {
    /// Upstream's default for `min_healthy_period_seconds`.
    pub const DEFAULT_MIN_HEALTHY_PERIOD_SECONDS: i32 = 3600;
}

/// One remediation, in the JSON format of upstream's remediation annotations.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RemediationData {
    /// The name of the Machine that was deleted.
    pub machine: String,
    /// When the remediation started.
    pub timestamp: Timestamp,
    /// The number of consecutive remediations before this one.
    pub retry_count: i32,
}

/// The computed status of a control plane, independent of its distribution.
pub struct ControlPlaneStatus<'a> {
    /// The replica counts and versions of the Machines.
    pub replicas: Replicas<'a>,
    /// The label selector of the Machines, for the scale subresource.
    pub selector: String,
    /// Whether the cluster is initialized, so that further Machines can join.
    pub is_initialized: bool,
    /// The most recent remediation that an annotation still records.
    pub last_remediation: Option<RemediationData>,
}

/// Copies the `ControlPlaneStatus` `$computed` into the fields of `$status` that the v1beta1
/// contract defines.
#[macro_export]
macro_rules! set_v1beta1_status {
    ($status:ident, $computed:ident) => {
        let replicas = &$computed.replicas;
        $status.replicas = Some(replicas.count_current_machines());
        $status.ready_replicas = Some(replicas.count_ready());
        $status.unavailable_replicas =
            Some(replicas.count_current_machines() - replicas.count_ready());
        $status.initialized = $computed.is_initialized;
        $status.ready = replicas.count_ready() > 0;
        $status.selector.clone_from(&$computed.selector);
        let oldest_version = replicas
            .count_spec_versions()
            .into_iter()
            .next()
            .map(|oldest| oldest.version);
        $status.version = oldest_version.filter(|_| $computed.is_initialized);
    };
}
