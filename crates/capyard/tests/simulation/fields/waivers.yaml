# Patterns of spec leaves that have no effect and cause no warning, by the reason for the waiver.
Informational field for users and their tools:
  - BareMetalHost spec.description
  - ClusterClass spec.patches[].(description|name)
  - ClusterClass spec.variables[].deprecatedV1Beta1Metadata.(annotations|labels){}
  - ClusterClass spec.variables[].schema.openAPIV3Schema.(description|example|x-metadata.(annotations|labels){})
  - Metal3Cluster spec.failureDomains[].attributes{}
Informational hardware inventory, recorded by inspection:
  - HardwareData spec.hardware.(accelerators[]|cpu|firmware|systemVendor)\..*
  - HardwareData spec.hardware.(ramMebibytes|storage[].type)
  - HardwareData spec.hardware.nics[].(infinibandClientID|lldp\..*|model|pciAddress|speedGbps|vlanId|vlans[]\..*)
Written by capyard as a record, in an object that capyard creates:
  - ClusterResourceSetBinding spec.(clusterName|bindings[].resources[].lastAppliedTime)
  - IPAddress.ipam.metal3.io spec.(claim|pool).(apiVersion|kind|namespace)
  - Metal3Data spec.(claim|template).namespace
  - Metal3DataClaim spec.template.(name|namespace)
ObjectReference field that does not affect which object is resolved:
  - .*\.(consumer|controlPlane|config|infrastructure)Ref\.(fieldPath|resourceVersion|uid)
  - .*\.(data|infrastructure|remediation)Template\.(fieldPath|resourceVersion|uid)
  - .*\.(claim|pool|ref|template)\.(fieldPath|resourceVersion|uid)
The schema allows only the value that capyard implements:
  - HetznerCluster spec.hcloudPlacementGroups[].type
  - KubeadmControlPlane spec.rollout.strategy.type
Repeats a type that the field's position already determines:
  - BareMetalHost spec.consumerRef.apiVersion
  - IPClaim spec.pool.(apiVersion|kind)
  - v1beta1 Metal3(Data|DataClaim|Machine) spec.(claim|template|dataTemplate).(apiVersion|kind)
  - v1beta1 KubeadmConfig spec.(cluster|init|join)Configuration.(apiVersion|kind)
Configures a feature that is reported as unsupported when it is enabled:
  - HCloudMachine spec.imageURLCommand
  - MaasCluster spec.lxdConfig.(networkBridge|nicParent|nicType|resourcePool|skipNetworkUpdate|storageBackend|storageSize|zone)
  - MaasMachine spec.lxd.vmConfig\..*
Read by the MachinePool's infrastructure provider, which is always third-party:
  - MachinePool spec.(failureDomains[]|template.spec.failureDomain)
Every value is rejected with an error instead of a warning:
  - MachinePool spec.template.spec.taints[]\..*
