//! Field types that several kinds share.

use crate::conditions::{ConditionStatus, LegacyCondition};
use crate::{Resource, StringMap, TemplateMeta, model, patterns};

/// A reference to a provider's object in the same namespace. Its API version is read from the
/// contract label on its CRD.
#[model]
pub struct ProviderRef {
    /// The object's API group, such as infrastructure.cluster.x-k8s.io.
    #[field(required, len = 1..=253, pattern = patterns::DNS_SUBDOMAIN)]
    pub api_group: String,
    /// The object's kind.
    #[field(required, len = 1..=63, pattern = patterns::KIND)]
    pub kind: String,
    /// The object's name.
    #[field(required, len = 1..=253, pattern = patterns::DNS_SUBDOMAIN)]
    pub name: String,
}

impl ProviderRef {
    /// Creates a reference to `object`.
    pub fn from_object(object: &impl Resource) -> Self {
        let kind = object.kind();
        Self {
            api_group: kind.group.into(),
            kind: kind.name.into(),
            name: object.name().into(),
        }
    }
}

impl std::fmt::Display for ProviderRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// The endpoint of a cluster's API server.
#[model(non_empty)]
pub struct ApiEndpoint {
    /// A DNS name or an IP address, with no scheme and no port.
    #[field(len = 1..=512)]
    pub host: String,
    /// The TCP port.
    #[field(range = 1..=65535)]
    pub port: i32,
}

impl ApiEndpoint {
    /// Returns whether both the host and the port are set.
    pub fn is_set(&self) -> bool {
        !self.host.is_empty() && self.port != 0
    }
}

/// An additional condition that contributes to an object's Ready or Available condition.
#[model]
pub struct ConditionGate {
    /// The condition's type.
    #[field(required, len = 1..=316, pattern = patterns::CONDITION_TYPE)]
    pub condition_type: String,
    /// Whether the healthy status is True (Positive, the default) or False (Negative).
    pub polarity: Option<Polarity>,
}

/// Whether the healthy status of a condition is True or False.
#[model]
pub enum Polarity {
    Positive,
    Negative,
}

impl ConditionGate {
    /// Returns the status that satisfies the gate.
    pub fn healthy_status(&self) -> ConditionStatus {
        (self.polarity != Some(Polarity::Negative)).into()
    }
}

/// A part of the infrastructure that can fail independently, such as a zone or a rack.
#[model]
pub struct FailureDomain {
    /// The name that Machines refer to.
    #[field(required, len = 1..=256)]
    pub name: String,
    /// Whether control-plane Machines can be created in this failure domain.
    pub control_plane: Option<bool>,
    /// Provider-specific attributes.
    pub attributes: StringMap,
}

impl FailureDomain {
    /// Creates a failure domain that accepts control-plane Machines as well as workers.
    pub fn with_control_plane(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            control_plane: Some(true),
            ..Self::default()
        }
    }
}

/// The naming strategy for new Machines.
#[model(non_empty)]
pub struct MachineNaming {
    /// A Go template. It must use {{ .random }}, and may use {{ .cluster.name }} and the owner's
    /// name: {{ .machineSet.name }} or {{ .kubeadmControlPlane.name }}.
    #[field(len = 1..=256)]
    pub template: String,
}

/// The number of Machines that run one Kubernetes version.
#[model]
pub struct VersionCount {
    /// The Kubernetes version.
    #[field(required, len = 1..=256)]
    pub version: String,
    /// The number of Machines.
    #[field(range = 1..)]
    pub replicas: i32,
}

/// Status fields that only older API versions expose.
#[model]
pub struct Deprecated<T: Default + PartialEq> {
    /// The status fields that exist in v1beta1 and not in this version.
    pub v1beta1: T,
}

/// The v1beta1 status of a kind that had only conditions.
#[model]
pub struct LegacyConditions {
    /// The conditions in the v1beta1 format.
    pub conditions: Vec<LegacyCondition>,
}

/// The v1beta1 status of a kind that can report a terminal failure.
#[model]
pub struct LegacyStatus {
    /// The conditions in the v1beta1 format.
    pub conditions: Vec<LegacyCondition>,
    /// The machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    #[field(len = 1..=10240)]
    pub failure_message: Option<String>,
}

/// The completed provisioning steps.
#[model(non_empty)]
pub struct ConfigInitialization {
    /// Whether the bootstrap data Secret has been created.
    pub data_secret_created: Option<bool>,
}

/// The spec of a template kind.
#[model]
pub struct TemplateSpec<T: Default + PartialEq> {
    #[field(required)]
    pub template: Template<T>,
}

/// The template for each created object.
#[model(non_empty)]
pub struct Template<T: Default + PartialEq> {
    pub metadata: TemplateMeta,
    pub spec: T,
}
