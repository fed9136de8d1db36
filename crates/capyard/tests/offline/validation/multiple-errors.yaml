name: missing field and invalid limit
objects:
  - {kind: MachineDeployment, spec: {clusterName: null, remediation: {maxInFlight: -1}}}
expected:
  - refused missing-field spec.clusterName
  - refused invalid-value spec.remediation.maxInFlight
---
name: misspelled required field and even replicas
objects:
  - {kind: KubeadmControlPlane, spec: {version: null, verison: v1.34.3, replicas: 2}}
expected:
  - refused unknown-field spec.verison
  - refused even-replicas spec.replicas
---
name: required field of the wrong type and invalid address
objects:
  - {kind: BareMetalHost, spec: {online: "no", bmc: {address: "ipmi://10.1"}}}
expected:
  - refused wrong-type spec.online
  - refused invalid-value spec.bmc.address
---
name: list item of the wrong type and invalid flag
objects:
  - {kind: KubeadmConfig, spec: {files: [a], joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: --v, value: "2"}]}}}}
expected:
  - refused wrong-type spec.files[0]
  - error invalid-value spec.joinConfiguration.nodeRegistration.kubeletExtraArgs[0].name
---
name: missing version and two invalid Talos patches
objects:
  - {kind: TalosControlPlane, spec: {version: null, controlPlaneConfig: {controlplane: {strategicPatches: ["kubelet: {}", "machine: {install: {disk: /dev/sda}}", "machine: {instal: {}}"]}}}}
expected:
  - refused missing-field spec.version
  - error talos-config-invalid spec.controlPlaneConfig.controlplane.strategicPatches[0]
  - error talos-config-invalid spec.controlPlaneConfig.controlplane.strategicPatches[2]
---
name: invalid image URL and invalid checksum type
objects:
  - {kind: Metal3Machine, spec: {image: {url: images.example/a.raw, checksumType: sha1}}}
expected:
  - refused invalid-value spec.image.url
  - refused invalid-value spec.image.checksumType
