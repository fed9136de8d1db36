apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: TalosControlPlane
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
  controlPlaneConfig:
    # Talos installs Flannel, kube-proxy and CoreDNS. Change its config with strategicPatches, here and for the workers.
    controlplane:
      generateType: controlplane
      # The Talos version of the machine image.
      talosVersion: {{ .release }}
---
# The config of each worker. The template is immutable; to change it, rename it.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: TalosConfigTemplate
metadata:
  name: {{ .name }}-workers
  namespace: {{ .namespace }}
spec:
  template:
    spec:
      generateType: worker
      talosVersion: {{ .release }}
