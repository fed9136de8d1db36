//! Validation rules of the Metal3 provider.

use crate::{TestDirectory, apply_edits, generate_talos_example};

const HOSTS: &str = include_str!("../../../../examples/metal3-hosts.yaml");
const TALOS: &str = include_str!("../../../../examples/metal3-talos.yaml");
const KUBEADM: &str = include_str!("../../../../examples/metal3-kubeadm.yaml");

#[test]
fn talos_example_matches_new_output() {
    assert_eq!(generate_talos_example("metal3"), TALOS);
}

#[test]
fn examples_have_no_findings() {
    for manifest in [HOSTS, TALOS, KUBEADM] {
        assert_eq!(
            TestDirectory::with_files(&[("a.yaml", manifest)]).list_findings("-f a.yaml"),
            [""; 0]
        );
    }
}

#[test]
fn reports_each_error_once_at_its_path() {
    const HINTS: &str = "  rootDeviceHints:\n";
    const SECOND_POOL: &str = "kind: IPPool
metadata: {name: other}
spec: {namePrefix: other, pools: [{subnet: 192.168.122.0/24}]}
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPPool
";
    const IMAGE: &str = "        checksum: \"${IMAGE_CHECKSUM}\"\n";
    const POOL: &str = "apiVersion: ipam.metal3.io/v1alpha1\n";
    let host = |extra_fields: &str| format!("  {extra_fields}\n{HINTS}");
    let object = |version: &str, kind: &str, spec: &str| {
        format!(
            "{{apiVersion: {version}, kind: {kind}, metadata: {{name: a}}, spec: {spec}}}\n---\n{POOL}"
        )
    };
    let v1beta1_object = |kind, spec| object("infrastructure.cluster.x-k8s.io/v1beta1", kind, spec);
    let cases = [
        (
            "redfish-virtualmedia:",
            "redfish-virtual-media:",
            "error bmc-scheme-unknown spec.bmc.address",
        ),
        (
            "ipmi://bmc-2",
            "ipmi://root:calvin@bmc-2",
            "error invalid-value spec.bmc.address",
        ),
        ("ipmi://bmc-2.example", "bmc-2.example:6230", ""),
        (
            "00:00:02",
            "00:00:01",
            "error invalid-value spec.bootMACAddress",
        ),
        (
            "credentialsName: bmc",
            "credentialsName: bcm",
            "note secret-missing spec.bmc.credentialsName",
        ),
        (
            "/dev/nvme0n1",
            "/dev/disk/by-id/a",
            "error invalid-value spec.rootDeviceHints.deviceName",
        ),
        (
            HINTS,
            "  raid: {softwareRAIDVolumes: [{level: '1'}]}\n  rootDeviceHints:\n",
            "warning unsupported spec.raid",
        ),
        (
            HINTS,
            "  firmware: {sriovEnabled: true}\n  rootDeviceHints:\n",
            "error unsupported spec.firmware",
        ),
        (
            HINTS,
            "  disablePowerOff: true\n  rootDeviceHints:\n",
            "error invalid-value spec.online",
        ),
        (
            HINTS,
            &host("raid: {hardwareRAIDVolumes: []}"),
            "warning unsupported spec.raid.hardwareRAIDVolumes",
        ),
        (HINTS, &host("raid: {softwareRAIDVolumes: []}"), ""),
        (
            HINTS,
            &host("preprovisioningNetworkDataName: a"),
            "warning unsupported spec.preprovisioningNetworkDataName",
        ),
        (
            HINTS,
            &host("taints: [{key: a, effect: NoSchedule}]"),
            "warning ignored-field spec.taints",
        ),
        (
            HINTS,
            &host("networkInterfaces: [{name: eno1, hostNetworkAttachment: {name: a}}]"),
            "warning unsupported spec.networkInterfaces",
        ),
        (HINTS, &host("inspectionMode: fast"), ""),
        (
            "  name: rack-2\nspec:\n",
            "  name: rack-2\nspec:\n  inspectionMode: fast\n",
            "error invalid-value spec.inspectionMode",
        ),
        (
            POOL,
            &object(
                "metal3.io/v1beta1",
                "BareMetalHost",
                "{powerState: poweredOn, userDataName: a}",
            ),
            "",
        ),
        (
            POOL,
            &object(
                "metal3.io/v1beta1",
                "BareMetalHost",
                "{powerState: poweredOff, rootDeviceHints: {devicePath: /dev/disk/by-id/a}}",
            ),
            "error invalid-value spec.rootDeviceHints.devicePath",
        ),
        (
            POOL,
            &object(
                "infrastructure.cluster.x-k8s.io/v1beta2",
                "Metal3MachineTemplate",
                "{template: {spec: {customDeploy: {method: a}}}, failureDomainDataTemplates: [{failureDomain: a, dataTemplate: {name: my-cluster, namespace: far}}]}",
            ),
            "error invalid-value spec.failureDomainDataTemplates[0].dataTemplate.namespace",
        ),
        (HINTS, &host("hardwareProfile: unknown"), ""),
        (
            HINTS,
            &host("hardwareProfile: del"),
            "warning ignored-field spec.hardwareProfile",
        ),
        (
            HINTS,
            &host("image: {url: 'http://a/b', checksum: c, ociAuthSecretName: d}"),
            "warning ignored-field spec.image.ociAuthSecretName",
        ),
        (
            HINTS,
            &host("image: {url: 'http://a/b', format: live-iso}\n  userData: {name: c}"),
            "warning ignored-field spec.userData\nwarning ignored-field spec.rootDeviceHints",
        ),
        (
            IMAGE,
            "        diskFormat: live-iso\n",
            "warning ignored-field spec.template.spec.image.diskFormat",
        ),
        (
            POOL,
            &object(
                "ipam.metal3.io/v1alpha1",
                "IPClaim",
                "{pool: {name: my-cluster, namespace: far}}",
            ),
            "error unsupported spec.pool.namespace",
        ),
        (
            POOL,
            &v1beta1_object("Metal3Remediation", "{strategy: {type: Replace}}"),
            "error unsupported spec.strategy.type",
        ),
        (
            POOL,
            &v1beta1_object(
                "Metal3Data",
                "{claim: {name: a}, template: {name: a}, templateReference: a}",
            ),
            "warning ignored-field spec.templateReference",
        ),
        (
            "end: 192.168.122.109",
            "end: 192.168.122.9",
            "error invalid-value spec.pools[0].end",
        ),
        (
            "end: 192.168.122.109",
            "subnet: 192.168.12.0/24",
            "error invalid-value spec.pools[0].start",
        ),
        (
            "prefix: 24",
            "prefix: 24\n  preAllocations: {a: 192.168.122.5}",
            "error invalid-value spec.preAllocations.a",
        ),
        (
            "prefix: 24",
            "prefix: 24\n  preAllocations: {a: 192.168.122.105, b: 192.168.122.105}",
            "error invalid-value spec.preAllocations.b",
        ),
        (
            "namePrefix: my-cluster",
            "namePrefix: My_Cluster",
            "error invalid-value spec.namePrefix",
        ),
        ("  prefix: 24\n", "", "warning invalid-value spec.pools[0]"),
        (
            "end: 192.168.122.109",
            "gateway: router",
            "error invalid-value spec.pools[0].gateway",
        ),
        (
            "kind: IPPool\n",
            SECOND_POOL,
            "warning range-overlap spec.pools[0]",
        ),
        (
            "link: nodes",
            "link: eno1",
            "error invalid-value spec.networkData.networks.ipv4[0].link",
        ),
        (
            IMAGE,
            "",
            "error invalid-value spec.template.spec.image.url",
        ),
        (
            "dataTemplate:\n        name: my-cluster",
            "dataTemplate:\n        name: other",
            "warning reference-missing spec.template.spec.dataTemplate.name",
        ),
        (
            "  controlPlaneEndpoint:\n    host: \"${CLUSTER_APIENDPOINT_HOST}\"\n    port: 6443",
            "  cloudProviderEnabled: false",
            "error endpoint-invalid spec",
        ),
    ];
    for (old, new, expected) in cases {
        let manifest = apply_edits(&format!("{HOSTS}---\n{KUBEADM}"), &[(old, new)]);
        assert_eq!(
            TestDirectory::with_files(&[("a.yaml", manifest)])
                .list_findings("-f a.yaml")
                .join("\n"),
            expected,
            "{new}"
        );
    }
}

#[test]
fn rejects_root_volume_with_root_device_hints() {
    let raid =
        "  raid: {softwareRAIDVolumes: [{level: '1', rootVolume: true}]}\n  rootDeviceHints:\n";
    let manifest = apply_edits(HOSTS, &[("  rootDeviceHints:\n", raid)]);
    let findings = TestDirectory::with_files(&[("a.yaml", manifest)]).list_findings("-f a.yaml");
    let expected = "error invalid-value spec.raid.softwareRAIDVolumes[0].rootVolume";
    assert!(
        findings.iter().any(|finding| finding == expected),
        "{findings:?}"
    );
}
