//! The provider's kinds. They implement contract v1beta1, and rely on schema defaulting.

mod cluster;
pub(crate) mod constraints;
mod load_balancer;
mod location;
mod machine;
mod remediation;
mod ssh_key;

use capyard_api::crd::CrdDefinition;

pub use self::cluster::*;
pub use self::load_balancer::*;
pub use self::location::*;
pub use self::machine::*;
pub use self::remediation::*;
pub use self::ssh_key::*;

/// Returns the CRDs of the provider's kinds.
pub fn build_crd_definitions() -> [CrdDefinition; 6] {
    let add_common_columns = |definition: CrdDefinition| {
        definition
            .cluster_column()
            .condition_column("Ready", "Ready")
    };
    [
        add_common_columns(CrdDefinition::for_resource::<HetznerCluster>())
            .short_names(&["hccl"])
            .string_column("Endpoint", ".spec.controlPlaneEndpoint.host"),
        CrdDefinition::for_resource::<HetznerClusterTemplate>().short_names(&["hcclt"]),
        add_common_columns(CrdDefinition::for_resource::<HCloudMachine>())
            .short_names(&["hcma"])
            .string_column("Type", ".spec.type")
            .string_column("Region", ".status.region")
            .string_column("State", ".status.instanceState"),
        CrdDefinition::for_resource::<HCloudMachineTemplate>()
            .short_names(&["capihcmt"])
            .string_column("Type", ".spec.template.spec.type")
            .string_column("Image", ".spec.template.spec.imageName"),
        CrdDefinition::for_resource::<HCloudRemediation>()
            .short_names(&["hcr"])
            .string_column("Phase", ".status.phase")
            .integer_column("Reboots", ".status.retryCount"),
        CrdDefinition::for_resource::<HCloudRemediationTemplate>().short_names(&["hcrt"]),
    ]
    .map(CrdDefinition::with_v1beta1_contract)
}

/// Returns the serialised name of the unit enum variant `variant`, such as `nbg1`.
pub(crate) fn to_wire_name(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant)
        .as_str()
        .unwrap_or_default()
        .into()
}
