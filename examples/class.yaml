# A ClusterClass for local clusters, and one Cluster that uses it. Each additional cluster needs only a Cluster object.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/16]
  topology:
    classRef:
      name: lab
    # Changing this upgrades the control plane, and then the workers.
    version: v1.34.3
    controlPlane:
      replicas: 1
    workers:
      machineDeployments:
        - name: workers
          class: general
          replicas: 1
    variables:
      - name: maxPods
        value: 50
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: lab
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
      kind: LocalClusterTemplate
      name: lab
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: lab
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
        kind: LocalMachineTemplate
        name: lab
  workers:
    machineDeployments:
      - class: general
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: lab
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LocalMachineTemplate
            name: lab
        healthCheck:
          checks:
            unhealthyNodeConditions:
              - {type: Ready, status: Unknown, timeoutSeconds: 300}
  variables:
    - name: maxPods
      required: true
      schema:
        openAPIV3Schema:
          description: How many pods a worker runs at most.
          type: integer
          minimum: 10
          default: 110
    - name: auditDays
      required: false
      schema:
        openAPIV3Schema:
          description: For how many days the API servers keep their audit logs.
          type: integer
          x-kubernetes-validations:
            - rule: self >= oldSelf
              message: audit logs cannot be kept for less long than before
  patches:
    - name: kubelet
      definitions:
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources:
              machineDeploymentClass:
                names: ["*"]
          jsonPatches:
            - op: add
              path: /spec/template/spec/joinConfiguration/nodeRegistration/kubeletExtraArgs
              valueFrom:
                template: |
                  - name: max-pods
                    value: {{ .maxPods | quote }}
                  - name: node-labels
                    value: example.com/workers={{ .builtin.machineDeployment.topologyName }}
    - name: audit
      enabledIf: "{{ if .auditDays }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/clusterConfiguration/apiServer/extraArgs/-
              valueFrom:
                template: "{name: audit-log-maxage, value: '{{ .auditDays }}'}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalClusterTemplate
metadata:
  name: lab
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachineTemplate
metadata:
  name: lab
spec:
  template:
    spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: lab
spec:
  template:
    spec:
      kubeadmConfigSpec:
        # Local machines are preloaded with the images, so no registry is needed.
        initConfiguration:
          nodeRegistration:
            imagePullPolicy: Never
        joinConfiguration:
          nodeRegistration:
            imagePullPolicy: Never
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: lab
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          imagePullPolicy: Never
