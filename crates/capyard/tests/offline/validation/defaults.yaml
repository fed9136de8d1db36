# A valid object of each kind, which the cases patch.
Cluster:
  apiVersion: &core cluster.x-k8s.io/v1beta2
  spec:
    clusterNetwork: {pods: {cidrBlocks: [10.244.0.0/16]}, services: {cidrBlocks: [10.96.0.0/16]}}
    infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: Metal3Cluster, name: test}
ClusterClass:
  apiVersion: *core
  spec:
    infrastructure:
      templateRef: {apiVersion: &infrastructure infrastructure.cluster.x-k8s.io/v1beta2, kind: Metal3ClusterTemplate, name: test}
    controlPlane:
      templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: test}
MachineDeployment: &workers
  apiVersion: *core
  spec:
    clusterName: test
    selector: {matchLabels: {role: worker}}
    template:
      metadata: {labels: {role: worker}}
      spec:
        clusterName: test
        bootstrap: {dataSecretName: test}
        infrastructureRef: &machines {apiGroup: infrastructure.cluster.x-k8s.io, kind: Metal3MachineTemplate, name: test}
MachineSet: *workers
MachineHealthCheck:
  apiVersion: *core
  spec: {clusterName: test, selector: {matchLabels: {role: worker}}}
IPAddressClaim:
  apiVersion: ipam.cluster.x-k8s.io/v1beta2
  spec: {poolRef: {apiGroup: ipam.metal3.io, kind: IPPool, name: test}}
KubeadmControlPlane:
  apiVersion: controlplane.cluster.x-k8s.io/v1beta2
  spec: {version: v1.34.3, machineTemplate: {spec: {infrastructureRef: *machines}}}
KubeadmConfig: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2}
CK8sConfig: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2}
CK8sControlPlane:
  apiVersion: controlplane.cluster.x-k8s.io/v1beta2
  spec:
    version: v1.34.3
    machineTemplate: {infrastructureTemplate: {apiVersion: *infrastructure, kind: Metal3MachineTemplate, name: test}}
TalosConfig:
  apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
  spec: {generateType: worker, talosVersion: v1.12}
TalosControlPlane:
  apiVersion: controlplane.cluster.x-k8s.io/v1beta1
  spec:
    version: v1.34.3
    machineTemplate: {spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: Metal3MachineTemplate, name: test}}}
    controlPlaneConfig: {controlplane: {generateType: controlplane, talosVersion: v1.12}}
MaasCluster: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, spec: {dnsDomain: maas}}
Metal3Cluster: {apiVersion: *infrastructure, spec: {controlPlaneEndpoint: {host: api.example, port: 6443}}}
Metal3ClusterTemplate: {apiVersion: *infrastructure}
Metal3Machine: {apiVersion: *infrastructure, spec: {image: {url: "http://images.example/a.raw", checksum: abc}}}
Metal3DataTemplate: {apiVersion: *infrastructure, spec: {clusterName: test}}
Metal3DataClaim: {apiVersion: *infrastructure, spec: {template: {name: test}}}
Metal3Data: {apiVersion: *infrastructure, metadata: {name: test-1}, spec: {template: {name: test}, claim: {name: test}, index: 1}}
Metal3Remediation: {apiVersion: *infrastructure}
BareMetalHost:
  apiVersion: metal3.io/v1alpha1
  spec: {online: false, bmc: {address: "ipmi://bmc.example", credentialsName: test}}
IPPool:
  apiVersion: &ipam ipam.metal3.io/v1alpha1
  spec: {namePrefix: test, prefix: 24, pools: [{start: 192.0.2.10, end: 192.0.2.19}]}
IPClaim: {apiVersion: *ipam, spec: {pool: {name: test}}}
IPAddress: {apiVersion: *ipam}
