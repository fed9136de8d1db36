apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CK8sControlPlane
metadata:
  name: {{ .name }}-control-plane
  namespace: {{ .namespace }}
spec:
  # Use an odd number, because the datastore runs on these machines. Three tolerate one failure.
  replicas: {{ .controlPlanes }}
  # The minor version selects the snap channel, which determines the patch version.
  version: {{ .version }}
  machineTemplate:
    infrastructureTemplate:
      apiVersion: {{ .provider.apiVersion }}
      kind: {{ .provider.machineTemplate }}
      name: {{ .name }}-control-plane
  # The snap installs Cilium, DNS, local storage and a metrics server. Configure them with initConfig or bootstrapConfig.
  spec:
    controlPlane:
      nodeTaints: [node-role.kubernetes.io/control-plane:NoSchedule]
---
# The bootstrap config of each worker. To change it, rename the template.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CK8sConfigTemplate
metadata:
  name: {{ .name }}-workers
  namespace: {{ .namespace }}
spec:
  template:
    spec: {}
