name: similar provider name in a version that is not served
objects:
  - {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha3, kind: MetalMachine}
expected:
  - note unserved-kind kind
---
name: similar provider name in a served version
objects:
  - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: UCloudMachineTemplate}
expected:
  - warning unserved-kind kind
---
name: similar bootstrap provider name
objects:
  - {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: MK8sConfig}
expected:
  - warning unserved-kind kind
---
name: typo after the provider name
objects:
  - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: Metal3Machnie}
expected:
  - error unknown-kind kind
---
name: typo in a distinctive provider name
objects:
  - {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubadmControlPlane}
expected:
  - error unknown-kind kind
---
name: wrong case
objects:
  - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: MAASCluster}
expected:
  - error unknown-kind kind
---
name: wrong group
objects:
  - {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane}
expected:
  - error unknown-kind kind
