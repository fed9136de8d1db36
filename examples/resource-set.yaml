# Applies manifests to each cluster in this namespace that has the label add-ons=base. To install a CNI or a cloud
# controller manager, generate its ConfigMap: `kubectl create configmap cni --from-file=cni.yaml --dry-run=client -o yaml`.
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: base
spec:
  clusterSelector:
    matchLabels:
      add-ons: base
  # Reconcile reapplies a resource when it changes. ApplyOnce does not.
  strategy: Reconcile
  resources:
    - kind: ConfigMap
      name: teams
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: teams
data:
  shop.yaml: |
    apiVersion: v1
    kind: ResourceQuota
    metadata:
      name: limits
      namespace: shop
    spec:
      hard:
        pods: "20"
    ---
    apiVersion: v1
    kind: Namespace
    metadata:
      name: shop
