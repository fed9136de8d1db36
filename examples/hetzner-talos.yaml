# The cluster my-cluster: talos on hetzner machines.
# `capyard check -f FILE` validates this file, and `capyard up -f FILE` applies it.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: my-cluster
  namespace: default
spec:
  # These must overlap neither each other nor the machines' network. They cannot change later.
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/16]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: HetznerCluster
    name: my-cluster
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TalosControlPlane
    name: my-cluster-control-plane
---
# A pool of workers. A change to its template replaces them one by one.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: my-cluster-workers
  namespace: default
spec:
  clusterName: my-cluster
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: my-cluster-workers
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: my-cluster-workers
    spec:
      clusterName: my-cluster
      # No newer than the control plane.
      version: v1.34.3
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: my-cluster-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HCloudMachineTemplate
        name: my-cluster-workers
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: TalosControlPlane
metadata:
  name: my-cluster-control-plane
  namespace: default
spec:
  # An odd number, because etcd runs on these machines. 3 replicas tolerate the failure of one.
  replicas: 1
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HCloudMachineTemplate
        name: my-cluster-control-plane
  controlPlaneConfig:
    # Talos installs Flannel, kube-proxy and CoreDNS. Change its config with strategicPatches, here and for the workers.
    controlplane:
      generateType: controlplane
      # The Talos version of the machine image.
      talosVersion: v1.12
---
# The config of each worker. The template is immutable; to change it, rename it.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: TalosConfigTemplate
metadata:
  name: my-cluster-workers
  namespace: default
spec:
  template:
    spec:
      generateType: worker
      talosVersion: v1.12
---
# A read and write API token of the Hetzner Cloud project. `up` substitutes it from the environment.
apiVersion: v1
kind: Secret
metadata:
  name: my-cluster-hetzner
  namespace: default
stringData:
  token: "${HCLOUD_TOKEN}"
---
# The load balancer's address becomes the cluster's endpoint.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerCluster
metadata:
  name: my-cluster
  namespace: default
spec:
  controlPlaneRegions: [nbg1]
  controlPlaneLoadBalancer:
    region: nbg1
  # Spreads the control-plane servers over different physical hosts.
  hcloudPlacementGroups:
    - name: control-plane
  hetznerSecretRef:
    name: my-cluster-hetzner
    key:
      hcloudToken: token
  # Without an SSH key, Hetzner emails a root password for each server.
  sshKeys:
    hcloud: []
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: my-cluster-control-plane
  namespace: default
spec:
  template:
    spec:
      # An x86 type. The cax types are Arm, and need an Arm snapshot.
      type: cx23
      # A snapshot of Talos with the label caph-image-name=talos-v1.12.
      imageName: talos-v1.12
      placementGroupName: control-plane
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: my-cluster-workers
  namespace: default
spec:
  template:
    spec:
      # An x86 type. The cax types are Arm, and need an Arm snapshot.
      type: cx23
      # A snapshot of Talos with the label caph-image-name=talos-v1.12.
      imageName: talos-v1.12
