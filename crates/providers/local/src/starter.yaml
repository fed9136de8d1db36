# A private network on this host, with a load balancer for the API servers.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalCluster
metadata:
  name: {{ .quotedName }}
  namespace: {{ .namespace }}
spec:
  # Routed connects pods without an add-on. With None, you install a CNI yourself.
  podNetwork: Routed
{{- range .machineTemplates }}
---
# Each machine is a set of namespaces on this host.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachineTemplate
metadata:
  name: {{ . }}
  namespace: {{ $.namespace }}
spec:
  template:
    spec: {}
{{- end }}
