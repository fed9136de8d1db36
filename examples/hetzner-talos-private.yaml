# Talos on Hetzner, with a control-plane machine in each of three locations. The machines communicate over a
# private network, so the single firewall rule in docs/providers/hetzner.md is sufficient.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: prod
  namespace: default
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/16]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: HetznerCluster
    name: prod
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TalosControlPlane
    name: prod-control-plane
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: prod-workers
  namespace: default
spec:
  clusterName: prod
  replicas: 2
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: prod-workers
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: prod-workers
    spec:
      clusterName: prod
      version: v1.34.3
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: prod-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HCloudMachineTemplate
        name: prod-workers
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: TalosControlPlane
metadata:
  name: prod-control-plane
  namespace: default
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HCloudMachineTemplate
        name: prod-control-plane
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      talosVersion: v1.12
      strategicPatches:
        - |
          machine:
            kubelet:
              nodeIP:
                validSubnets: [10.0.0.0/24]
          cluster:
            etcd:
              advertisedSubnets: [10.0.0.0/24]
            network:
              cni:
                name: flannel
                flannel:
                  extraArgs: [--iface-can-reach=10.0.0.1]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: TalosConfigTemplate
metadata:
  name: prod-workers
  namespace: default
spec:
  template:
    spec:
      generateType: worker
      talosVersion: v1.12
      strategicPatches:
        - |
          machine:
            kubelet:
              nodeIP:
                validSubnets: [10.0.0.0/24]
---
apiVersion: v1
kind: Secret
metadata:
  name: prod-hetzner
  namespace: default
stringData:
  token: "${HCLOUD_TOKEN}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerCluster
metadata:
  name: prod
  namespace: default
spec:
  controlPlaneRegions: [nbg1, hel1]
  hcloudNetwork:
    enabled: true
    cidrBlock: 10.0.0.0/16
    subnetCidrBlock: 10.0.0.0/24
  controlPlaneLoadBalancer:
    region: nbg1
  hetznerSecretRef:
    name: prod-hetzner
    key:
      hcloudToken: token
  sshKeys:
    hcloud: []
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: prod-control-plane
  namespace: default
spec:
  template:
    spec:
      type: cx23
      imageName: talos-v1.12
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: prod-workers
  namespace: default
spec:
  template:
    spec:
      type: cx23
      imageName: talos-v1.12
---
# A machine whose Node stops reporting for five minutes is rebooted, and replaced if it stays unhealthy.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: prod
  namespace: default
spec:
  clusterName: prod
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: prod
  checks:
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}
      - {type: Ready, status: "False", timeoutSeconds: 300}
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 2
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: HCloudRemediationTemplate
      name: prod
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudRemediationTemplate
metadata:
  name: prod
  namespace: default
spec:
  template:
    spec:
      strategy: {type: Reboot, retryLimit: 1, timeout: 5m}
