# Workers for a cluster that kOps created on GCE. Apply it in that same cluster.
# Replace the first object with the output of `kops get cluster -o yaml`, and keep this namespace.
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: minimal-gce.example.com
  namespace: kube-system
spec:
  cloudProvider: gce
  project: testproject
  kubernetesVersion: v1.34.3
  subnets:
    - name: us-test1
      region: us-test1
      type: Public
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: workers
  namespace: kube-system
spec:
  # The kOps cluster name, with dots replaced by dashes.
  clusterName: minimal-gce-example-com
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: workers
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: workers
    spec:
      clusterName: minimal-gce-example-com
      version: v1.34.3
      # kops-controller admits only Machines that have a failure domain.
      failureDomain: us-test1-a
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KopsConfigTemplate
          name: workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: GCPMachineTemplate
        name: workers
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KopsConfigTemplate
metadata:
  name: workers
  namespace: kube-system
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: GCPMachineTemplate
metadata:
  name: workers
  namespace: kube-system
spec:
  template:
    spec:
      instanceType: e2-medium
      image: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
      subnet: us-test1-minimal-gce-example-com
      publicIP: true
      additionalNetworkTags: [minimal-gce-example-com-k8s-io-role-node]
      additionalMetadata:
        - key: cluster-name
          value: minimal-gce.example.com
