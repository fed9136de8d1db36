apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: {{ .name }}-control-plane
  namespace: {{ .namespace }}
spec:
  # An odd number, because etcd runs on these machines. 3 replicas tolerate the failure of one.
  replicas: {{ .controlPlanes }}
  version: {{ .version }}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: {{ .provider.machineTemplate }}
        name: {{ .name }}-control-plane
  # kubeadm's configuration, and the files, users and commands of the first boot.
  kubeadmConfigSpec:
    format: cloud-config
{{- if .provider.hasImages }}
    # The machine image includes the container images, so no registry is needed.
    initConfiguration:
      nodeRegistration:
        imagePullPolicy: Never
    joinConfiguration:
      nodeRegistration:
        imagePullPolicy: Never
{{- end }}
---
# The workers' join configuration. An edit affects only new machines; to replace all, rename the template.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: {{ .name }}-workers
  namespace: {{ .namespace }}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          imagePullPolicy: {{ if .provider.hasImages }}Never{{ else }}IfNotPresent{{ end }}
