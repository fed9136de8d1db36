# A load balancer for the API servers, with a DNS name in this domain.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ExampleCluster
metadata:
  name: {{ .quotedName }}
  namespace: {{ .namespace }}
spec:
  dnsDomain: example.test
{{- range .machineTemplates }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ExampleMachineTemplate
metadata:
  name: {{ . }}
  namespace: {{ $.namespace }}
spec:
  template:
    spec:
      # small or large.
      instanceType: small
{{- end }}
