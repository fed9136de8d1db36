# A read and write API token of the Hetzner Cloud project. `up` substitutes it from the environment.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .name }}-hetzner
  namespace: {{ .namespace }}
stringData:
  token: "${HCLOUD_TOKEN}"
---
# The load balancer's address becomes the cluster's endpoint.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerCluster
metadata:
  name: {{ .quotedName }}
  namespace: {{ .namespace }}
spec:
  controlPlaneRegions: [nbg1]
  controlPlaneLoadBalancer:
    region: nbg1
  # Spreads the control-plane servers over different physical hosts.
  hcloudPlacementGroups:
    - name: control-plane
  hetznerSecretRef:
    name: {{ .name }}-hetzner
    key:
      hcloudToken: token
  # Without an SSH key, Hetzner emails a root password for each server.
  sshKeys:
    hcloud: []
{{- range $index, $name := .machineTemplates }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: {{ $name }}
  namespace: {{ $.namespace }}
spec:
  template:
    spec:
      # An x86 type. The cax types are Arm, and need an Arm snapshot.
      type: cx23
{{- if eq $.distributionName "talos" }}
      # A snapshot of Talos with the label caph-image-name=talos-{{ $.release }}.
      imageName: talos-{{ $.release }}
{{- else }}
      # A snapshot with containerd 2, the kubelet and kubeadm, and the label caph-image-name=kubeadm-{{ $.version }}.
      # kubeadm installs no CNI plugin, so install one once the API server is available.
      imageName: kubeadm-{{ $.version }}
{{- end }}
{{- if eq $index 0 }}
      placementGroupName: control-plane
{{- end }}
{{- end }}
