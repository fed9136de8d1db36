name: malformed image repositories
objects:
  - {kind: KubeadmConfig, spec: {clusterConfiguration: {imageRepository: mirror.example/, dns: {imageRepository: "mirror.example/dns:v1"}, etcd: {local: {imageRepository: mirror.example/Etcd}}}}}
expected:
  - refused invalid-value spec.clusterConfiguration.imageRepository
  - refused invalid-value spec.clusterConfiguration.dns.imageRepository
  - refused invalid-value spec.clusterConfiguration.etcd.local.imageRepository
---
name: valid image repositories
objects:
  - {kind: KubeadmConfig, spec: {clusterConfiguration: {imageRepository: "Mirror-1.example:5000/a/b_c", dns: {imageRepository: "[fd00::1]:5000"}, etcd: {local: {imageRepository: library}}}}}
expected: []
---
name: image tag with a leading dash
objects:
  - {kind: KubeadmControlPlane, spec: {kubeadmConfigSpec: {clusterConfiguration: {etcd: {local: {imageTag: "-3.6"}}}}}}
expected:
  - refused invalid-value spec.kubeadmConfigSpec.clusterConfiguration.etcd.local.imageTag
---
name: malformed OCI disk image
objects:
  - {kind: Metal3Machine, spec: {image: {url: "oci://registry.example/Disk", checksum: null}}}
expected:
  - error invalid-value spec.image.url
---
name: checksum file on another host
objects:
  - {kind: Metal3Machine, spec: {image: {checksum: "http://sums.example/SHA256SUMS"}}}
expected:
  - warning invalid-value spec.image.checksum
---
name: checksum file on another port of the same host
objects:
  - {kind: Metal3Machine, spec: {image: {checksum: "https://images.example:8443/SHA256SUMS"}}}
expected: []
---
name: kubeadm flag names
objects:
  - {kind: KubeadmConfig, spec: {clusterConfiguration: {apiServer: {extraArgs: [{name: -v, value: "2"}, {name: profiling=false, value: ""}, {name: audit-log-path, value: "-"}]}}}}
expected:
  - error invalid-value spec.clusterConfiguration.apiServer.extraArgs[0].name
  - error invalid-value spec.clusterConfiguration.apiServer.extraArgs[1].name
---
name: ck8s flag names need their dashes
objects:
  - {kind: CK8sConfig, spec: {extraKubeletArgs: {max-pods: "50", --node-labels: a=b, -v: "2"}}}
expected:
  - error invalid-value spec.extraKubeletArgs.max-pods
---
name: Talos flag name and image
objects:
  - {kind: TalosConfig, spec: {strategicPatches: ["machine: {kubelet: {extraArgs: {--max-pods: '50'}}}", "machine: {install: {image: 'https://factory.example/installer'}}"]}}
expected:
  - error invalid-value spec.strategicPatches[0]
  - error invalid-value spec.strategicPatches[1]
---
name: BMC octet above 255
objects:
  - {kind: BareMetalHost, spec: {bmc: {address: "redfish://10.0.0.256/redfish/v1/Systems/1"}}}
expected:
  - refused invalid-value spec.bmc.address
---
name: BMC scheme without a colon
objects:
  - {kind: BareMetalHost, spec: {bmc: {address: "ipmi//10.0.0.1"}}}
expected:
  - refused invalid-value spec.bmc.address
---
name: BMC host with an empty label
objects:
  - {kind: BareMetalHost, spec: {bmc: {address: "ipmi://bmc..example"}}}
expected:
  - refused invalid-value spec.bmc.address
---
name: BMC port above 65535
objects:
  - {kind: BareMetalHost, spec: {bmc: {address: "ipmi://bmc.example:70000"}}}
expected:
  - refused invalid-value spec.bmc.address
---
name: unknown BMC scheme
objects:
  - {kind: BareMetalHost, spec: {bmc: {address: "idrac://bmc.example"}}}
expected:
  - refused bmc-scheme-unknown spec.bmc.address
---
name: link-local BMC address is valid
objects:
  - {kind: BareMetalHost, spec: {bmc: {address: "redfish://[fe80::1]/redfish/v1/Systems/System.Embedded.1"}}}
expected: []
