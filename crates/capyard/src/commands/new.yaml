# The cluster {{ .name }}: {{ .distributionName }} on {{ .providerName }} machines.
# `capyard check -f FILE` validates this file, and `capyard up -f FILE` applies it.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: {{ .quotedName }}
  namespace: {{ .namespace }}
spec:
  # These must overlap neither each other nor the machines' network. They cannot change later.
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/16]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: {{ .provider.cluster }}
    name: {{ .quotedName }}
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: {{ .distribution.controlPlane }}
    name: {{ .name }}-control-plane
---
# A pool of workers. A change to its template replaces them one by one.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: {{ .name }}-workers
  namespace: {{ .namespace }}
spec:
  clusterName: {{ .quotedName }}
  replicas: {{ .workers }}
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: {{ .name }}-workers
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: {{ .name }}-workers
    spec:
      clusterName: {{ .quotedName }}
      # No newer than the control plane.
      version: {{ .version }}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: {{ .distribution.configTemplate }}
          name: {{ .name }}-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: {{ .provider.machineTemplate }}
        name: {{ .name }}-workers
