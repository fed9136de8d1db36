# Cases in the format of `cases.yaml`, for the status leaves that those cases do not set. The leaves
# in these patches are not tested for effects.
name: node info and deletion hooks
fixture: local
steps:
  - MachineDeployment demo spec.template.metadata.annotations: {pre-drain.delete.hook.machine.cluster.x-k8s.io/a: ""}
  - 20
  - workload Node demo-workers status.nodeInfo:
      {architecture: a, bootID: a, containerRuntimeVersion: a, kernelVersion: a, kubeProxyVersion: a, kubeletVersion: v1.33.4,
       machineID: a, operatingSystem: a, osImage: a, systemUUID: a, swap: {capacity: 1}, runningInUserNamespace: true}
    LocalMachine demo-workers status.failureDomain: a
  - 12
  - Machine demo-workers metadata.annotations: {pre-terminate.delete.hook.machine.cluster.x-k8s.io/a: ""}
  - Machine demo-workers: null
  - 12
  - MachineDeployment demo spec.template.metadata.annotations: null
    Machine demo-workers metadata.annotations: {pre-drain.delete.hook.machine.cluster.x-k8s.io/a: null}
  - 15
---
name: a Node deletion in progress
fixture: local
steps:
  - MachineDeployment demo spec.template.metadata.annotations:
      {machine.cluster.x-k8s.io/exclude-node-draining: "", machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach: ""}
  - 20
  - partition
  - Machine demo-workers: null
  - 40
---
name: an upgrade under a class
fixture: class
steps: [2, Cluster demo spec.topology.version: v1.34.3, 15]
---
name: a class with a full status
fixture: class
steps:
  - ClusterClass lab spec:
      controlPlane: {templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1}}
      variables: [{name: a, required: true, deprecatedV1Beta1Metadata: fill, schema: fill}]
  - 2
---
name: hosts with a full status
fixture: metal3
steps:
  - Metal3Cluster demo spec.failureDomains: fill
    HardwareData host-0 spec.hardware: fill
    IPClaim own spec.pool.name: empty
    IPPool empty spec.namePrefix: empty
    IPPool large spec: {namePrefix: large, pools: [{subnet: "fd00::/48"}]}
    IPAddressClaim own spec.poolRef: {name: empty, apiGroup: ipam.metal3.io, kind: IPPool}
  - 15
---
name: a resource set with a missing resource
fixture: local
steps:
  - ClusterResourceSet own spec:
      {clusterSelector: {matchLabels: {a: b}}, resources: [{kind: ConfigMap, name: own}]}
    Cluster demo metadata.labels.a: b
  - 15
---
name: maas with zones
fixture: maas
steps: [MaasCluster demo spec.failureDomains: fill, 3]
---
name: unhealthy threshold exceeded
fixture: local
steps:
  - MachineHealthCheck demo spec:
      checks: {unhealthyNodeConditions: [{type: Ready, status: "True", timeoutSeconds: 0}]}
      remediation: {triggerIf: {unhealthyLessThanOrEqualTo: 0}}
  - 20
---
name: metal3 without an endpoint, and hosts without their Secrets
fixture: metal3
steps:
  - Metal3Cluster demo spec.controlPlaneEndpoint: null
    Cluster demo spec.controlPlaneEndpoint: null
    BareMetalHost host-0 spec.bmc.credentialsName: absent
    BareMetalHost host-1 spec: {online: true, image: {url: "oci://a/b", ociAuthSecretName: own}}
  - 20
---
name: metal3 reboots twice
fixture: metal3
steps:
  - Metal3RemediationTemplate own spec.template.spec.strategy: {type: Reboot, retryLimit: 2, timeoutSeconds: 100}
    MachineHealthCheck demo spec:
      checks: {unhealthyNodeConditions: [{type: DiskPressure, status: "False", timeoutSeconds: 0}]}
      remediation: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: Metal3RemediationTemplate, name: own}}
    MachineDeployment demo: null
  - 160
---
name: hetzner with the proxy protocol, and a reboot without a token
fixture: hetzner
steps:
  - HetznerCluster demo spec.controlPlaneLoadBalancer.enableProxyProtocol: true
    HCloudMachineTemplate demo-control spec.template.spec.sshKeys: [{name: cluster, fingerprint: a}]
  - 60
  - HetznerCluster demo spec.hetznerSecretRef.name: absent
    HCloudRemediationTemplate own spec.template.spec.strategy: {retryLimit: 1, timeout: 5s}
    MachineHealthCheck demo spec:
      checks: {unhealthyNodeConditions: [{type: DiskPressure, status: "False", timeoutSeconds: 0}]}
      remediation: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: HCloudRemediationTemplate, name: own}}
  - 15
---
name: successful and failed deprovisioning
fixture: metal3
steps:
  - Cluster demo spec.paused: true
    BareMetalHost host-0 spec: &provisioned {online: true, image: {url: "http://a/b", checksum: a}}
    BareMetalHost host-1 spec: *provisioned
  - 40
  - BareMetalHost host-0 spec.image: null
    BareMetalHost host-1 spec.bmc.credentialsName: absent
  - BareMetalHost host-1: null
  - 30
---
name: a running machine pool
fixture: local
steps:
  - 8
  - CustomResourceDefinition acmemachinepools.example.org:
      {apiVersion: apiextensions.k8s.io/v1, metadata: {namespace: null, labels: {cluster.x-k8s.io/v1beta2: v1}}}
    AcmeMachinePool jobs: {apiVersion: example.org/v1, spec: {providerIDList: [jobs-0]}, status: {initialization: {provisioned: true}}}
    workload Node jobs-0:
      metadata: {namespace: null}
      spec: {providerID: jobs-0}
      status:
        nodeInfo:
          {architecture: a, bootID: a, containerRuntimeVersion: a, kernelVersion: a, kubeProxyVersion: a, kubeletVersion: v1.33.4,
           machineID: a, operatingSystem: a, osImage: a, systemUUID: a}
    MachinePool jobs spec:
      clusterName: demo
      template:
        spec:
          clusterName: demo
          bootstrap: {dataSecretName: own}
          infrastructureRef: {apiGroup: example.org, kind: AcmeMachinePool, name: jobs}
  - 12
