# The cluster my-cluster: talos on metal3 machines.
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
    kind: Metal3Cluster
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
        kind: Metal3MachineTemplate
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
        kind: Metal3MachineTemplate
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
# Metal3 does not create an endpoint. Set your load balancer's address, or a virtual IP that the
# control plane's config announces.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3Cluster
metadata:
  name: my-cluster
  namespace: default
spec:
  controlPlaneEndpoint:
    host: "${CLUSTER_APIENDPOINT_HOST}"
    port: 6443
---
# Each machine claims a free BareMetalHost in this namespace and erases its disk. Set hostSelector
# to restrict the hosts.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3MachineTemplate
metadata:
  name: my-cluster-control-plane
  namespace: default
spec:
  template:
    spec:
      image:
        # Talos's image for OpenStack, which reads a config drive.
        url: "${IMAGE_URL}"
        checksum: "${IMAGE_CHECKSUM}"
---
# Each machine claims a free BareMetalHost in this namespace and erases its disk. Set hostSelector
# to restrict the hosts.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3MachineTemplate
metadata:
  name: my-cluster-workers
  namespace: default
spec:
  template:
    spec:
      image:
        # Talos's image for OpenStack, which reads a config drive.
        url: "${IMAGE_URL}"
        checksum: "${IMAGE_CHECKSUM}"
