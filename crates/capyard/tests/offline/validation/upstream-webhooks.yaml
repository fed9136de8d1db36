name: host named by a UUID without dashes
objects:
  - {kind: BareMetalHost, metadata: {name: 0123456789abcdef0123456789abcdef}}
expected:
  - refused invalid-value metadata.name
---
name: host Secret in another namespace
objects:
  - {kind: BareMetalHost, spec: {userData: {name: a, namespace: other}, metaData: {name: a, namespace: default}}}
expected:
  - refused invalid-value spec.userData.namespace
---
name: host firmware settings
objects:
  - {kind: BareMetalHost, spec: {firmware: {sriovEnabled: true}}}
expected:
  - refused unsupported spec.firmware
---
name: host RAID volumes
objects:
  - {kind: BareMetalHost, spec: {raid: {hardwareRAIDVolumes: [{level: "1", physicalDisks: [a], numberOfPhysicalDisks: 2}], softwareRAIDVolumes: [{level: "0"}]}}}
expected:
  - warning unsupported spec.raid
  - refused invalid-value spec.raid.hardwareRAIDVolumes
  - refused invalid-value spec.raid.hardwareRAIDVolumes[0].physicalDisks
  - refused invalid-value spec.raid.hardwareRAIDVolumes[0].numberOfPhysicalDisks
  - refused invalid-value spec.raid.softwareRAIDVolumes
  - refused invalid-value spec.raid.softwareRAIDVolumes[0].level
---
name: host image on the conductor's file system
objects:
  - {kind: BareMetalHost, spec: {image: {url: "file:///images/a.raw", checksum: abc}}}
expected:
  - refused invalid-value spec.image.url
---
name: reboot mode
objects:
  - {kind: BareMetalHost, metadata: {annotations: {reboot.metal3.io/a: '{"mode":"cold"}'}}, spec: {}}
expected:
  - refused invalid-value metadata.annotations[reboot.metal3.io/a]
---
name: valid reboot annotation
objects:
  - {kind: BareMetalHost, metadata: {annotations: {reboot.metal3.io: '{"mode":"hard","force":true}'}}, spec: {}}
expected: []
---
name: inspect value
objects:
  - {kind: BareMetalHost, metadata: {annotations: {inspect.metal3.io: 'true'}}, spec: {}}
expected:
  - refused invalid-value metadata.annotations[inspect.metal3.io]
---
name: inspect contradicts inspectionMode
objects:
  - {kind: BareMetalHost, metadata: {annotations: {inspect.metal3.io: 'disabled'}}, spec: {inspectionMode: agent, bootMACAddress: "52:54:00:00:00:01"}}
expected:
  - refused invalid-value metadata.annotations[inspect.metal3.io]
---
name: hardware details with inspection enabled
objects:
  - {kind: BareMetalHost, metadata: {annotations: {inspect.metal3.io/hardwaredetails: '{}'}}, spec: {}}
expected:
  - refused invalid-value metadata.annotations[inspect.metal3.io/hardwaredetails]
---
name: hardware details with an unknown field
objects:
  - {kind: BareMetalHost, metadata: {annotations: {inspect.metal3.io/hardwaredetails: '{"ram":1}'}}, spec: {inspectionMode: disabled, bootMACAddress: "52:54:00:00:00:01"}}
expected:
  - refused invalid-value metadata.annotations[inspect.metal3.io/hardwaredetails]
---
name: valid hardware details
objects:
  - {kind: BareMetalHost, metadata: {annotations: {inspect.metal3.io/hardwaredetails: '{"ramMebibytes":1}'}}, spec: {inspectionMode: disabled, bootMACAddress: "52:54:00:00:00:01"}}
expected: []
---
name: status annotation
objects:
  - {kind: BareMetalHost, metadata: {annotations: {baremetalhost.metal3.io/status: '{"operationalStatus":"fine"}'}}, spec: {}}
expected:
  - refused invalid-value metadata.annotations[baremetalhost.metal3.io/status]
---
name: externallyProvisioned during provisioning
objects:
  - {kind: BareMetalHost, spec: {externallyProvisioned: true}}
previous: {spec: {externallyProvisioned: false}, status: {provisioning: {state: provisioning}}}
expected:
  - refused invalid-value spec.externallyProvisioned
---
name: cluster without an endpoint
objects:
  - {kind: Metal3Cluster, spec: {controlPlaneEndpoint: null, cloudProviderEnabled: false}}
expected:
  - refused endpoint-invalid spec
---
name: cluster template without an endpoint
objects:
  - {kind: Metal3ClusterTemplate, spec: {template: {spec: {cloudProviderEnabled: false}}}}
expected:
  - refused endpoint-invalid spec.template.spec
---
name: reserved label prefix
objects:
  - {kind: Metal3Cluster, metadata: {annotations: {metal3.io/metal3-label-sync-prefixes: "not-k8s.io, node-role.kubernetes.io"}}}
expected:
  - refused invalid-value metadata.annotations[metal3.io/metal3-label-sync-prefixes]
---
name: OCI image with a checksum
objects:
  - {kind: Metal3Machine, spec: {image: {url: "oci://registry.example/a:v1", checksumType: sha256}}}
expected:
  - refused invalid-value spec.image.checksum
  - refused invalid-value spec.image.checksumType
---
name: machine Secret in another namespace
objects:
  - {kind: Metal3Machine, spec: {networkData: {name: a, namespace: other}}}
expected:
  - refused invalid-value spec.networkData.namespace
---
name: host interface with both sources or none
objects:
  - {kind: Metal3DataTemplate, spec: {metaData: {fromHostInterfaces: [{key: a}, {key: b, interface: eno1, fromBootMAC: true}, {key: c, fromBootMAC: true}]}}}
expected:
  - refused invalid-value spec.metaData.fromHostInterfaces[0]
  - refused invalid-value spec.metaData.fromHostInterfaces[1]
---
name: static network without a pool
objects:
  - {kind: Metal3DataTemplate, spec: {networkData: {links: {ethernets: [{id: a, type: phy}]}, networks: {ipv4: [{id: a, link: a}]}}}}
expected:
  - refused invalid-value spec.networkData.networks.ipv4[0]
---
name: data name and template namespace
objects:
  - {kind: Metal3Data, metadata: {name: other}, spec: {template: {namespace: other}}}
expected:
  - refused invalid-value metadata.name
  - refused invalid-value spec.template.namespace
---
name: data update
objects:
  - {kind: Metal3Data}
previous: {spec: {index: 2, claim: {name: other}}}
expected:
  - refused immutable-field spec.index
  - refused immutable-field spec.claim
---
name: data claim update
objects:
  - {kind: Metal3DataClaim}
previous: {spec: {template: {name: other}}}
expected:
  - refused immutable-field spec.template
---
name: remediation strategy
objects:
  - {kind: Metal3Remediation, spec: {strategy: {type: Replace}}}
expected:
  - refused unsupported spec.strategy.type
---
name: pool DNS servers
objects:
  - {kind: IPPool, spec: {dnsServers: [dns.example], pools: [{subnet: 192.0.2.0/24, dnsServers: [192.0.2.1, "1.1.1"]}]}}
expected:
  - refused invalid-value spec.dnsServers[0]
  - refused invalid-value spec.pools[0].dnsServers[1]
---
name: pool update drops its cluster and an allocated address
objects:
  - {kind: IPPool}
previous: {spec: {clusterName: test, pools: [{subnet: 192.0.2.0/24}]}, status: {indexes: {a: 192.0.2.10, b: 192.0.2.20}}}
expected:
  - refused immutable-field spec.clusterName
  - refused invalid-value spec.pools
---
name: claim with no pool name, another namespace and an invalid address
objects:
  - {kind: IPClaim, metadata: {annotations: {ipAddress: a}}, spec: {pool: {name: null, namespace: other}}}
expected:
  - refused invalid-value spec.pool.name
  - refused invalid-value metadata.annotations.ipAddress
  - refused unsupported spec.pool.namespace
---
name: requested address of an allocated claim
objects:
  - {kind: IPClaim, metadata: {annotations: {ipAddress: 192.0.2.11}}}
previous: {metadata: {annotations: null}, status: {address: {name: test}}}
expected:
  - refused immutable-field metadata.annotations.ipAddress
---
name: Metal3 address
objects:
  - {kind: IPAddress, spec: {address: a, pool: {name: test}, claim: {kind: IPClaim}}}
expected:
  - refused invalid-value spec.address
  - refused invalid-value spec.claim.name
---
name: Cluster API claim update
objects:
  - {kind: IPAddressClaim}
previous: {spec: {poolRef: {name: other}}}
expected:
  - refused immutable-field spec
---
name: Cluster API address
objects:
  - {apiVersion: ipam.cluster.x-k8s.io/v1beta2, kind: IPAddress, spec: {address: 192.0.2.1, prefix: 64, gateway: a, claimRef: {name: test}, poolRef: {apiGroup: ipam.metal3.io, kind: IPPool, name: other}}}
  - {kind: IPAddressClaim}
expected:
  - refused invalid-value spec.prefix
  - refused invalid-value spec.gateway
  - refused invalid-value spec.poolRef
