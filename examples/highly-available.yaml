# Three control-plane nodes, one in each failure domain, and two workers.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ha
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/16]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LocalCluster
    name: ha
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: ha-control-plane
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalCluster
metadata:
  name: ha
spec:
  failureDomains: [a, b, c]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachineTemplate
metadata:
  name: ha
spec:
  template:
    spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: ha-control-plane
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LocalMachineTemplate
        name: ha
  kubeadmConfigSpec:
    # Local machines are preloaded with the images, so no registry is needed.
    initConfiguration:
      nodeRegistration:
        imagePullPolicy: Never
    joinConfiguration:
      nodeRegistration:
        imagePullPolicy: Never
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ha-workers
spec:
  clusterName: ha
  replicas: 2
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: ha-workers
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: ha-workers
    spec:
      clusterName: ha
      version: v1.34.3
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: ha-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LocalMachineTemplate
        name: ha
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ha-workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          imagePullPolicy: Never
