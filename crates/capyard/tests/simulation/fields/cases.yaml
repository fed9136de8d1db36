# Each case starts from the newly applied example of its `fixture`, with one control-plane machine
# and one worker. A step is one of:
# - a number of seconds to run (at least 2), after which the effects are collected;
# - `fail next boot`, `partition` (from the workload cluster) or `advance clock` (by 100 days);
# - merge patches, each under the key `[workload] Kind name [path]`. The name may be a prefix, and a
#   null patch deletes the object.
#
# Every leaf in a patch is tested. `fill` generates a value for every leaf below it, `keep` retains
# the example's value, and the key `...` applies to all unlisted keys. `output_fields` lists the
# fields in which a copied value counts as an effect. `Kind findings` is the output of `check`.
name: kubeadm's first machine
fixture: local
steps:
  - Cluster demo spec: {...: keep, paused: false, clusterNetwork: {...: keep, serviceDomain: fill}}
    Secret own data.key: text
    KubeadmControlPlane demo spec: {replicas: 1, version: keep, machineNaming: {template: "a-{{ .random }}"}}
    KubeadmControlPlane demo spec.machineTemplate: {metadata: fill, spec: {infrastructureRef: keep}}
    KubeadmControlPlane demo spec.kubeadmConfigSpec:
      ...: fill
      format: null
      ignition: null
      joinConfiguration: null
      clusterConfiguration: {...: fill, etcd: {local: fill}}
      diskSetup: {filesystems: fill, partitions: [{...: fill, diskLayout: null}, {device: fill, diskLayout: fill}]}
      users: [{...: fill, passwdFrom: null}, {name: a, passwdFrom: &secret {secret: {name: own, key: key}}}]
      files: [{...: fill, contentFrom: null}, {path: /a, contentFrom: *secret}, {path: /b, contentFormat: Raw, content: "{{ 1 }}"}]
  - 2
---
name: kubeadm's ignition format
fixture: local
steps:
  - KubeadmControlPlane demo spec.kubeadmConfigSpec:
      format: ignition
      ignition: {containerLinuxConfig: {additionalConfig: "storage: {directories: [{path: /a}]}", strict: false}}
  - 2
---
name: kubeadm's external etcd
fixture: local
steps:
  - Secret demo-etcd data: {tls.crt: a}
    Secret demo-apiserver-etcd-client data: {tls.crt: a, tls.key: a}
    KubeadmControlPlane demo spec.kubeadmConfigSpec.clusterConfiguration.etcd: {local: null, external: fill}
    Cluster demo spec: {controlPlaneEndpoint: {host: fill, port: 443}, clusterNetwork: {apiServerPort: 6443}}
  - 2
---
name: kubeadm's joining machines
fixture: local
steps:
  - KubeadmControlPlane demo spec:
      replicas: 3
      kubeadmConfigSpec: {joinConfiguration: {...: fill, discovery: {bootstrapToken: fill, tlsBootstrapToken: fill}}}
    KubeadmConfigTemplate demo spec.template:
      metadata: fill
      spec: {joinConfiguration: {discovery: {file: {...: fill, kubeConfig: {user: fill, cluster: {...: fill, insecureSkipTLSVerify: false}}}}}}
  - 15
---
name: machines
fixture: local
steps:
  - Cluster demo spec.availabilityGates: &gates [{conditionType: Paused, polarity: Negative}]
    KubeadmControlPlane demo spec.machineTemplate.spec: {readinessGates: *gates, taints: &taints [{...: fill, propagation: Always}]}
    MachineDeployment demo spec:
      ...: keep
      paused: false
      rollout: null
      machineNaming: {template: "a-{{ .random }}"}
      selector: {matchLabels: {a: b}, matchExpressions: &is-b [{key: a, operator: In, values: [b]}]}
      template:
        metadata: {annotations: fill, labels: {a: b, zq: fill}}
        spec: {...: keep, minReadySeconds: 3, readinessGates: *gates, taints: *taints}
  - 25
  - workload Node a- spec: &untainted {taints: null}
    workload Node demo-control spec: *untainted
  - 3
---
name: machines created manually
fixture: local
steps:
  - Secret own data.value: a
    MachineDeployment demo spec.template.spec.bootstrap: {configRef: null, dataSecretName: own}
  - 15
---
name: rollouts
fixture: local
steps:
  - MachineDeployment demo spec: {replicas: 2, deletion: {order: Newest}}
    KubeadmControlPlane demo spec.replicas: 3
  - 45
  - MachineDeployment demo spec.rollout:
      {after: &soon "2030-01-01T00:00:50Z", strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}
    KubeadmControlPlane demo spec.rollout: {after: *soon, strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}}
  - 20
---
name: expiry
fixture: local
steps: [KubeadmControlPlane demo spec.rollout.before.certificatesExpiryDays: 300, 15, advance clock, 20]
---
name: health
fixture: local
steps:
  - MachineHealthCheck demo spec:
      clusterName: keep
      selector: {matchLabels: keep, matchExpressions: [{key: cluster.x-k8s.io/cluster-name, operator: In, values: [demo]}]}
      checks: {unhealthyNodeConditions: [{type: DiskPressure, status: "False", timeoutSeconds: 5}]}
      remediation: {triggerIf: {unhealthyLessThanOrEqualTo: 2}}
  - 25
---
name: health expressions
fixture: local
output_fields: [Machine status.conditions]
steps:
  - MachineHealthCheck demo spec:
      checks: {unhealthyExpressions: [{expression: "node.has_condition('Ready', 'True')", message: fill}]}
      remediation: {triggerIf: {unhealthyLessThanOrEqualTo: 0}}
  - 25
---
name: remediation of workers
fixture: local
steps:
  - MachineDeployment demo spec: {replicas: 2, remediation: {maxInFlight: 1}}
    MachineHealthCheck demo spec:
      checks: {unhealthyMachineConditions: [{type: UpToDate, status: "True", timeoutSeconds: 15}]}
      remediation: {triggerIf: {unhealthyInRange: "[0-3]", unhealthyLessThanOrEqualTo: 0}}
  - 30
---
name: remediation in flight
fixture: local
steps:
  - MachineDeployment demo spec: {replicas: 2, remediation: {maxInFlight: 1}}
  - 20
  - MachineHealthCheck demo spec.checks.unhealthyNodeConditions: [{type: Ready, status: "True", timeoutSeconds: 0}]
  - 3
---
name: remediation of kubeadm's first machine
fixture: local
steps:
  - MachineHealthCheck demo spec.checks.nodeStartupTimeoutSeconds: 30
    KubeadmControlPlane demo spec.remediation: {maxRetry: 1, retryPeriodSeconds: 50, minHealthyPeriodSeconds: 3600}
  - fail next boot
  - 10
  - fail next boot
  - 40
  - fail next boot
  - 120
---
name: drains
fixture: local
steps:
  - MachineDeployment demo spec.template.spec.deletion: &timeouts
      {nodeDrainTimeoutSeconds: 3, nodeVolumeDetachTimeoutSeconds: 3}
    MachineDeployment demo spec.template.metadata.labels.a: b
    Cluster demo metadata.labels.a: b
    MachineDrainRule own spec:
      drain: {behavior: WaitCompleted}
      machines: [{selector: &selector {matchLabels: {a: b}, matchExpressions: [{key: a, operator: In, values: [b]}]}, clusterSelector: *selector}]
      pods: [{selector: *selector, namespaceSelector: *selector}]
  - 20
  - workload Namespace default metadata: {namespace: null, labels: {a: b}}
    workload Pod demo-workers metadata.labels.a: b
    workload Node demo-workers status.volumesAttached: [{name: a}]
    Machine demo-workers: null
  - 12
---
name: a Node that cannot be deleted
fixture: local
steps:
  - MachineDeployment demo spec.template:
      metadata: {annotations: {machine.cluster.x-k8s.io/exclude-node-draining: "", machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach: ""}}
      spec: {deletion: {nodeDeletionTimeoutSeconds: 1}}
  - 15
  - partition
  - Machine demo-workers: null
  - 90
---
name: a machine that has only its Node
fixture: local
output_fields: [Machine spec.deletion]
steps:
  - KubeadmControlPlane demo spec.machineTemplate.spec.deletion: fill
    MachineDrainRule own spec.drain: {behavior: Drain, order: 1}
    LocalMachine own apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    Machine own spec:
      clusterName: demo
      providerID: own
      bootstrap: {}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LocalMachine, name: own}
  - 8
  - workload Node own: {metadata: {namespace: null}, spec: {providerID: own}}
    workload Pod first: {metadata: {labels: {cluster.x-k8s.io/drain: wait-completed}}, spec: {nodeName: own}}
    workload Pod second spec.nodeName: own
    Machine own: null
  - 2
---
name: machine pools
fixture: local
output_fields: [Machine spec.deletion]
steps:
  - 8
  - CustomResourceDefinition acmemachinepools.example.org: &crd
      {apiVersion: apiextensions.k8s.io/v1, metadata: {namespace: null, labels: {cluster.x-k8s.io/v1beta2: v1}}}
    CustomResourceDefinition acmemachines.example.org: *crd
    AcmeMachinePool jobs: {apiVersion: example.org/v1, status: {infrastructureMachineKind: AcmeMachine}}
    AcmeMachine jobs-0: {apiVersion: example.org/v1, metadata: {labels: {cluster.x-k8s.io/cluster-name: demo, cluster.x-k8s.io/pool-name: jobs}}}
    KubeadmConfig jobs spec: {}
    workload Node jobs-0:
      metadata: {namespace: null}
      spec: {providerID: jobs-0}
      status: {conditions: [{type: Ready, status: "True", lastTransitionTime: "2030-01-01T00:00:08Z"}]}
    MachinePool jobs spec:
      clusterName: demo
      replicas: 1
      providerIDList: [jobs-0]
      template:
        metadata: fill
        spec:
          clusterName: demo
          version: v1.33.4
          minReadySeconds: 2
          deletion: fill
          bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: jobs}}
          infrastructureRef: {apiGroup: example.org, kind: AcmeMachinePool, name: jobs}
  - 4
  - MachinePool jobs spec.template.spec.bootstrap: {configRef: null, dataSecretName: own}
  - 2
---
# The manifest is empty, because simulated clusters have no discovery API. The binding's
# lastAppliedTime shows when it was applied.
name: resource sets
fixture: local
output_fields: ["ClusterResourceSetBinding spec.bindings[0].resources[0].lastAppliedTime"]
steps:
  - Cluster demo metadata.labels.a: b
    ConfigMap own data.key: "# 1"
    ClusterResourceSet own spec:
      clusterSelector: {matchLabels: {a: b}, matchExpressions: [{key: a, operator: In, values: [b]}]}
      resources: [{kind: ConfigMap, name: own}]
      strategy: Reconcile
  - 8
  - ClusterResourceSetBinding demo spec.bindings:
      [{clusterResourceSetName: keep, resources: [{kind: keep, name: keep, applied: keep, hash: keep}]}]
  - 2
  - ConfigMap own data.key: "# 2"
  - 2
---
name: class
fixture: class
output_fields: [MachineDeployment spec, MachinePool spec, KubeadmControlPlane spec, MachineHealthCheck spec, KubeadmConfigTemplate spec, KubeadmConfig spec]
steps:
  - ClusterClass lab spec:
      infrastructure: {templateRef: keep, naming: &naming {template: "a-{{ .random }}"}}
      controlPlane: {...: fill, templateRef: keep, template: null, machineInfrastructure: keep, naming: *naming}
      workers:
        machineDeployments: [{...: fill, class: keep, bootstrap: keep, infrastructure: keep, naming: *naming}]
  - 2
---
name: class with inline templates
fixture: class
steps:
  - ClusterClass lab spec:
      infrastructure: {templateRef: null, template: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LocalClusterTemplate}}
      controlPlane:
        templateRef: null
        template: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate}
        machineInfrastructure: {templateRef: null, template: &machine {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LocalMachineTemplate}}
      workers:
        machineDeployments:
          - class: general
            bootstrap: {template: &bootstrap {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate}}
            infrastructure: {template: *machine}
        machinePools: [{class: pool, bootstrap: {template: *bootstrap}, infrastructure: {template: *machine}}]
  - 2
---
name: class with gates
fixture: class
steps:
  - ClusterClass lab spec.availabilityGates: [{conditionType: Paused, polarity: Negative}]
  - 20
---
name: class with pools
fixture: class
output_fields: [MachineDeployment spec, MachinePool spec, KubeadmControlPlane spec, MachineHealthCheck spec, KubeadmConfigTemplate spec, KubeadmConfig spec]
steps:
  - KubeadmConfigTemplate pool spec.template.spec: {}
    ClusterClass lab spec.workers.machinePools:
      - ...: fill
        class: pool
        naming: {template: "a-{{ .random }}"}
        bootstrap: {templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: pool}}
        infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LocalMachineTemplate, name: lab}}
    ClusterClass lab spec.patches:
      - name: own
        enabledIf: "true"
        definitions:
          - selector: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, matchResources: {machinePoolClass: {names: [pool]}}}
            jsonPatches: [{op: add, path: /spec/template/spec/verbosity, valueFrom: {variable: maxPods}}]
          - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LocalClusterTemplate, matchResources: {infrastructureCluster: true}}
            jsonPatches: [{op: add, path: /spec/template/spec/controlPlaneEndpoint, value: {host: a, port: 1}}]
    Cluster demo spec.topology.workers.machinePools:
      - {name: a, class: pool}
      - {...: fill, class: pool, version: v1.33.1, variables: {overrides: [{name: maxPods, value: 20}]}}
  - 2
---
name: topology
fixture: class
output_fields: [MachineDeployment spec, MachinePool spec, KubeadmControlPlane spec, MachineHealthCheck spec, KubeadmConfigTemplate spec, KubeadmConfig spec]
steps:
  - ClusterClass lab spec.patches: keep
    Cluster demo spec.topology:
      ...: keep
      classRef: {name: lab, namespace: default}
      controlPlane: {...: fill, replicas: 1, variables: {overrides: [{name: auditDays, value: 1}]}}
      workers: {machineDeployments: [{...: fill, class: keep, version: v1.33.1, replicas: 1, variables: {overrides: [{name: maxPods, value: 20}]}}]}
  - 2
---
name: variables
fixture: class
output_fields: [Cluster findings]
steps:
  - ClusterClass lab spec:
      patches: null
      kubernetesVersions: [v1.33.4]
      variables:
        - {name: absent, required: true, schema: {openAPIV3Schema: {type: string}}}
        - {name: default, required: true, schema: {openAPIV3Schema: {type: string, default: a}}}
        - {name: few, required: false, schema: {openAPIV3Schema: {type: object, required: [c], minProperties: 3, properties: {a: {type: string}}}}}
        - {name: many, required: false, schema: {openAPIV3Schema: {type: object, maxProperties: 1, additionalProperties: {type: string}}}}
        - {name: open, required: false, schema: {openAPIV3Schema: {x-kubernetes-preserve-unknown-fields: true, type: object, properties: {a: {type: integer}}}}}
        - {name: either, required: false, schema: {openAPIV3Schema: {x-kubernetes-int-or-string: true}}}
        - {name: short, required: false, schema: {openAPIV3Schema: {type: string, minLength: 3}}}
        - {name: long, required: false, schema: {openAPIV3Schema: {type: string, maxLength: 1}}}
        - {name: pattern, required: false, schema: {openAPIV3Schema: {type: string, pattern: "^ab$"}}}
        - {name: format, required: false, schema: {openAPIV3Schema: {type: string, format: ipv4}}}
        - {name: enum, required: false, schema: {openAPIV3Schema: {type: string, enum: [ab]}}}
        - {name: low, required: false, schema: {openAPIV3Schema: {type: integer, minimum: 1, exclusiveMinimum: true}}}
        - {name: high, required: false, schema: {openAPIV3Schema: {type: integer, maximum: 1, exclusiveMaximum: true}}}
        - {name: scant, required: false, schema: {openAPIV3Schema: {type: array, items: {type: string}, minItems: 3}}}
        - {name: twice, required: false, schema: {openAPIV3Schema: {type: array, items: {type: integer}, maxItems: 1, uniqueItems: true}}}
        - {name: all, required: false, schema: {openAPIV3Schema: {type: integer, allOf: [{minimum: 2}]}}}
        - {name: any, required: false, schema: {openAPIV3Schema: {type: integer, anyOf: [{minimum: 2}]}}}
        - {name: one, required: false, schema: {openAPIV3Schema: {type: integer, oneOf: [{minimum: 2}]}}}
        - {name: not, required: false, schema: {openAPIV3Schema: {type: integer, not: {maximum: 2}}}}
        - name: rules
          required: false
          schema:
            openAPIV3Schema:
              type: object
              additionalProperties: {type: integer}
              x-kubernetes-validations:
                - {rule: self.a > 1, message: fill, reason: FieldValueForbidden, fieldPath: .a}
                - {rule: self.b > 1, messageExpression: "'a'"}
    Cluster demo spec.topology.variables:
      - {name: few, value: &map {a: 1, b: 1}}
      - {name: many, value: *map}
      - {name: open, value: *map}
      - {name: rules, value: *map}
      - {name: either, value: true}
      - {name: short, value: ab}
      - {name: long, value: ab}
      - {name: pattern, value: ab}
      - {name: format, value: ab}
      - {name: enum, value: ab}
      - {name: scant, value: [1]}
      - {name: twice, value: [1, 1]}
      - {name: low, value: 1}
      - {name: high, value: 1}
      - {name: all, value: 1}
      - {name: any, value: 1}
      - {name: one, value: 1}
      - {name: not, value: 1}
  - 2
---
name: hetzner
fixture: hetzner
steps:
  - Secret demo-hetzner data: {user: a, password: b}
    HetznerCluster demo spec:
      ...: keep
      controlPlaneEndpoint: {host: keep, port: 6443}
      hcloudNetwork: keep
      skipCreatingHetznerSecretInWorkloadCluster: false
      hetznerSecretRef: {name: keep, key: {hcloudToken: token, hetznerRobotUser: user, hetznerRobotPassword: password}}
      sshKeys: {hcloud: [{name: cluster}]}
      controlPlaneLoadBalancer: {...: keep, enableProxyProtocol: false, extraServices: fill, healthCheck: {...: fill, protocol: https, intervalSeconds: 15, timeoutSeconds: 5}}
    HCloudMachineTemplate demo-control spec.template.spec: {...: keep, publicNetwork: fill}
    HCloudMachineTemplate demo-workers spec.template.spec.sshKeys: [{name: cluster}]
    MachineDeployment demo spec.template.spec.failureDomain: nbg1
    TalosControlPlane demo spec: {...: keep, controlPlaneConfig: {controlplane: {hostname: {source: MachineName}}}}
    TalosConfigTemplate demo spec.template.spec:
      {generateType: worker, talosVersion: v1.11, strategicPatches: ["debug: true"], configPatches: [{op: add, path: /machine/env, value: {A: b}}]}
  - 60
---
name: talos machines
fixture: hetzner
output_fields: [Machine spec.deletion]
steps:
  - TalosControlPlane demo spec:
      minReadySeconds: 3
      machineNamingStrategy: {template: "a-{{ .random }}"}
      machineTemplate:
        metadata: fill
        spec:
          infrastructureRef: keep
          deletion: fill
          readinessGates: [{conditionType: Paused, polarity: Negative}]
          taints: [{...: fill, propagation: Always}]
  - 60
  - workload Node a- spec: {taints: null}
  - 3
---
name: hetzner with existing resources
fixture: hetzner
steps:
  - HetznerCluster demo spec.controlPlaneLoadBalancer.name: fill
  - 2
---
name: hetzner with a deleted server
fixture: hetzner
steps: [HCloudMachineTemplate demo-control spec.template.spec.providerID: "hcloud://1", 15]
---
name: hetzner rollouts
fixture: hetzner
steps:
  - Secret demo-hetzner data.key: cluster
    HetznerCluster demo spec.hetznerSecretRef.key.sshKey: key
    TalosControlPlane demo spec.replicas: 3
    MachineDeployment demo: null
  - 120
  - TalosControlPlane demo spec:
      rolloutStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}
      controlPlaneConfig: {controlplane: {strategicPatches: ["debug: true"]}}
  - 3
  - TalosControlPlane demo spec.rolloutStrategy.type: OnDelete
  - 40
---
name: hetzner reboots
fixture: hetzner
steps:
  - 60
  - HCloudRemediationTemplate own spec.template.spec.strategy: {retryLimit: 1, timeout: 5s, cooldown: 1s}
    HCloudMachine demo-workers status.lastRemediatedAt: "2030-01-01T00:00:00Z"
    workload Node demo-workers status.conditions: [{type: Ready, status: "True"}, {type: DiskPressure, status: "True"}]
    MachineHealthCheck demo spec:
      checks: {unhealthyNodeConditions: [{type: DiskPressure, status: "True", timeoutSeconds: 0}]}
      remediation: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: HCloudRemediationTemplate, name: own}}
  - 10
---
name: maas
fixture: maas
steps:
  - Secret own data: {key: "https://a", config: "disable-rbac: true"}
    MaasCluster demo spec: keep
    MaasMachineTemplate demo-control spec.template.spec: {...: keep, deployInMemory: true}
    MaasMachineTemplate demo-workers spec.template.spec: {failureDomain: fill, minDiskSize: fill, resourcePool: fill, systemID: fill, tags: fill}
    CK8sControlPlane demo spec: {replicas: 1, version: keep, machineTemplate: {metadata: fill, infrastructureTemplate: keep}}
    CK8sControlPlane demo spec.spec:
      ...: fill
      version: null
      channel: null
      revision: null
      localPath: null
      airGapped: false
      bootstrapConfig: null
      controlPlane: {...: fill, datastoreType: etcd, microclusterAddress: 10.0.0.0/8, etcdPort: 1, etcdPeerPort: 2, microclusterPort: 2380}
      files: [{...: fill, contentFrom: null}, {path: /a, contentFrom: {secret: {name: own, key: key}}}]
  - 40
---
name: maas with dqlite
fixture: maas
steps:
  - CK8sControlPlane demo spec.spec.controlPlane: {datastoreType: k8s-dqlite, k8sDqlitePort: 9000, ExtraK8sDqliteArgs: fill}
    CK8sConfigTemplate demo spec.template.spec.ExtraK8sAPIServerProxyArgs: fill
  - 10
---
name: maas with external etcd
fixture: maas
steps:
  - Secret own data.key: "https://a"
    Secret demo-etcd data: {tls.crt: a}
    Secret demo-apiserver-etcd-client data: {tls.crt: a, tls.key: a}
    CK8sControlPlane demo spec.spec.controlPlane: {datastoreType: external, datastoreServersSecretRef: {name: own, key: key}}
  - 3
---
name: maas with a generated endpoint
fixture: maas
steps:
  - MaasCluster demo spec: {dnsDomain: fill, controlPlaneEndpoint: null}
  - 2
---
name: maas with a channel
fixture: maas
output_fields: [Machine spec.deletion]
steps:
  - CK8sControlPlane demo spec:
      spec: {channel: fill, bootstrapConfig: {content: "disable-rbac: true"}}
      machineTemplate: {nodeDrainTimeout: 1s, nodeVolumeDetachTimeout: 1s, nodeDeletionTimeout: 1s}
  - 3
---
name: maas with a revision
fixture: maas
steps:
  - Secret own data.key: "disable-rbac: true"
    CK8sControlPlane demo spec.spec: {revision: fill, bootstrapConfig: {contentFrom: {secret: {name: own, key: key}}}}
  - 3
---
name: maas with a local snap
fixture: maas
steps:
  - CK8sControlPlane demo spec.spec.localPath: fill
    MaasMachineTemplate demo-control spec.template.spec.providerID: fill
  - 3
---
name: maas rollouts
fixture: maas
steps:
  - CK8sControlPlane demo spec.replicas: 3
    MachineDeployment demo: null
  - 150
  - CK8sControlPlane demo spec: {rolloutAfter: "2030-01-01T00:02:30Z", rolloutStrategy: {rollingUpdate: {maxSurge: 1}}}
  - 5
---
name: maas remediation
fixture: maas
steps:
  - MachineHealthCheck demo spec.checks.nodeStartupTimeoutSeconds: 30
    CK8sControlPlane demo spec.remediationStrategy: {maxRetry: 1, retryPeriod: 50s}
    MachineDeployment demo: null
  - fail next boot
  - 10
  - fail next boot
  - 40
  - fail next boot
  - 120
---
# A machine that never had a Node was healthy for 0 s, so only that period resets the retry count.
name: maas remediation without a minimum healthy period
fixture: maas
steps:
  - MachineHealthCheck demo spec.checks.nodeStartupTimeoutSeconds: 30
    CK8sControlPlane demo spec.remediationStrategy: {maxRetry: 0, minHealthyPeriod: 0s}
    MachineDeployment demo: null
  - fail next boot
  - 10
  - fail next boot
  - 90
---
name: metal3
fixture: metal3
output_fields: [IPPool metadata.ownerReferences, Metal3DataTemplate metadata.ownerReferences, BareMetalHost metadata.labels]
steps:
  - Metal3Cluster demo spec: {...: keep, cloudProviderEnabled: false}
    IPPool demo spec: {...: keep, allocationStrategy: sequential}
    Metal3DataTemplate demo spec.clusterName: keep
    Metal3MachineTemplate demo-control spec.template.spec:
      {...: keep, automatedCleaningMode: disabled, image: {...: keep, checksumType: sha256, diskFormat: raw}}
    Metal3MachineTemplate demo-workers spec.nodeReuse: true
    BareMetalHost host-0 spec: keep
  - 40
  - BareMetalHost host-0 spec.consumerRef: {kind: keep, name: keep, namespace: keep}
    Machine demo-workers: null
  - 3
---
name: metal3 hosts created manually
fixture: metal3
steps:
  - Cluster demo spec.paused: true
    Secret own data.value: "a: b"
    BareMetalHost host-0 spec:
      online: true
      architecture: aarch64
      bootMode: UEFISecureBoot
      bmc: {disableCertificateVerification: true}
      disablePowerOff: true
      inspectionMode: disabled
      customDeploy: fill
      image: {url: fill, checksum: fill, checksumType: sha256, format: raw}
      rootDeviceHints: fill
      userData: &own {name: own, namespace: default}
      metaData: *own
      networkData: *own
    BareMetalHost host-1 spec.externallyProvisioned: true
  - 15
---
name: metal3 host selection
fixture: metal3
output_fields: [Machine spec.failureDomain]
steps:
  - Metal3Cluster demo spec.failureDomains: [{name: a, controlPlane: true}]
    BareMetalHost host-0 metadata.labels: {a: b}
    BareMetalHost host-1 metadata.labels: {a: b}
    Secret own data.value: "a: b"
    Metal3MachineTemplate demo-control spec.template.spec:
      hostSelector: {matchLabels: {a: b}, matchExpressions: [{key: a, operator: in, values: [b]}]}
      customDeploy: fill
      userData: &own {name: own, namespace: default}
      metaData: *own
      networkData: *own
  - 20
---
# Both hosts are available before selection, and the alternative failure domain is the second host's.
name: metal3 failure domain preference
fixture: metal3
steps:
  - Cluster demo spec.paused: true
    BareMetalHost host-0 metadata.labels: {infrastructure.cluster.x-k8s.io/failure-domain: b}
    BareMetalHost host-1 metadata.labels: {infrastructure.cluster.x-k8s.io/failure-domain: b0}
    Metal3MachineTemplate demo-control spec.template.spec.failureDomain: b
  - 20
  - Cluster demo spec.paused: false
  - 10
---
name: metal3 data template for a failure domain
fixture: metal3
output_fields: [Metal3MachineTemplate findings]
steps:
  - BareMetalHost host-1: null
    BareMetalHost host-0 metadata.labels: {infrastructure.cluster.x-k8s.io/failure-domain: b}
    Metal3MachineTemplate demo-control spec:
      template: {spec: {failureDomain: b, dataTemplate: null}}
      failureDomainDataTemplates: [{failureDomain: b, dataTemplate: {name: demo, namespace: default}}]
  - 20
---
name: metal3 with a deleted host
fixture: metal3
output_fields: [Metal3MachineTemplate findings]
steps:
  - Metal3MachineTemplate demo-control spec.template.spec: {providerID: fill, dataTemplate: {name: demo, namespace: default}}
  - 3
---
name: metal3 with existing HardwareData
fixture: metal3
steps:
  - BareMetalHost host-1: null
    BareMetalHost host-0 spec:
      bootMACAddress: null
      rootDeviceHints: {...: &disk {hctl: a, model: a, serialNumber: a, vendor: a, wwn: a, wwnVendorExtension: a, wwnWithExtension: a, rotational: true}, deviceName: /dev/a, minSizeGigabytes: 1}
    HardwareData host-0 spec.hardware:
      nics: [{name: enp1s0, mac: "52:54:00:00:00:00", pxe: true}]
      storage: [{...: *disk, name: /dev/a, sizeBytes: 1073741824}]
  - 10
---
name: metal3 with the ramdisk's address
fixture: metal3
output_fields: [Metal3Machine status.addresses]
steps:
  - BareMetalHost host-1: null
    Metal3DataTemplate demo spec: {networkData: null}
    HardwareData host-0 spec.hardware: {hostname: fill, nics: [{ip: 10.0.0.1}], storage: [{alternateNames: [/dev/sda]}]}
  - 15
---
name: metal3 metadata
fixture: metal3
steps:
  - BareMetalHost host-1: null
    BareMetalHost host-0 metadata: {labels: {a: b}, annotations: {a: b}}
    Metal3Data other spec: {template: {name: demo}, index: 0}
    IPPool demo spec:
      pools: [{subnet: 10.0.0.0/24, prefix: 16, gateway: 10.0.0.1, dnsServers: fill}]
      preAllocations: {host-0-demo: 10.0.0.7}
    Metal3DataTemplate demo spec:
      networkData: null
      metaData:
        ...: fill
        fromHostInterfaces: [{key: fill, interface: enp1s0}, {key: fill, fromBootMAC: true}]
        fromLabels: [{key: fill, object: baremetalhost, label: a}]
        fromAnnotations: [{key: fill, object: baremetalhost, annotation: a}]
        ipAddressesFromPool: &pool [{key: fill, name: demo, apiGroup: ipam.metal3.io, kind: IPPool}]
        prefixesFromPool: *pool
        gatewaysFromPool: *pool
        dnsServersFromPool: *pool
  - 10
---
name: metal3 network data
fixture: metal3
steps:
  - BareMetalHost host-1: null
    BareMetalHost host-0 metadata.annotations: {mac: "02:00:00:00:00:01", four: demo, six: six}
    IPPool six spec: {namePrefix: six, pools: [{subnet: "fd00::/64"}]}
    Metal3DataTemplate demo spec.networkData:
      services: &services {dns: fill, dnsFromIPPool: demo}
      links:
        ethernets: &links
          - {...: fill, macAddress: {string: fill}}
          - {...: fill, macAddress: {fromHostInterface: enp1s0}}
          - {...: fill, macAddress: {fromAnnotation: {object: baremetalhost, annotation: mac}}}
        bonds: *links
        vlans: *links
      networks:
        ipv4DHCP: &networks
          - id: fill
            link: fill
            routes: &routes
              - {network: 10.1.0.0, prefix: 16, gateway: {string: fill}, services: *services}
              - {network: 10.2.0.0, gateway: {fromIPPool: demo}}
              - {network: 10.3.0.0, gateway: {fromPoolRef: &reference {name: demo, apiGroup: ipam.metal3.io, kind: IPPool}}}
              - {network: 10.4.0.0, gateway: {fromPoolAnnotation: &annotation {object: baremetalhost, annotation: four}}}
        ipv6DHCP: *networks
        ipv6SLAAC: *networks
        ipv4:
          - {id: fill, link: fill, routes: *routes, ipAddressFromIPPool: demo}
          - {id: fill, link: fill, fromPoolRef: *reference}
          - {id: fill, link: fill, fromPoolAnnotation: *annotation}
        ipv6:
          - {id: fill, link: fill, routes: *routes, ipAddressFromIPPool: six}
          - {id: fill, link: fill, fromPoolRef: {...: *reference, name: six}}
          - {id: fill, link: fill, fromPoolAnnotation: {...: *annotation, annotation: six}}
  - 10
---
name: metal3 with externally allocated addresses
fixture: metal3
steps:
  - BareMetalHost host-1: null
    IPAddress.ipam.metal3.io own spec:
      {claim: {name: demo-0-demo}, pool: {name: demo}, address: 10.0.0.7, prefix: 16, gateway: fill, dnsServers: fill}
    Metal3DataTemplate demo spec.metaData:
      ipAddressesFromPool: &pool [{key: fill, name: other, apiGroup: example.org, kind: OtherPool}]
      prefixesFromPool: *pool
      gatewaysFromPool: *pool
  - 10
  - IPAddress.ipam.cluster.x-k8s.io other spec: fill
    IPAddressClaim demo-0-other status.addressRef.name: other
    Metal3Data demo-0 spec: {claim: {name: keep}, metaData: &secret {name: fill, namespace: default}, networkData: *secret}
  - 8
---
name: metal3 claims
fixture: metal3
output_fields: [IPAddressClaim status.addressRef]
steps:
  - Cluster other spec.paused: true
    IPClaim own spec.pool.name: demo
    IPAddressClaim paused spec: {clusterName: other, poolRef: &pool {name: demo, apiGroup: ipam.metal3.io, kind: IPPool}}
    IPAddressClaim served spec.poolRef: *pool
    IPAddress.ipam.cluster.x-k8s.io own spec: {claimRef: {name: served}, poolRef: *pool, address: 10.0.0.7, prefix: 16}
  - 2
---
name: metal3 reboots
fixture: metal3
steps:
  - Metal3RemediationTemplate own spec.template.spec.strategy: {retryLimit: 1, timeoutSeconds: 100}
    MachineHealthCheck demo spec:
      checks: {unhealthyNodeConditions: [{type: DiskPressure, status: "False", timeoutSeconds: 0}]}
      remediation: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: Metal3RemediationTemplate, name: own}}
    MachineDeployment demo: null
  - 30
  - Metal3Remediation demo status.retryCount: 1
  - 110
