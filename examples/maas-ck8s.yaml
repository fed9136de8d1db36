# The cluster my-cluster: ck8s on maas machines.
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
    kind: MaasCluster
    name: my-cluster
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: CK8sControlPlane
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
          kind: CK8sConfigTemplate
          name: my-cluster-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: MaasMachineTemplate
        name: my-cluster-workers
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CK8sControlPlane
metadata:
  name: my-cluster-control-plane
  namespace: default
spec:
  # Use an odd number, because the datastore runs on these machines. Three tolerate one failure.
  replicas: 1
  # The minor version selects the snap channel, which determines the patch version.
  version: v1.34.3
  machineTemplate:
    infrastructureTemplate:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: MaasMachineTemplate
      name: my-cluster-control-plane
  # The snap installs Cilium, DNS, local storage and a metrics server. Configure them with initConfig or bootstrapConfig.
  spec:
    controlPlane:
      nodeTaints: [node-role.kubernetes.io/control-plane:NoSchedule]
---
# The bootstrap config of each worker. To change it, rename the template.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CK8sConfigTemplate
metadata:
  name: my-cluster-workers
  namespace: default
spec:
  template:
    spec: {}
---
# The region's URL and an administrator's API key. `up` substitutes both from the environment.
apiVersion: v1
kind: Secret
metadata:
  name: capmaas-manager-bootstrap-credentials
  namespace: default
stringData:
  MAAS_ENDPOINT: "${MAAS_ENDPOINT}"
  MAAS_API_KEY: "${MAAS_API_KEY}"
---
# A DNS record in this domain becomes the cluster's endpoint.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasCluster
metadata:
  name: my-cluster
  namespace: default
spec:
  dnsDomain: maas
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachineTemplate
metadata:
  name: my-cluster-control-plane
  namespace: default
spec:
  template:
    spec:
      image: ubuntu/noble
      # MAAS allocates the smallest matching Ready machine and erases its disk. Restrict it with tags or resourcePool.
      minCPU: 2
      minMemory: 4096
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachineTemplate
metadata:
  name: my-cluster-workers
  namespace: default
spec:
  template:
    spec:
      image: ubuntu/noble
      # MAAS allocates the smallest matching Ready machine and erases its disk. Restrict it with tags or resourcePool.
      minCPU: 2
      minMemory: 4096
