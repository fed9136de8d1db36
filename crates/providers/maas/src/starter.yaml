# The region's URL and an administrator's API key. `up` substitutes both from the environment.
apiVersion: v1
kind: Secret
metadata:
  name: capmaas-manager-bootstrap-credentials
  namespace: {{ .namespace }}
stringData:
  MAAS_ENDPOINT: "${MAAS_ENDPOINT}"
  MAAS_API_KEY: "${MAAS_API_KEY}"
---
# A DNS record in this domain becomes the cluster's endpoint.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasCluster
metadata:
  name: {{ .quotedName }}
  namespace: {{ .namespace }}
spec:
  dnsDomain: maas
{{- range $name := .machineTemplates }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachineTemplate
metadata:
  name: {{ $name }}
  namespace: {{ $.namespace }}
spec:
  template:
    spec:
{{- if eq $.distributionName "kubeadm" }}
      # An image with containerd 2, the kubelet and kubeadm. Install a CNI plugin once the API server is available.
      image: custom/kubeadm-{{ $.version }}
{{- else }}
      image: ubuntu/noble
{{- end }}
      # MAAS allocates the smallest matching Ready machine and erases its disk. Restrict it with tags or resourcePool.
      minCPU: 2
      minMemory: 4096
{{- end }}
