name: negative rollout and remediation limits
objects:
  - {kind: MachineDeployment, spec: {rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: -2, maxUnavailable: "-1%"}}}, remediation: {maxInFlight: "-50%"}}}
expected:
  - refused invalid-value spec.rollout.strategy.rollingUpdate.maxSurge
  - refused invalid-value spec.rollout.strategy.rollingUpdate.maxUnavailable
  - refused invalid-value spec.remediation.maxInFlight
---
name: zero and percentage limits are valid
objects:
  - {kind: MachineDeployment, spec: {replicas: 0, rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: "1%"}}}}}
expected: []
---
name: negative replicas
objects:
  - {kind: MachineSet, spec: {replicas: -1}}
expected:
  - error invalid-value spec.replicas
---
name: negative control-plane replicas have one finding
objects:
  - {kind: KubeadmControlPlane, spec: {replicas: -1}}
expected:
  - refused invalid-value spec.replicas
---
name: negative retry limit of kubeadm
objects:
  - {kind: KubeadmControlPlane, spec: {remediation: {maxRetry: -1}}}
expected:
  - error invalid-value spec.remediation.maxRetry
---
name: negative retry limit and duration of ck8s
objects:
  - {kind: CK8sControlPlane, spec: {remediationStrategy: {maxRetry: -1, retryPeriod: -5m}}}
expected:
  - error invalid-value spec.remediationStrategy.maxRetry
  - error invalid-value spec.remediationStrategy.retryPeriod
---
name: a drain order may be negative
objects:
  - {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDrainRule, spec: {drain: {behavior: Drain, order: -1}}}
expected: []
---
name: negative unhealthy limit
objects:
  - {kind: MachineHealthCheck, spec: {remediation: {triggerIf: {unhealthyLessThanOrEqualTo: "-40%"}}}}
expected:
  - refused invalid-value spec.remediation.triggerIf.unhealthyLessThanOrEqualTo
---
name: health expression with an invalid status
objects:
  - {kind: MachineHealthCheck, spec: {checks: {unhealthyExpressions: [{expression: "true", message: a}, {expression: "node.has_condition('Ready', 'No')", message: a}]}}}
expected:
  - refused invalid-value spec.checks.unhealthyExpressions[1].expression
---
name: health expression that is not boolean in v1beta1
objects:
  - {apiVersion: cluster.x-k8s.io/v1beta1, kind: MachineHealthCheck, spec: {unhealthyExpressions: [{expression: node, message: a}]}}
expected:
  - refused invalid-value spec.unhealthyExpressions[0].expression
---
name: health expression of a topology
objects:
  - {kind: Cluster, spec: {infrastructureRef: null, topology: {classRef: {name: test}, version: v1.34.3, workers: {machineDeployments: [{name: a, class: a, healthCheck: {checks: {unhealthyExpressions: [{expression: node, message: a}]}}}]}}}}
expected:
  - refused invalid-value spec.topology.workers.machineDeployments[0].healthCheck.checks.unhealthyExpressions[0].expression
---
name: inverted unhealthy range
objects:
  - {kind: MachineHealthCheck, spec: {remediation: {triggerIf: {unhealthyInRange: "[10-9]"}}}}
expected:
  - error invalid-value spec.remediation.triggerIf.unhealthyInRange
---
name: inverted autoscaler sizes
objects:
  - {kind: MachineSet, metadata: {annotations: {cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "10", cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "9"}}}
expected:
  - error invalid-value metadata.annotations[cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size]
---
name: negative autoscaler size
objects:
  - {kind: MachineDeployment, metadata: {annotations: {cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "-1", cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "9"}}}
expected:
  - error invalid-value metadata.annotations[cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size]
---
name: equal autoscaler sizes are valid
objects:
  - {kind: MachineDeployment, metadata: {annotations: {cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "3", cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "3"}}}
expected: []
---
name: limits of a topology whose class is absent
objects:
  - {kind: Cluster, spec: {infrastructureRef: null, topology: {classRef: {name: test}, version: v1.34.3, workers: {machineDeployments: [{name: a, class: a, metadata: {annotations: {cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "2", cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "1"}}, rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: -1}}}, healthCheck: {remediation: {maxInFlight: -1}}}]}}}}
expected:
  - refused invalid-value spec.topology.workers.machineDeployments[0].rollout.strategy.rollingUpdate.maxSurge
  - refused invalid-value spec.topology.workers.machineDeployments[0].healthCheck.remediation.maxInFlight
  - error invalid-value spec.topology.workers.machineDeployments[0].metadata.annotations[cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size]
---
name: inverted bounds of a class variable
objects:
  - {kind: ClusterClass, spec: {variables: [{name: a, required: false, schema: {openAPIV3Schema: {type: object, properties: {b: {type: integer, minimum: -1, maximum: -2}}}}}]}}
expected:
  - error invalid-value spec.variables[0].schema.openAPIV3Schema.properties.b.minimum
---
name: negative duration in v1beta1
objects:
  - {apiVersion: cluster.x-k8s.io/v1beta1, kind: MachineHealthCheck, spec: {nodeStartupTimeout: -10m}}
expected:
  - error invalid-value spec.nodeStartupTimeout
