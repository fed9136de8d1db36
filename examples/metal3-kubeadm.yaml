# kubeadm on Metal3, with static addresses from a pool. The hosts are in metal3-hosts.yaml.
# The image needs cloud-init, containerd, the kubelet and kubeadm. Install a CNI once the API server responds.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: my-cluster
spec:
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
    kind: KubeadmControlPlane
    name: my-cluster-control-plane
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3Cluster
metadata:
  name: my-cluster
spec:
  # Your load balancer, or a virtual IP that the control plane's config announces.
  controlPlaneEndpoint:
    host: "${CLUSTER_APIENDPOINT_HOST}"
    port: 6443
---
# A rollout needs one spare address.
apiVersion: ipam.metal3.io/v1alpha1
kind: IPPool
metadata:
  name: my-cluster
spec:
  clusterName: my-cluster
  namePrefix: my-cluster
  pools:
    - start: 192.168.122.100
      end: 192.168.122.109
  prefix: 24
  gateway: 192.168.122.1
  dnsServers: [192.168.122.1]
---
# The contents of each host's config drive.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3DataTemplate
metadata:
  name: my-cluster
spec:
  clusterName: my-cluster
  metaData:
    # These keys name a Node after its Machine. Without them, it is named after its host.
    objectNames:
      - {key: name, object: machine}
      - {key: local-hostname, object: machine}
      - {key: local_hostname, object: machine}
  networkData:
    links:
      ethernets:
        # The interface name must match the host's status.hardware.
        - {id: nodes, type: phy, macAddress: {fromHostInterface: enp1s0}}
    networks:
      ipv4:
        - id: nodes
          link: nodes
          ipAddressFromIPPool: my-cluster
          routes:
            - {network: 0.0.0.0, gateway: {fromIPPool: my-cluster}}
    services:
      dnsFromIPPool: my-cluster
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3MachineTemplate
metadata:
  name: my-cluster-control-plane
spec:
  template:
    spec:
      dataTemplate:
        name: my-cluster
      image:
        url: "${IMAGE_URL}"
        checksum: "${IMAGE_CHECKSUM}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3MachineTemplate
metadata:
  name: my-cluster-workers
spec:
  template:
    spec:
      dataTemplate:
        name: my-cluster
      image:
        url: "${IMAGE_URL}"
        checksum: "${IMAGE_CHECKSUM}"
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: my-cluster-control-plane
spec:
  replicas: 1
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: Metal3MachineTemplate
        name: my-cluster-control-plane
  kubeadmConfigSpec:
    initConfiguration:
      nodeRegistration:
        name: "{{ ds.meta_data.name }}"
    joinConfiguration:
      nodeRegistration:
        name: "{{ ds.meta_data.name }}"
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: my-cluster-workers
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
      version: v1.34.3
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: my-cluster-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: Metal3MachineTemplate
        name: my-cluster-workers
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: my-cluster-workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.name }}"
