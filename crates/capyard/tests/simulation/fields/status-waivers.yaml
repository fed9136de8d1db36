# Patterns of status leaves that no case sets, by the reason for the waiver. docs/reference/upstream-differences.md lists
# the ones that are never set.

# These are set, but not in the simulator.
The simulator has no kOps, so the tests in `e2e/installed/kops` cover it:
  - KopsConfig status.(dataSecretName|ready)
  - KopsControlPlane status.(initialization.controlPlaneInitialized|systemEndpoints[]\..*)
Copied from a load balancer that was modified outside capyard, which no case can do:
  - HetznerCluster status.controlPlaneLoadBalancer.(protected|targets[].ip)
Counts Ironic and BMC failures, which no case can cause, so Metal3's own simulation tests cover it:
  - BareMetalHost status.(errorCount|provisioningFailCount)

# These are never set.
Deprecated by the contract, and replaced by the condition `Blocked`:
  - (Cluster|Machine|MachinePool|MachineSet) status.deprecated.v1beta1.failure(Message|Reason)
  - (KubeadmConfig|KubeadmControlPlane|Metal3Cluster|Metal3Machine) status.deprecated.v1beta1.failure(Message|Reason)
  - (TalosConfig|TalosControlPlane) status.deprecated.v1beta1.failure(Message|Reason)
  - (CK8sConfig|CK8sControlPlane|HCloudMachine|MaasMachine) status.failure(Message|Reason)
Belongs to a feature that is reported as unsupported:
  - BareMetalHost status.appliedNetworkAttachmentConfigs[]\..*
  - BareMetalHost status.provisioning.(firmware|raid)\..*
  - HCloudMachine status.externalIDs.actionIdEnableRescueSystem
Always false, because only a runtime extension, which is unsupported, could define a variable twice:
  - ClusterClass status.variables[].definitionsConflict
Upstream uses it to wait for a new server, whereas capyard queries the server:
  - HCloudMachine status.externalIDs.actionIdCreateServer
The Metal3Machine's conditions report the error instead:
  - Metal3(Data|DataClaim) status.errorMessage
Would expose the cluster's keys, so the data is stored only in a Secret:
  - CK8sConfig status.bootstrapData
  - v1alpha3 TalosConfig status.talosConfig
No controller reconciles this template, as in upstream:
  - (HCloud|Metal3)RemediationTemplate status\..*
The provider's failure domains have only names, as in upstream:
  - HetznerCluster status.failureDomains{}.attributes{}
  - MaasCluster status.failureDomains[].attributes{}
ObjectReference field that upstream also omits:
  - IPClaim status.address.(apiVersion|fieldPath|kind|resourceVersion|uid)
  - MachinePool status.nodeRefs[].(fieldPath|namespace|resourceVersion)
  - v1beta1 Machine status.nodeRef.(fieldPath|namespace|resourceVersion|uid)
  - v1beta1 Metal3(DataClaim|Machine) status.renderedData.(apiVersion|fieldPath|kind|resourceVersion|uid)
Deprecated and left empty by upstream:
  - v1beta1 Metal3Machine status.phase
Not implemented, although upstream sets it:
  - Metal3(Cluster|Machine) status.lastUpdated
  - HCloudRemediation status.conditions[]\..*
