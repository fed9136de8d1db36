# The keys of a machine config as of Talos 1.15, and the type of each. Talos rejects any other key.
#
# [T] is a list and {_: T} a map. A `scalar` has its own syntax, such as a size or a duration. An `argument` is a
# string or a list of strings, and `any` is untyped. A capitalized name refers to a struct under `parts`.
main: {version: text, debug: flag, persist: flag, machine: MachineConfig, cluster: ClusterConfig}
documents:
  BGPInstanceConfig: {name: text, vrf: text, localASN: number, routerID: scalar, routeSource: scalar, advertise: [text],
    multipath: flag, maxPaths: number, installRoutes: flag, importRoutes: [BGPImportRoute],
    neighbors: [BGPNeighborConfig]}
  BlackholeRouteConfig: {name: text, metric: number}
  BondConfig: {name: text, hardwareAddr: scalar, links: [text], bondMode: scalar, miimon: number, updelay: number,
    downdelay: number, useCarrier: flag, xmitHashPolicy: scalar, arpInterval: number, arpIpTargets: [scalar],
    nsIp6Targets: [scalar], arpValidate: scalar, arpAllTargets: scalar, lacpRate: scalar, failOverMac: scalar,
    adSelect: scalar, adActorSysPrio: number, adUserPortKey: number, adLACPActive: scalar, primaryReselect: scalar,
    resendIGMP: number, minLinks: number, lpInterval: number, packetsPerSlave: number, numPeerNotif: number,
    tlbLogicalLb: number, allSlavesActive: number, peerNotifDelay: number, missedMax: number, up: flag, mtu: number,
    addresses: [AddressConfig], routes: [RouteConfig], multicast: flag, primary: text}
  BridgeConfig: {name: text, hardwareAddr: scalar, links: [text], stp: BridgeSTPConfig, vlan: BridgeVLANConfig,
    up: flag, mtu: number, addresses: [AddressConfig], routes: [RouteConfig], multicast: flag}
  CPUPartitionConfig: {init: CPUPartitionRoot, system: CPUPartitionRoot, podruntime: CPUPartitionRoot,
    kubepods: CPUPartitionRoot, taloscontainers: CPUPartitionRoot, virtualMachines: CPUPartitionVirtualMachines}
  CPUScalingConfig: {name: text, selector: CPUScalingSelector, governor: text, energyPerformancePreference: text,
    minFrequencyKhz: number, maxFrequencyKhz: number}
  CRIBaseRuntimeSpecConfig: {overrides: any}
  CRICustomizationConfig: {name: text, content: text}
  ContainerConfig: {name: text, image: text, entrypoint: [text], args: [text], workingDir: text, runAs: ContainerRunAs,
    environment: [text], mounts: [ContainerMount], devices: [ContainerDevice], security: ContainerSecurity,
    network: ContainerNetwork, resources: ContainerResources, dependsOn: ContainerDependsOn,
    lifecycle: ContainerLifecycle}
  ContentLibraryConfig: {name: text, backing: ContentLibraryBacking}
  DHCPv4Config: {name: text, routeMetric: number, ignoreHostname: flag, clientIdentifier: scalar, duidRaw: scalar,
    ignoreRoutes: flag}
  DHCPv6Config: {name: text, routeMetric: number, ignoreHostname: flag, clientIdentifier: scalar, duidRaw: scalar}
  DiscoveryIdentityConfig: {clusterID: text, clusterSecret: text}
  DiscoveryServiceConfig: {name: text, endpoint: scalar}
  DiskSMARTConfig: {interval: scalar}
  DummyLinkConfig: {name: text, hardwareAddr: scalar, up: flag, mtu: number, addresses: [AddressConfig],
    routes: [RouteConfig], multicast: flag}
  EnvironmentConfig: {variables: {_: text}}
  EtcFileConfig: {name: text, mode: scalar, contents: text}
  EtcdCAConfig: {issuingCA: CertificateAndKey, acceptedCAs: [text]}
  EtcdMemberConfig: {image: text, extraArgs: {_: argument}, advertisedSubnets: [text], listenSubnets: [text]}
  EthernetConfig: {name: text, features: {_: flag}, rings: EthernetRingsConfig, channels: EthernetChannelsConfig,
    wakeOnLan: [scalar], selector: LinkSelector, flowControl: EthernetFlowControlConfig}
  EventSinkConfig: {endpoint: text}
  ExistingVolumeConfig: {name: text, discovery: VolumeDiscoverySpec, mount: ExistingMountSpec, trim: TrimConfig,
    scrub: ScrubConfig}
  ExtensionServiceConfig: {name: text, configFiles: [ConfigFile], environment: [text]}
  ExternalVolumeConfig: {name: text, filesystemType: scalar, mount: ExternalMountSpec}
  FilesystemScrubConfig: {interval: scalar}
  FilesystemTrimConfig: {interval: scalar, chunkSize: scalar, chunkDelay: scalar, minLength: scalar}
  HCloudVIPConfig: {name: text, link: text, apiToken: text}
  HTTPProbeConfig: {name: text, interval: scalar, failureThreshold: number, url: scalar, timeout: scalar}
  HostnameConfig: {auto: scalar, hostname: text}
  ImageCacheConfig: {local: LocalImageCacheConfig}
  ImageVerificationConfig: {rules: [ImageVerificationRule]}
  InlineDataVolumeConfig: {name: text, secret: flag, files: {_: InlineDataVolumeFile}}
  KernelModuleConfig: {name: text, parameters: [text]}
  KmsgLogConfig: {name: text, url: scalar, extraTags: {_: text}}
  KubeAPIServerCAConfig: {issuingCA: CertificateAndKey, acceptedCAs: [text]}
  KubeAPIServerConfig: {image: text, extraArgs: {_: argument}, env: {_: text}, resources: ResourcesConfig,
    apiPort: number, certExtraSANs: [text], startupProbes: flag}
  KubeAdmissionControlConfig: {name: text, configuration: any}
  KubeAggregatorCAConfig: {issuingCA: CertificateAndKey, acceptedCAs: [text]}
  KubeAuditPolicyConfig: {configuration: any}
  KubeAuthenticationConfig: {configuration: any}
  KubeAuthenticationWebhookConfig: {kubeconfig: text, version: text, cacheTTL: scalar}
  KubeAuthorizerConfig: {name: text, type: text, webhook: any, kubeconfig: text}
  KubeClusterConfig: {clusterName: text, endpoint: scalar}
  KubeControllerManagerConfig: {enabled: flag, image: text, extraArgs: {_: argument}, env: {_: text},
    resources: ResourcesConfig}
  KubeCoreDNSConfig: {enabled: flag, image: text}
  KubeCredentialProviderConfig: {configuration: any, configFiles: [KubeCredentialProviderConfigFile]}
  KubeEtcdEncryptionConfig: {config: any}
  KubeExternalManifestConfig: {name: text, headers: {_: text}, url: scalar}
  KubeFlannelCNIConfig: {backendType: text, backendPort: number, backendMTU: number, backendExtraConfig: any,
    resources: ResourcesConfig, extraArgs: [text], kubeNetworkPoliciesEnabled: flag, kubeNetworkPoliciesArgs: [text],
    healthzPort: number}
  KubeInlineManifestConfig: {name: text, manifest: text}
  KubeNetworkConfig: {dnsDomain: text, podSubnets: [scalar], serviceSubnets: [scalar], nodeCIDRMaskSizeIPv4: number,
    nodeCIDRMaskSizeIPv6: number}
  KubeNodeConfig: {skipNodeRegistration: flag, registerWithFQDN: flag, nodeIP: NodeIPConfig, labels: {_: text},
    annotations: {_: text}, taints: {_: text}}
  KubePrismConfig: {port: number, tlsServerName: text, readinessCheck: flag}
  KubeProxyConfig: {enabled: flag, image: text, mode: text, config: any, extraArgs: {_: argument},
    resources: ResourcesConfig}
  KubeSchedulerConfig: {enabled: flag, image: text, config: any, extraArgs: {_: argument}, env: {_: text},
    resources: ResourcesConfig}
  KubeServiceAccountConfig: {issuer: IssuerServiceAccountConfig, accepted: AcceptedServiceAccountConfig}
  KubeSpanConfig: {enabled: flag, advertiseKubernetesNetworks: flag, allowDownPeerBypass: flag,
    harvestExtraEndpoints: flag, mtu: number, filters: KubeSpanFiltersConfig}
  KubeSpanEndpointsConfig: {extraAnnouncedEndpoints: [scalar]}
  KubeStaticPodConfig: {name: text, pod: any}
  KubeTalosAPIAccessConfig: {allowedRoles: [text], allowedKubernetesNamespaces: [text]}
  KubeletConfig: {image: text, config: any, extraArgs: {_: argument}, clusterDNS: [text],
    defaultRuntimeSeccompProfileEnabled: flag}
  LVMLogicalVolumeConfig: {name: text, type: scalar, mirrors: number, stripes: number,
    provisioning: LVMLogicalVolumeProvisioningSpec}
  LVMVolumeGroupConfig: {name: text, provisioning: StorageProvisioningSpec}
  Layer2VIPConfig: {name: text, link: text}
  LinkAliasConfig: {name: text, selector: LinkSelector}
  LinkConfig: {name: text, up: flag, mtu: number, addresses: [AddressConfig], routes: [RouteConfig], multicast: flag}
  MacVLANConfig: {name: text, mode: scalar, parent: text, hardwareAddr: scalar, up: flag, mtu: number,
    addresses: [AddressConfig], routes: [RouteConfig], multicast: flag}
  NetworkDefaultActionConfig: {ingress: scalar}
  NetworkLinkIngressConfig: {name: text, destinationAddresses: [scalar]}
  NetworkRuleConfig: {name: text, portSelector: RulePortSelector, ingress: [IngressRule]}
  OOMConfig: {triggerExpression: scalar, cgroupRankingExpression: scalar, strictCgroupClassOrdering: flag,
    sampleInterval: scalar}
  PCIDriverRebindConfig: {name: text, targetDriver: text}
  RAIDArrayConfig: {name: text, level: scalar, metadata: scalar, provisioning: RAIDProvisioningSpec}
  RawVolumeConfig: {name: text, provisioning: ProvisioningSpec, encryption: EncryptionSpec}
  RegistryAuthConfig: {name: text, username: text, password: text, auth: text, identityToken: text}
  RegistryMirrorConfig: {name: text, endpoints: [RegistryEndpoint], skipFallback: flag}
  RegistryTLSConfig: {name: text, clientIdentity: CertificateAndKey, ca: text, insecureSkipVerify: flag}
  ResolverConfig: {nameservers: [NameserverConfig], searchDomains: SearchDomainsConfig, hostDNS: NetworkHostDNSConfig}
  RoutingRuleConfig: {name: text, src: scalar, dst: scalar, table: scalar, action: scalar, iifName: text, oifName: text,
    fwMark: number, fwMask: number}
  SeccompProfileConfig: {name: text, profile: any}
  SecurityProfileConfig: {workloadIsolation: flag, ignoreCtrlAltDelete: flag, selinuxCategories: flag}
  SideroLinkConfig: {apiUrl: scalar, uniqueToken: text}
  StaticEndpointsConfig: {addresses: [scalar], hostnames: [text]}
  StaticHostConfig: {name: text, hostnames: [text]}
  StoragePoolConfig: {name: text, volume: StoragePoolVolume}
  SwapVolumeConfig: {name: text, provisioning: ProvisioningSpec, encryption: EncryptionSpec}
  SysctlConfig: {params: {_: text}}
  SysfsConfig: {params: {_: text}}
  TCPProbeConfig: {name: text, interval: scalar, failureThreshold: number, endpoint: text, timeout: scalar}
  TimeSyncConfig: {enabled: flag, bootTimeout: scalar, ntp: NTPConfig, ptp: PTPConfig}
  TrustedRootsConfig: {name: text, certificates: text}
  UdevRulesConfig: {rules: [text]}
  UnattendedInstallConfig: {reboot: flag, installer: InstallerSpec, provisioning: RuntimeProvisioningSpec}
  UserVolumeConfig: {name: text, volumeType: scalar, provisioning: ProvisioningSpec, filesystem: FilesystemSpec,
    encryption: EncryptionSpec, mount: UserMountSpec, trim: TrimConfig, scrub: ScrubConfig}
  VLANConfig: {name: text, vlanID: number, vlanMode: scalar, parent: text, up: flag, mtu: number,
    addresses: [AddressConfig], routes: [RouteConfig], multicast: flag}
  VRFConfig: {name: text, hardwareAddr: scalar, links: [text], table: scalar, up: flag, mtu: number,
    addresses: [AddressConfig], routes: [RouteConfig], multicast: flag}
  VXLANConfig: {name: text, id: number, local: scalar, group: scalar, parent: text, port: number, learning: flag,
    hardwareAddr: scalar, up: flag, mtu: number, addresses: [AddressConfig], routes: [RouteConfig], multicast: flag}
  VethConfig: {name: text, peer: VethPeerConfig, up: flag, mtu: number, addresses: [AddressConfig],
    routes: [RouteConfig], multicast: flag}
  VirtualMachineConfig: {name: text, profile: text, powerState: scalar, cpu: VirtualMachineCPU,
    memory: VirtualMachineMemory, firmware: VirtualMachineFirmware, disks: [VirtualMachineDisk],
    console: VirtualMachineConsole, networking: VirtualMachineNetworking, guest: VirtualMachineGuest,
    video: VirtualMachineVideo}
  VirtualMachineProfileConfig: {name: text, machine: text, cpu: VirtualMachineProfileCPU,
    timers: VirtualMachineProfileTimers}
  VolumeConfig: {name: text, provisioning: ProvisioningSpec, encryption: EncryptionSpec, mount: MountSpec,
    filesystem: SystemVolumeFilesystemSpec, trim: TrimConfig, scrub: ScrubConfig}
  WatchdogTimerConfig: {device: text, timeout: scalar}
  WireguardConfig: {name: text, privateKey: text, listenPort: number, firewallMark: number, peers: [WireguardPeer],
    up: flag, mtu: number, addresses: [AddressConfig], routes: [RouteConfig], multicast: flag}
  WorkloadResourceConfig: {reserved: WorkloadReserved, kubepods: WorkloadResourceRoot,
    taloscontainers: WorkloadResourceRoot, virtualMachines: WorkloadResourceRoot}
  ZswapConfig: {maxPoolPercent: number, shrinkerEnabled: flag}
parts:
  APIServerConfig: {image: text, extraArgs: {_: argument}, extraVolumes: [VolumeMountConfig], env: {_: text},
    certSANs: [text], disablePodSecurityPolicy: flag, admissionControl: [AdmissionPluginConfig], auditPolicy: any,
    resources: ResourcesConfig, authorizationConfig: [AuthorizationConfigAuthorizerConfig]}
  AcceptedServiceAccountConfig: {publicKeys: [text], issuers: [scalar], audiences: [text]}
  AddressConfig: {address: scalar, routePriority: number, scope: scalar}
  AdminKubeconfigConfig: {certLifetime: scalar}
  AdmissionPluginConfig: {name: text, configuration: any}
  AuthorizationConfigAuthorizerConfig: {type: text, name: text, webhook: any}
  BGPBFDConfig: {transmitInterval: scalar, receiveInterval: scalar, detectMultiplier: number}
  BGPGracefulRestartConfig: {enabled: flag, notification: flag}
  BGPImportRoute: {bgpInstance: text, prefixes: [scalar]}
  BGPNeighborConfig: {address: scalar, link: text, peerASN: number, localASN: number, passive: flag, holdTime: scalar,
    bfd: BGPBFDConfig, authPassword: text, ebgpMultiHop: number, gracefulRestart: BGPGracefulRestartConfig}
  BlockEncryptionKey: {slot: number, static: BlockEncryptionKeyStatic, nodeID: BlockEncryptionKeyNodeID,
    kms: BlockEncryptionKeyKMS, tpm: BlockEncryptionKeyTPM, lockToState: flag}
  BlockEncryptionKeyKMS: {endpoint: text}
  BlockEncryptionKeyNodeID: {}
  BlockEncryptionKeyStatic: {passphrase: text}
  BlockEncryptionKeyTPM: {options: EncryptionKeyTPMOptions, checkSecurebootStatusOnEnroll: flag}
  Bond: {interfaces: [text], deviceSelectors: [NetworkDeviceSelector], arpIPTarget: [text], mode: text,
    xmitHashPolicy: text, lacpRate: text, adActorSystem: text, arpValidate: text, arpAllTargets: text, primary: text,
    primaryReselect: text, failOverMac: text, adSelect: text, miimon: number, updelay: number, downdelay: number,
    arpInterval: number, resendIgmp: number, minLinks: number, lpInterval: number, packetsPerSlave: number,
    numPeerNotif: number, tlbDynamicLb: number, allSlavesActive: number, useCarrier: flag, adActorSysPrio: number,
    adUserPortKey: number, peerNotifyDelay: number}
  Bridge: {interfaces: [text], stp: STP, vlan: BridgeVLAN}
  BridgePort: {master: text}
  BridgeSTPConfig: {enabled: flag}
  BridgeVLAN: {vlanFiltering: flag}
  BridgeVLANConfig: {filtering: flag}
  CNIConfig: {name: text, urls: [text], flannel: FlannelCNIConfig}
  CPUPartitionRoot: {cpus: text}
  CPUPartitionSlice: {name: text, cpus: text, exclusive: flag}
  CPUPartitionVirtualMachines: {cpus: text, slices: [CPUPartitionSlice]}
  CPUScalingSelector: {match: scalar}
  CertificateAndKey: {cert: text, key: text}
  ClusterConfig: {id: text, secret: text, controlPlane: ControlPlaneConfig, clusterName: text,
    network: ClusterNetworkConfig, token: text, aescbcEncryptionSecret: text, secretboxEncryptionSecret: text, ca: Pem,
    acceptedCAs: [Pem], aggregatorCA: Pem, serviceAccount: Pem, apiServer: APIServerConfig,
    controllerManager: ControllerManagerConfig, proxy: ProxyConfig, scheduler: SchedulerConfig,
    discovery: ClusterDiscoveryConfig, etcd: EtcdConfig, coreDNS: CoreDNS,
    externalCloudProvider: ExternalCloudProviderConfig, extraManifests: [text], extraManifestHeaders: {_: text},
    inlineManifests: [InlineManifest], adminKubeconfig: AdminKubeconfigConfig, allowSchedulingOnMasters: flag,
    allowSchedulingOnControlPlanes: flag}
  ClusterDiscoveryConfig: {enabled: flag, registries: DiscoveryRegistriesConfig}
  ClusterNetworkConfig: {cni: CNIConfig, dnsDomain: text, podSubnets: [text], serviceSubnets: [text]}
  ConfigFile: {content: text, mountPath: text}
  ContainerCapabilities: {add: [text], drop: [text]}
  ContainerDependsOn: {paths: [text], network: [text], networks: [text], time: flag, containers: [any]}
  ContainerDevice: {rawVolume: RawVolumeDevice}
  ContainerGRPCHealthCheck: {port: number, service: text}
  ContainerHTTPHealthCheck: {port: number, path: text}
  ContainerHealthCheck: {tcp: ContainerTCPHealthCheck, http: ContainerHTTPHealthCheck, grpc: ContainerGRPCHealthCheck,
    initialDelay: scalar, interval: scalar, timeout: scalar, failureThreshold: number}
  ContainerLifecycle: {dependsOn: ContainerDependsOn, healthCheck: ContainerHealthCheck, stopTimeout: scalar,
    restart: ContainerRestart}
  ContainerMount: {volume: VolumeMount, userVolume: VolumeMount, tmpfs: TmpfsMount, hostPath: HostPathMount}
  ContainerNetwork: {mode: scalar}
  ContainerResourceLimits: {cpu: text, memory: text, swap: text}
  ContainerResources: {limits: ContainerResourceLimits}
  ContainerRestart: {policy: scalar, maxRetries: number, delay: scalar, maxDelay: scalar}
  ContainerRunAs: {uid: number, gid: number}
  ContainerSecurity: {profile: scalar, capabilities: ContainerCapabilities, machinedAccess: flag, seccompProfile: any,
    readOnlyRootFS: flag}
  ContainerTCPHealthCheck: {port: number}
  ContentLibraryBacking: {volume: text}
  ControlPlaneConfig: {endpoint: scalar, localAPIServerPort: number}
  ControllerManagerConfig: {image: text, extraArgs: {_: argument}, extraVolumes: [VolumeMountConfig], env: {_: text},
    resources: ResourcesConfig}
  CoreDNS: {disabled: flag, image: text}
  DHCPOptions: {routeMetric: number, ipv4: flag, ipv6: flag, duidv6: text}
  Device: {interface: text, deviceSelector: NetworkDeviceSelector, addresses: [text], cidr: text, routes: [Route],
    bond: Bond, bridge: Bridge, bridgePort: BridgePort, vlans: [Vlan], mtu: number, dhcp: flag, ignore: flag,
    dummy: flag, dhcpOptions: DHCPOptions, wireguard: DeviceWireguardConfig, vip: DeviceVIPConfig}
  DeviceVIPConfig: {ip: text, equinixMetal: VIPEquinixMetalConfig, hcloud: VIPHCloudConfig}
  DeviceWireguardConfig: {privateKey: text, listenPort: number, firewallMark: number, peers: [DeviceWireguardPeer]}
  DeviceWireguardPeer: {publicKey: text, endpoint: text, persistentKeepaliveInterval: scalar, allowedIPs: [text]}
  DiscoveryRegistriesConfig: {kubernetes: RegistryKubernetesConfig, service: RegistryServiceConfig}
  DiskPartition: {size: scalar, mountpoint: text}
  DiskSelector: {match: scalar}
  DiskSelectorSpec: {match: scalar}
  EncryptionConfig: {provider: text, keys: [EncryptionKey], cipher: text, keySize: number, blockSize: number,
    options: [text]}
  EncryptionKey: {static: EncryptionKeyStatic, nodeID: EncryptionKeyNodeID, kms: EncryptionKeyKMS, slot: number,
    tpm: EncryptionKeyTPM}
  EncryptionKeyKMS: {endpoint: text}
  EncryptionKeyNodeID: {}
  EncryptionKeyStatic: {passphrase: text}
  EncryptionKeyTPM: {checkSecurebootStatusOnEnroll: flag}
  EncryptionKeyTPMOptions: {pcrs: [number]}
  EncryptionSpec: {provider: scalar, keys: [BlockEncryptionKey], cipher: text, keySize: number, blockSize: number,
    options: [text], allowDiscards: flag}
  EtcdConfig: {image: text, ca: Pem, extraArgs: {_: argument}, subnet: text, advertisedSubnets: [text],
    listenSubnets: [text]}
  EthernetChannelsConfig: {rx: number, tx: number, other: number, combined: number}
  EthernetFlowControlConfig: {rx: flag, tx: flag, autoneg: flag}
  EthernetRingsConfig: {rx: number, tx: number, rx-mini: number, rx-jumbo: number, rx-buf-len: number, cqe-size: number,
    tx-push: flag, rx-push: flag, tx-push-buf-len: number, tcp-data-split: flag}
  ExistingMountSpec: {readOnly: flag, disableAccessTime: flag, secure: flag}
  ExternalCloudProviderConfig: {enabled: flag, manifests: [text]}
  ExternalMountSpec: {readOnly: flag, disableAccessTime: flag, secure: flag, virtiofs: VirtiofsMountSpec,
    nfs: NFSMountSpec}
  ExtraHost: {ip: text, aliases: [text]}
  ExtraMount: {destination: text, type: text, source: text, options: [text], uidMappings: [LinuxIDMapping],
    gidMappings: [LinuxIDMapping]}
  FeaturesConfig: {rbac: flag, stableHostname: flag, kubernetesTalosAPIAccess: KubernetesTalosAPIAccessConfig,
    apidCheckExtKeyUsage: flag, diskQuotaSupport: flag, kubePrism: KubePrism, hostDNS: HostDNSConfig,
    imageCache: ImageCacheConfig, nodeAddressSortAlgorithm: text, trustdCheckExtKeyUsage: flag}
  FilesystemSpec: {type: scalar, projectQuotaSupport: flag, xfs: XFSSpec}
  FlannelCNIConfig: {extraArgs: [text], kubeNetworkPoliciesEnabled: flag}
  HostDNSConfig: {enabled: flag, forwardKubeDNSToHost: flag, resolveMemberNames: flag}
  HostPathMount: {source: text, destination: text, options: [text]}
  ImageCacheConfig: {localEnabled: flag}
  ImageKeylessVerifier: {issuer: text, subject: text, subjectRegex: text}
  ImagePublicKeyVerifier: {certificate: text}
  ImageVerificationRule: {image: text, skip: flag, deny: flag, keyless: ImageKeylessVerifier,
    publicKey: ImagePublicKeyVerifier}
  IngressRule: {subnet: scalar, except: scalar}
  InlineDataVolumeFile: {mode: scalar, contents: text}
  InlineManifest: {name: text, contents: text}
  InstallConfig: {disk: text, diskSelector: InstallDiskSelector, extraKernelArgs: [text], image: text,
    extensions: [InstallExtensionConfig], bootloader: flag, wipe: flag, legacyBIOSSupport: flag,
    grubUseUKICmdline: flag}
  InstallDiskSelector: {size: scalar, name: text, model: text, serial: text, modalias: text, uuid: text, wwid: text,
    type: text, busPath: text}
  InstallExtensionConfig: {image: text}
  InstallerSpec: {image: text}
  IssuerServiceAccountConfig: {privateKey: text, issuerURL: scalar}
  KernelConfig: {modules: [KernelModuleConfig]}
  KernelModuleConfig: {name: text, parameters: [text]}
  KubeCredentialProviderConfigFile: {name: text, content: text}
  KubePrism: {enabled: flag, port: number}
  KubeSpanFilters: {endpoints: [text], excludeAdvertisedNetworks: [text]}
  KubeSpanFiltersConfig: {endpoints: [text], excludeAdvertisedNetworks: [scalar], peerEndpoints: [text]}
  KubeletConfig: {image: text, clusterDNS: [text], extraArgs: {_: argument}, extraMounts: [ExtraMount],
    extraConfig: any, credentialProviderConfig: any, defaultRuntimeSeccompProfileEnabled: flag, registerWithFQDN: flag,
    nodeIP: KubeletNodeIPConfig, skipNodeRegistration: flag, disableManifestsDirectory: flag}
  KubeletNodeIPConfig: {validSubnets: [text]}
  KubernetesTalosAPIAccessConfig: {enabled: flag, allowedRoles: [text], allowedKubernetesNamespaces: [text]}
  LVMLogicalVolumeProvisioningSpec: {volumeGroup: text, minSize: scalar, maxSize: scalar}
  LVMVolumeSelectorSpec: {match: scalar}
  LinkSelector: {match: scalar}
  LinuxIDMapping: {containerID: number, hostID: number, size: number}
  LocalImageCacheConfig: {enabled: flag}
  LoggingConfig: {destinations: [LoggingDestination]}
  LoggingDestination: {endpoint: scalar, format: text, extraTags: {_: text}}
  MachineConfig: {type: text, token: text, ca: Pem, acceptedCAs: [Pem], certSANs: [text],
    controlPlane: MachineControlPlaneConfig, kubelet: KubeletConfig, pods: [any], network: NetworkConfig,
    disks: [MachineDisk], install: InstallConfig, files: [MachineFile], env: {_: text}, time: TimeConfig,
    sysctls: {_: text}, sysfs: {_: text}, registries: RegistriesConfig,
    systemDiskEncryption: SystemDiskEncryptionConfig, features: FeaturesConfig, udev: UdevConfig,
    logging: LoggingConfig, kernel: KernelConfig, seccompProfiles: [MachineSeccompProfile],
    baseRuntimeSpecOverrides: any, nodeLabels: {_: text}, nodeAnnotations: {_: text}, nodeTaints: {_: text}}
  MachineControlPlaneConfig: {controllerManager: MachineControllerManagerConfig, scheduler: MachineSchedulerConfig}
  MachineControllerManagerConfig: {disabled: flag}
  MachineDisk: {device: text, partitions: [DiskPartition]}
  MachineFile: {content: text, permissions: number, path: text, op: text}
  MachineSchedulerConfig: {disabled: flag}
  MachineSeccompProfile: {name: text, value: any}
  MountSpec: {secure: flag, disableAccessTime: flag}
  NFSMountSpec: {server: text, path: text, version: scalar, port: number, transport: scalar, mountPort: number,
    mountTransport: scalar, locking: scalar, recovery: scalar, timeout: number, retransmissions: number,
    readSize: number, writeSize: number, connections: number, reservedPort: flag, security: scalar}
  NTPConfig: {servers: [text], useNTS: flag}
  NameserverConfig: {address: scalar, protocol: scalar, tlsServerName: text}
  NetworkConfig: {hostname: text, interfaces: [Device], nameservers: [text], searchDomains: [text],
    extraHostEntries: [ExtraHost], kubespan: NetworkKubeSpan, disableSearchDomain: flag}
  NetworkDeviceSelector: {busPath: text, hardwareAddr: text, permanentAddr: text, pciID: text, driver: text,
    physical: flag}
  NetworkHostDNSConfig: {enabled: flag, forwardKubeDNSToHost: flag, resolveMemberNames: flag, logLevel: text}
  NetworkKubeSpan: {enabled: flag, advertiseKubernetesNetworks: flag, allowDownPeerBypass: flag,
    harvestExtraEndpoints: flag, mtu: number, filters: KubeSpanFilters}
  NodeIPConfig: {validSubnets: [text]}
  PTPConfig: {devices: [text]}
  Pem: {crt: text, key: text}
  ProvisioningSpec: {diskSelector: DiskSelector, grow: flag, minSize: scalar, maxSize: scalar}
  ProxyConfig: {disabled: flag, image: text, mode: text, extraArgs: {_: argument}}
  RAIDProvisioningSpec: {volumeSelector: RAIDVolumeSelector}
  RAIDVolumeSelector: {match: scalar}
  RawVolumeDevice: {name: text, destination: text}
  RegistriesConfig: {mirrors: {_: RegistryMirrorConfig}, config: {_: RegistryConfig}}
  RegistryAuthConfig: {username: text, password: text, auth: text, identityToken: text}
  RegistryConfig: {tls: RegistryTLSConfig, auth: RegistryAuthConfig}
  RegistryEndpoint: {url: scalar, overridePath: flag}
  RegistryKubernetesConfig: {disabled: flag}
  RegistryMirrorConfig: {endpoints: [text], overridePath: flag, skipFallback: flag}
  RegistryServiceConfig: {disabled: flag, endpoint: text}
  RegistryTLSConfig: {clientIdentity: Pem, ca: scalar, insecureSkipVerify: flag}
  ResourcesConfig: {requests: any, limits: any}
  Route: {network: text, gateway: text, source: text, metric: number, mtu: number}
  RouteConfig: {destination: scalar, gateway: scalar, source: scalar, metric: number, mtu: number, table: scalar}
  RulePortSelector: {ports: [scalar], protocol: scalar}
  RuntimeProvisioningSpec: {diskSelector: DiskSelectorSpec, wipe: flag}
  STP: {enabled: flag}
  SchedulerConfig: {image: text, extraArgs: {_: argument}, extraVolumes: [VolumeMountConfig], env: {_: text},
    resources: ResourcesConfig, config: any}
  ScrubConfig: {enabled: flag, interval: scalar}
  SearchDomainsConfig: {domains: [text], disableDefault: flag}
  StoragePoolVolume: {name: text}
  StorageProvisioningSpec: {volumeSelector: LVMVolumeSelectorSpec}
  SystemDiskEncryptionConfig: {state: EncryptionConfig, ephemeral: EncryptionConfig}
  SystemVolumeFilesystemSpec: {xfs: XFSSpec}
  TimeConfig: {disabled: flag, servers: [text], bootTimeout: scalar}
  TmpfsMount: {destination: text, size: text, options: [text]}
  TrimConfig: {enabled: flag, interval: scalar, chunkSize: scalar, chunkDelay: scalar, minLength: scalar}
  UdevConfig: {rules: [text]}
  UserMountSpec: {disableAccessTime: flag, secure: flag, owner: number, group: number, mode: scalar}
  VIPEquinixMetalConfig: {apiToken: text}
  VIPHCloudConfig: {apiToken: text}
  VethPeerConfig: {name: text, up: flag, mtu: number, addresses: [AddressConfig], routes: [RouteConfig],
    multicast: flag}
  VirtiofsMountSpec: {tag: text}
  VirtualMachineAgent: {enabled: flag}
  VirtualMachineBallooning: {enabled: flag}
  VirtualMachineCPU: {count: number, limit: text, topology: VirtualMachineCPUTopology, slice: text}
  VirtualMachineCPUPinning: {vcpus: [VirtualMachineVCPUPin], emulator: text}
  VirtualMachineCPUTopology: {sockets: number, cores: number, threads: number, pinning: VirtualMachineCPUPinning}
  VirtualMachineCloudInit: {pool: text, metaData: text, userData: text, networkConfig: text}
  VirtualMachineConsole: {serial: VirtualMachineSerial, vnc: VirtualMachineVNC}
  VirtualMachineDisk: {name: text, pool: text, size: scalar, format: scalar, bus: scalar, type: scalar,
    bootOrder: number, provision: VirtualMachineDiskProvision}
  VirtualMachineDiskBlank: {}
  VirtualMachineDiskFromImage: {library: text, file: text, digest: text}
  VirtualMachineDiskProvision: {blank: VirtualMachineDiskBlank, fromImage: VirtualMachineDiskFromImage}
  VirtualMachineFirmware: {type: scalar, secureBoot: VirtualMachineFirmwareSecureBoot}
  VirtualMachineFirmwareSecureBoot: {enabled: flag}
  VirtualMachineGuest: {cloudInit: VirtualMachineCloudInit, agent: VirtualMachineAgent}
  VirtualMachineInterface: {name: text, link: text, hardwareAddr: scalar, trustGuestRxFilters: flag, attachment: scalar}
  VirtualMachineMemory: {size: scalar, ballooning: VirtualMachineBallooning, numa: VirtualMachineNUMA}
  VirtualMachineNUMA: {mode: scalar, nodes: text}
  VirtualMachineNetworking: {interfaces: [VirtualMachineInterface]}
  VirtualMachineProfileCPU: {mode: scalar, model: text, fallback: text, features: [VirtualMachineProfileCPUFeature]}
  VirtualMachineProfileCPUFeature: {name: text, policy: scalar}
  VirtualMachineProfileHPET: {enabled: flag}
  VirtualMachineProfilePIT: {tickPolicy: scalar}
  VirtualMachineProfileRTC: {tickPolicy: scalar}
  VirtualMachineProfileTimers: {hpet: VirtualMachineProfileHPET, rtc: VirtualMachineProfileRTC,
    pit: VirtualMachineProfilePIT}
  VirtualMachineSerial: {enabled: flag}
  VirtualMachineVCPUPin: {vcpu: number, cpus: text}
  VirtualMachineVNC: {enabled: flag}
  VirtualMachineVideo: {model: text, vramMiB: number}
  Vlan: {addresses: [text], cidr: text, routes: [Route], dhcp: flag, vlanId: number, mtu: number, vip: DeviceVIPConfig,
    dhcpOptions: DHCPOptions}
  VolumeDiscoverySpec: {volumeSelector: VolumeSelector}
  VolumeMount: {name: text, destination: text, options: [text]}
  VolumeMountConfig: {hostPath: text, mountPath: text, readonly: flag}
  VolumeSelector: {match: scalar}
  WireguardPeer: {publicKey: text, presharedKey: text, endpoint: scalar, persistentKeepaliveInterval: scalar,
    allowedIPs: [scalar]}
  WorkloadMemoryResource: {limit: scalar}
  WorkloadReserved: {memory: scalar}
  WorkloadResourceRoot: {memory: WorkloadMemoryResource}
  XFSSpec: {minAllocationGroupSize: scalar}
