//! The provider's kinds, and their CRD definitions.

mod cluster;
mod data;
mod hardware;
mod hardware_config;
mod host;
mod host_v1beta1;
#[cfg(test)]
mod host_v1beta1_tests;
mod machine;
mod names;
mod network;
mod pool;
mod references;
mod remediation;
mod switch_port;
mod v1beta1;

use capyard_api::conditions::names::READY;
use capyard_api::crd::CrdDefinition;

pub use self::cluster::*;
pub use self::data::*;
pub use self::hardware::*;
pub use self::hardware_config::*;
pub use self::host::*;
pub use self::machine::*;
pub(crate) use self::names::{IPAM_GROUP, annotation};
pub use self::network::*;
pub use self::pool::*;
pub use self::references::*;
pub use self::remediation::*;
pub use self::switch_port::*;

/// Returns the CRD definitions of all the provider's kinds.
pub fn list_crd_definitions() -> [CrdDefinition; 14] {
    const V1BETA1: &str = "v1beta1";
    [
        CrdDefinition::for_resource::<Metal3Cluster>()
            .with_older_version(V1BETA1, v1beta1::convert_cluster())
            .short_names(&["m3c", "m3cluster", "m3clusters", "metal3c", "metal3cluster"])
            .cluster_column()
            .condition_column("Ready", READY)
            .string_column("Endpoint", ".spec.controlPlaneEndpoint.host"),
        CrdDefinition::for_resource::<Metal3ClusterTemplate>()
            .with_older_version(V1BETA1, v1beta1::convert_cluster_template())
            .short_names(&["m3ct"]),
        CrdDefinition::for_resource::<Metal3Machine>()
            .with_older_version(V1BETA1, v1beta1::convert_machine())
            .short_names(&["m3m", "m3machine", "m3machines", "metal3m", "metal3machine"])
            .cluster_column()
            .condition_column("Ready", READY)
            .string_column("Host", r".metadata.annotations.metal3\.io/BareMetalHost"),
        CrdDefinition::for_resource::<Metal3MachineTemplate>()
            .with_older_version(V1BETA1, v1beta1::convert_machine_template())
            .short_names(&[
                "m3mt",
                "m3machinetemplate",
                "m3machinetemplates",
                "metal3mt",
                "metal3machinetemplate",
            ]),
        CrdDefinition::for_resource::<Metal3DataTemplate>()
            .with_older_version(V1BETA1, v1beta1::convert_data_template())
            .short_names(&[
                "m3dt",
                "m3datatemplate",
                "m3datatemplates",
                "metal3dt",
                "metal3datatemplate",
            ])
            .string_column("Cluster", ".spec.clusterName"),
        CrdDefinition::for_resource::<Metal3DataClaim>()
            .with_older_version(V1BETA1, v1beta1::convert_data_claim())
            .short_names(&[
                "m3dc",
                "m3dataclaim",
                "m3dataclaims",
                "metal3dc",
                "metal3dataclaim",
            ]),
        CrdDefinition::for_resource::<Metal3Data>()
            .with_older_version(V1BETA1, v1beta1::convert_data())
            .short_names(&["m3d", "m3data", "m3datas", "metal3d", "metal3data"])
            .string_column("Claim", ".spec.claim.name"),
        CrdDefinition::for_resource::<Metal3Remediation>()
            .with_older_version(V1BETA1, v1beta1::convert_remediation("spec"))
            .short_names(&["m3r", "m3remediation"])
            .string_column("Phase", ".status.phase")
            .integer_column("Retries", ".status.retryCount"),
        CrdDefinition::for_resource::<Metal3RemediationTemplate>()
            .with_older_version(V1BETA1, v1beta1::convert_remediation("spec.template.spec"))
            .short_names(&[
                "m3rt",
                "m3remediationtemplate",
                "m3remediationtemplates",
                "metal3rt",
                "metal3remediationtemplate",
            ]),
        CrdDefinition::for_resource::<BareMetalHost>()
            .with_older_version(V1BETA1, host_v1beta1::convert_host())
            .standalone()
            .short_names(&["bmh", "bmhost"])
            .string_column("State", ".status.provisioning.state")
            .string_column("Consumer", ".spec.consumerRef.name")
            .string_column("Online", ".spec.online")
            .string_column("Error", ".status.errorType"),
        CrdDefinition::for_resource::<HardwareData>()
            .with_older_version(V1BETA1, host_v1beta1::convert_hardware_data())
            .standalone()
            .short_names(&["hd"]),
        CrdDefinition::for_resource::<IPPool>()
            .short_names(&[
                "ipp",
                "ippool",
                "m3ipp",
                "m3ippool",
                "m3ippools",
                "metal3ipp",
                "metal3ippool",
                "metal3ippools",
            ])
            .string_column("Cluster", ".spec.clusterName")
            .integer_column("Capacity", ".status.capacity")
            .integer_column("Available", ".status.availableIPCount"),
        CrdDefinition::for_resource::<IPClaim>()
            .short_names(&[
                "ipc",
                "ipclaim",
                "m3ipc",
                "m3ipclaim",
                "m3ipclaims",
                "metal3ipc",
                "metal3ipclaim",
                "metal3ipclaims",
            ])
            .string_column("Address", ".status.address.name")
            .string_column("Error", ".status.errorMessage"),
        CrdDefinition::for_resource::<IPAddress>()
            .short_names(&[
                "ipa",
                "ipaddress",
                "m3ipa",
                "m3ipaddress",
                "m3ipaddresses",
                "metal3ipa",
                "metal3ipaddress",
                "metal3ipaddresses",
            ])
            .string_column("Address", ".spec.address")
            .string_column("Claim", ".spec.claim.name"),
    ]
}
