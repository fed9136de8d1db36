# The second setup in the Hetzner bug report: a v1beta1 kubeadm class with no controlPlaneEndpoint.
apiVersion: v1
kind: Secret
metadata: {name: hetzner}
stringData: {hcloud: "${HCLOUD_TOKEN}"}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: demo}
spec:
  clusterNetwork:
    pods: {cidrBlocks: [10.244.0.0/16]}
    services: {cidrBlocks: [10.96.0.0/16]}
  topology:
    class: hetzner
    version: v1.34.3
    controlPlane: {replicas: 1}
    workers:
      machineDeployments:
        - {name: md-0, class: workers, replicas: 1}
    variables:
      - {name: region, value: nbg1}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: ClusterClass
metadata: {name: hetzner}
spec:
  infrastructure:
    ref: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: HetznerClusterTemplate, name: hetzner}
  controlPlane:
    ref: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlaneTemplate, name: hetzner}
    machineInfrastructure:
      ref: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: HCloudMachineTemplate, name: hetzner}
    nodeDrainTimeout: 5m
  workers:
    machineDeployments:
      - class: workers
        template:
          bootstrap:
            ref: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate, name: hetzner}
          infrastructure:
            ref: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: HCloudMachineTemplate, name: hetzner}
  variables:
    - name: region
      required: true
      schema:
        openAPIV3Schema: {type: string, enum: [fsn1, nbg1, hel1]}
    - name: serverType
      required: true
      schema:
        openAPIV3Schema: {type: string, default: cx23}
  patches:
    - name: region
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HetznerClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - op: replace
              path: /spec/template/spec/controlPlaneRegions
              valueFrom: {template: "[{{ .region | quote }}]"}
            - op: replace
              path: /spec/template/spec/controlPlaneLoadBalancer/region
              valueFrom: {variable: region}
    - name: servers
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: HCloudMachineTemplate
            matchResources: {controlPlane: true, machineDeploymentClass: {names: [workers]}}
          jsonPatches:
            - op: replace
              path: /spec/template/spec/type
              valueFrom: {variable: serverType}
            - op: replace
              path: /spec/template/spec/imageName
              valueFrom:
                template: kubeadm-{{ (.builtin.controlPlane | default .builtin.machineDeployment).version }}
    - name: arguments
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta1
            kind: KubeadmControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/clusterConfiguration/apiServer/extraArgs/event-ttl
              value: 2h
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerClusterTemplate
metadata: {name: hetzner}
spec:
  template:
    spec:
      controlPlaneRegions: [fsn1]
      controlPlaneLoadBalancer: {enabled: true, region: fsn1}
      hetznerSecretRef: {name: hetzner, key: {hcloudToken: hcloud}}
      sshKeys: {hcloud: [{name: cluster}]}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata: {name: hetzner}
spec:
  template:
    spec: {type: cpx22, imageName: set-by-a-patch}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlaneTemplate
metadata: {name: hetzner}
spec:
  template:
    spec:
      kubeadmConfigSpec:
        clusterConfiguration:
          etcd: {local: {imageTag: 3.5.16-0}}
          dns: {imageTag: v1.8.4}
        initConfiguration: {nodeRegistration: {imagePullPolicy: Never}}
        joinConfiguration: {nodeRegistration: {imagePullPolicy: Never}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: hetzner}
spec:
  template:
    spec:
      joinConfiguration: {nodeRegistration: {imagePullPolicy: Never}}
