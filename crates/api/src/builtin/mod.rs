//! Partial types for built-in Kubernetes kinds, with only the fields that capyard reads or writes.
//!
//! Updates are sent as merge patches, so omitted fields are preserved. A merge patch replaces a
//! whole list, so the item type of any list that capyard edits must have every field.

mod node;
mod pod;
mod secret;

use jiff::Timestamp;

pub use self::node::{
    AttachedVolume, Node, NodeAddress, NodeSpec, NodeStatus, NodeSwap, NodeSystemInfo, Taint,
};
pub use self::pod::{
    ClaimVolumeSource, ContainerState, ContainerStateDetail, ContainerStatus, Pod, PodSpec,
    PodStatus, PodVolume,
};
pub use self::secret::{Secret, SecretValue};
use crate::{ConditionStatus, ObjectMeta, StringMap, model, resource};

/// A condition of a Node or a Pod.
#[model]
pub struct CoreCondition {
    #[field(rename = "type")]
    pub name: String,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

/// A partial `core/v1` PersistentVolume.
#[model]
pub struct PersistentVolume {
    pub metadata: ObjectMeta,
    pub spec: VolumeSpec,
}

resource!(PersistentVolume, "", "v1", "persistentvolumes");

impl PersistentVolume {
    /// Returns the volume's name in a Node's `status.volumesAttached`.
    pub fn attached_name(&self) -> String {
        format!(
            "kubernetes.io/csi/{}^{}",
            self.spec.csi.driver, self.spec.csi.volume_handle
        )
    }
}

/// The claim and the CSI source of a PersistentVolume.
#[model]
pub struct VolumeSpec {
    pub claim_ref: ClaimRef,
    pub csi: CsiVolume,
}

/// A reference to the PersistentVolumeClaim that a volume is bound to.
#[model]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
}

/// The CSI driver of a volume, and the driver's ID for it.
#[model]
pub struct CsiVolume {
    pub driver: String,
    pub volume_handle: String,
}

/// A `core/v1` ConfigMap, without `binaryData`.
#[model]
pub struct ConfigMap {
    pub metadata: ObjectMeta,
    pub data: StringMap,
}

resource!(ConfigMap, "", "v1", "configmaps");

/// The metadata of a `core/v1` Service.
#[model]
pub struct Service {
    pub metadata: ObjectMeta,
}
resource!(Service, "", "v1", "services");

/// A partial `certificates.k8s.io/v1` CertificateSigningRequest.
#[model]
pub struct CertificateSigningRequest {
    pub metadata: ObjectMeta,
    pub spec: CsrSpec,
    pub status: CsrStatus,
}
resource!(
    CertificateSigningRequest,
    "certificates.k8s.io",
    "v1",
    "certificatesigningrequests"
);

/// The spec of a CertificateSigningRequest.
#[model]
pub struct CsrSpec {
    /// The PEM-encoded PKCS#10 request, in base64.
    pub request: String,
    pub signer_name: String,
    pub username: String,
}

/// The status of a CertificateSigningRequest.
#[model]
pub struct CsrStatus {
    pub conditions: Vec<CoreCondition>,
}

/// The metadata of a `core/v1` Namespace.
#[model]
pub struct Namespace {
    pub metadata: ObjectMeta,
}

resource!(Namespace, "", "v1", "namespaces");

/// The metadata of a CustomResourceDefinition.
#[model]
pub struct CustomResourceDefinition {
    pub metadata: ObjectMeta,
}

resource!(
    CustomResourceDefinition,
    "apiextensions.k8s.io",
    "v1",
    "customresourcedefinitions"
);

/// A partial `core/v1` Event.
#[model]
pub struct Event {
    pub metadata: ObjectMeta,
    pub involved_object: InvolvedObject,
    /// `Normal` or `Warning`.
    #[field(rename = "type")]
    pub severity: String,
    pub reason: String,
    pub message: String,
    pub reporting_component: String,
    pub first_timestamp: Option<Timestamp>,
    pub last_timestamp: Option<Timestamp>,
}

resource!(Event, "", "v1", "events");

/// A reference to the object that an Event describes.
#[model]
pub struct InvolvedObject {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}
