name: one selector matches the Machines of two deployments
objects:
  - {kind: MachineDeployment, metadata: {name: a}, spec: {selector: {matchLabels: {}}, template: {metadata: {labels: {}}}}}
  - {kind: MachineDeployment, metadata: {name: b}, spec: {selector: {matchLabels: {zone: b}}, template: {metadata: {labels: {zone: b}}}}}
expected:
  - warning selector-overlap spec.selector
---
name: disjoint deployment selectors
objects:
  - {kind: MachineDeployment, metadata: {name: a}, spec: {selector: {matchLabels: {zone: a}}, template: {metadata: {labels: {zone: a}}}}}
  - {kind: MachineDeployment, metadata: {name: b}, spec: {selector: {matchLabels: {zone: b}}, template: {metadata: {labels: {zone: b}}}}}
expected: []
---
name: equal selectors in two clusters
objects:
  - {kind: MachineDeployment}
  - {kind: MachineSet, spec: {clusterName: other, template: {spec: {clusterName: other}}}}
expected: []
---
name: two health checks match one deployment
objects:
  - {kind: MachineDeployment}
  - {kind: MachineHealthCheck}
  - {kind: MachineHealthCheck, metadata: {name: all}, spec: {selector: {matchLabels: {role: null, cluster.x-k8s.io/cluster-name: test}}}}
expected:
  - warning selector-overlap spec.selector
---
name: health checks of the workers and of the control plane
objects:
  - {kind: MachineDeployment}
  - {kind: MachineHealthCheck}
  - {kind: MachineHealthCheck, metadata: {name: control}, spec: {selector: {matchLabels: {role: null, cluster.x-k8s.io/control-plane: ""}}}}
expected: []
---
name: pool of a cluster reaches into its service CIDR
objects:
  - {kind: Cluster}
  - {kind: IPPool, spec: {clusterName: test, pools: [{start: 10.95.255.250, end: 10.96.0.5}]}}
  - {kind: Metal3DataTemplate, spec: {networkData: {links: {ethernets: [{id: a, type: phy}]}, networks: {ipv4: [{id: a, link: a, ipAddressFromIPPool: test}]}}}}
expected:
  - error range-overlap spec.pools[0]
---
name: shared pool of a data template is inside the pod CIDR
objects:
  - {kind: Cluster}
  - {kind: IPPool, spec: {pools: [{subnet: 10.244.7.0/24}]}}
  - {kind: Metal3DataTemplate, spec: {networkData: {links: {ethernets: [{id: a, type: phy}]}, networks: {ipv4: [{id: a, link: a, fromPoolRef: {name: test}}]}}}}
expected:
  - error range-overlap spec.networkData.networks.ipv4[0]
---
name: pool of another cluster
objects:
  - {kind: Cluster}
  - {kind: IPPool, spec: {clusterName: other, pools: [{subnet: 10.244.7.0/24}]}}
expected: []
---
name: MAAS subnet is inside the pod CIDR
objects:
  - {kind: Cluster, spec: {infrastructureRef: {kind: MaasCluster}}}
  - {kind: MaasCluster, metadata: {annotations: {capyard.io/endpoint-subnet: 10.244.0.0/24}}}
expected:
  - error range-overlap metadata.annotations[capyard.io/endpoint-subnet]
