# Metal3 does not create an endpoint. Set your load balancer's address, or a virtual IP that the
# control plane's config announces.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3Cluster
metadata:
  name: {{ .quotedName }}
  namespace: {{ .namespace }}
spec:
  controlPlaneEndpoint:
    host: "${CLUSTER_APIENDPOINT_HOST}"
    port: 6443
{{- range $name := .machineTemplates }}
---
# Each machine claims a free BareMetalHost in this namespace and erases its disk. Set hostSelector
# to restrict the hosts.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3MachineTemplate
metadata:
  name: {{ $name }}
  namespace: {{ $.namespace }}
spec:
  template:
    spec:
      image:
{{- if eq $.distributionName "kubeadm" }}
        # An image with cloud-init, containerd 2, the kubelet and kubeadm. Install a CNI once the API
        # server is available.
{{- else }}
        # Talos's image for OpenStack, which reads a config drive.
{{- end }}
        url: "${IMAGE_URL}"
        checksum: "${IMAGE_CHECKSUM}"
{{- end }}
