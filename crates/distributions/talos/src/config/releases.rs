//! The table of everything that depends on the Talos version. To support a release, add its row,
//! and add its keys to `keys.yaml`.

use std::ops::RangeInclusive;

use capyard_runtime::DistributionRelease;

use super::VersionContract;

/// A behaviour that one release introduced, and that every later release has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Feature {
    /// A worker's config has `cluster.clusterName`.
    ClusterNameOnWorkers,
    /// CoreDNS forwards to the host's resolver.
    ForwardedKubeDns,
    /// Control-plane Nodes have the label that excludes them from external load balancers.
    LoadBalancerExclusion,
    /// Talos decodes gzipped, base64-encoded user data.
    GzipUserData,
    /// The hostname is in HostnameConfig, so every config has several documents.
    HostnameDocument,
    /// RBAC, apid's key usage check, the removal of PodSecurityPolicy and the endpoint's subject
    /// alternative name need no key.
    ImplicitDefaults,
    /// GRUB uses the kernel command line of the unified kernel image.
    UkiCommandLine,
    /// An empty `machine.network` is omitted.
    NoEmptyNetwork,
    /// The Kubernetes, discovery and DNS settings are in documents of their own.
    KubernetesDocuments,
    /// A patch may delete an absent document, replaces the search domains, and can set an argument
    /// to the empty string.
    RevisedPatchRules,
    /// The etcd settings are in documents of their own.
    EtcdDocuments,
    /// Every CA has an ECDSA P-384 key, instead of P-256 or, for the Talos API, Ed25519.
    P384Authorities,
    /// Talos polls the SMART status of the disks.
    DiskMonitoring,
    /// KubePrism checks the readiness of each API server.
    KubePrismReadinessCheck,
    /// Memory is reserved for Talos's own services.
    ReservedMemory,
    /// A worker checks the extended key usage of trustd's certificate.
    TrustdKeyUsageCheck,
}

/// A minor release of Talos, and what it added to the previous one.
pub(crate) struct Release {
    pub contract: VersionContract,
    /// The Kubernetes 1.x minor versions that it runs.
    pub kubernetes_minors: RangeInclusive<u64>,
    /// The major and minor version of its default etcd.
    pub etcd_version: (u64, u64),
    features: &'static [Feature],
    /// The roles of the Talos API.
    pub roles: &'static [&'static str],
    /// Document kinds, and key paths in a document or in the main document, separated by
    /// whitespace. In a path, `*` is any key, and a final `[]` is a value that is a list.
    pub keys: &'static str,
}

/// The supported releases, oldest first.
pub(crate) const RELEASES: &[Release] = &[
    Release {
        contract: VersionContract(1, 7),
        kubernetes_minors: 25..=30,
        etcd_version: (3, 5),
        features: &[],
        roles: &[
            "os:admin",
            "os:operator",
            "os:reader",
            "os:etcd:backup",
            "os:impersonator",
        ],
        keys: "",
    },
    Release {
        contract: VersionContract(1, 8),
        kubernetes_minors: 26..=31,
        etcd_version: (3, 5),
        features: &[
            Feature::ClusterNameOnWorkers,
            Feature::ForwardedKubeDns,
            Feature::LoadBalancerExclusion,
        ],
        roles: &[],
        keys: "TrustedRootsConfig VolumeConfig machine.network.interfaces.bridge.vlan
            machine.nodeAnnotations",
    },
    Release {
        contract: VersionContract(1, 9),
        kubernetes_minors: 27..=32,
        etcd_version: (3, 5),
        features: &[Feature::GzipUserData],
        roles: &[],
        keys: "cluster.apiServer.authorizationConfig machine.baseRuntimeSpecOverrides
            machine.features.imageCache machine.features.nodeAddressSortAlgorithm
            machine.network.interfaces.bridgePort machine.network.searchDomains
            machine.network.interfaces.deviceSelector.permanentAddr
            machine.registries.mirrors.*.skipFallback",
    },
    Release {
        contract: VersionContract(1, 10),
        kubernetes_minors: 28..=33,
        etcd_version: (3, 5),
        features: &[],
        roles: &[],
        keys: "EthernetConfig PCIDriverRebindConfig SideroLinkConfig.uniqueToken UserVolumeConfig",
    },
    Release {
        contract: VersionContract(1, 11),
        kubernetes_minors: 29..=34,
        etcd_version: (3, 6),
        features: &[],
        roles: &[],
        keys: "ExistingVolumeConfig RawVolumeConfig SwapVolumeConfig
            UserVolumeConfig.encryption.keys.lockToState
            UserVolumeConfig.filesystem.projectQuotaSupport VolumeConfig.encryption ZswapConfig",
    },
    Release {
        contract: VersionContract(1, 12),
        kubernetes_minors: 30..=35,
        etcd_version: (3, 6),
        features: &[
            Feature::HostnameDocument,
            Feature::ImplicitDefaults,
            Feature::UkiCommandLine,
        ],
        roles: &[],
        keys: "BondConfig BridgeConfig DHCPv4Config DHCPv6Config DummyLinkConfig
            EthernetConfig.wakeOnLan HCloudVIPConfig HostnameConfig Layer2VIPConfig
            LinkAliasConfig LinkConfig OOMConfig RegistryAuthConfig RegistryMirrorConfig
            RegistryTLSConfig ResolverConfig StaticHostConfig TimeSyncConfig
            UserVolumeConfig.volumeType VLANConfig WireguardConfig
            machine.install.grubUseUKICmdline",
    },
    Release {
        contract: VersionContract(1, 13),
        kubernetes_minors: 31..=36,
        etcd_version: (3, 6),
        features: &[Feature::NoEmptyNetwork],
        roles: &["os:image:verifier", "os:meta:writer"],
        keys: "BlackholeRouteConfig EnvironmentConfig ExternalVolumeConfig KubeSpanConfig
            RoutingRuleConfig TCPProbeConfig UserVolumeConfig.mount VRFConfig VolumeConfig.mount
            ImageVerificationConfig cluster.network.cni.flannel.kubeNetworkPoliciesEnabled
            cluster.*.extraArgs.*.[] machine.kubelet.extraArgs.*.[]",
    },
    Release {
        contract: VersionContract(1, 14),
        kubernetes_minors: 32..=37,
        etcd_version: (3, 7),
        features: &[Feature::KubernetesDocuments, Feature::RevisedPatchRules],
        roles: &[],
        keys: "BGPInstanceConfig CRIBaseRuntimeSpecConfig CRICustomizationConfig ContainerConfig
            DHCPv4Config.ignoreRoutes DiscoveryIdentityConfig DiscoveryServiceConfig EtcFileConfig
            ExistingVolumeConfig.scrub ExistingVolumeConfig.trim FilesystemScrubConfig
            FilesystemTrimConfig HTTPProbeConfig ImageCacheConfig KernelModuleConfig
            KubeAPIServerCAConfig KubeAPIServerConfig KubeAdmissionControlConfig
            KubeAggregatorCAConfig KubeAuditPolicyConfig KubeAuthenticationConfig
            KubeAuthorizerConfig KubeClusterConfig KubeControllerManagerConfig KubeCoreDNSConfig
            KubeCredentialProviderConfig KubeEtcdEncryptionConfig KubeExternalManifestConfig
            KubeFlannelCNIConfig KubeInlineManifestConfig KubeNetworkConfig KubeNodeConfig
            KubePrismConfig KubeProxyConfig KubeSchedulerConfig KubeServiceAccountConfig
            KubeStaticPodConfig KubeTalosAPIAccessConfig KubeletConfig LVMLogicalVolumeConfig
            LVMVolumeGroupConfig RAIDArrayConfig RawVolumeConfig.encryption.allowDiscards
            ResolverConfig.hostDNS ResolverConfig.nameservers.protocol
            ResolverConfig.nameservers.tlsServerName SecurityProfileConfig
            SwapVolumeConfig.encryption.allowDiscards SysctlConfig SysfsConfig
            TimeSyncConfig.ntp.useNTS UdevRulesConfig UnattendedInstallConfig
            UserVolumeConfig.encryption.allowDiscards UserVolumeConfig.filesystem.xfs
            UserVolumeConfig.scrub UserVolumeConfig.trim VethConfig
            VolumeConfig.encryption.allowDiscards VolumeConfig.filesystem
            VolumeConfig.mount.disableAccessTime VolumeConfig.scrub VolumeConfig.trim",
    },
    Release {
        contract: VersionContract(1, 15),
        kubernetes_minors: 33..=38,
        etcd_version: (3, 7),
        features: &[
            Feature::EtcdDocuments,
            Feature::P384Authorities,
            Feature::DiskMonitoring,
            Feature::KubePrismReadinessCheck,
            Feature::ReservedMemory,
            Feature::TrustdKeyUsageCheck,
        ],
        roles: &["os:content-library:reader", "os:content-library:writer"],
        keys: "BGPInstanceConfig.neighbors.authPassword BGPInstanceConfig.neighbors.ebgpMultiHop
            BGPInstanceConfig.neighbors.gracefulRestart BondConfig.addresses.scope
            BondConfig.primary BridgeConfig.addresses.scope CPUPartitionConfig CPUScalingConfig
            ContainerConfig.dependsOn.containers.condition
            ContainerConfig.dependsOn.containers.name ContainerConfig.dependsOn.network
            ContainerConfig.devices ContainerConfig.lifecycle ContainerConfig.mounts.volume
            ContainerConfig.resources.limits.swap ContainerConfig.security.readOnlyRootFS
            ContainerConfig.security.seccompProfile ContentLibraryConfig DiskSMARTConfig
            DummyLinkConfig.addresses.scope EtcdCAConfig EtcdMemberConfig
            EthernetConfig.flowControl EthernetConfig.selector
            ExistingVolumeConfig.trim.chunkDelay ExistingVolumeConfig.trim.chunkSize
            ExistingVolumeConfig.trim.minLength ExternalVolumeConfig.mount.nfs
            FilesystemTrimConfig.chunkDelay FilesystemTrimConfig.chunkSize
            FilesystemTrimConfig.minLength InlineDataVolumeConfig KubeAuthenticationWebhookConfig
            KubeAuthorizerConfig.kubeconfig KubeCredentialProviderConfig.configFiles
            KubeFlannelCNIConfig.healthzPort KubeFlannelCNIConfig.kubeNetworkPoliciesArgs
            KubePrismConfig.readinessCheck KubeSpanConfig.filters.peerEndpoints
            LinkConfig.addresses.scope MacVLANConfig NetworkLinkIngressConfig
            ResolverConfig.hostDNS.logLevel SeccompProfileConfig
            SecurityProfileConfig.ignoreCtrlAltDelete SecurityProfileConfig.selinuxCategories
            StaticEndpointsConfig StoragePoolConfig UserVolumeConfig.mount.group
            UserVolumeConfig.mount.mode UserVolumeConfig.mount.owner
            UserVolumeConfig.trim.chunkDelay UserVolumeConfig.trim.chunkSize
            UserVolumeConfig.trim.minLength VLANConfig.addresses.scope VRFConfig.addresses.scope
            VXLANConfig VethConfig.addresses.scope VethConfig.peer.addresses.scope
            VirtualMachineConfig VirtualMachineProfileConfig VolumeConfig.trim.chunkDelay
            VolumeConfig.trim.chunkSize VolumeConfig.trim.minLength
            WireguardConfig.addresses.scope WorkloadResourceConfig
            machine.features.trustdCheckExtKeyUsage",
    },
];

/// Lists each release with its Kubernetes versions.
pub(crate) fn list_releases() -> impl Iterator<Item = DistributionRelease> {
    RELEASES.iter().map(|release| DistributionRelease {
        distribution: "talos",
        version: release.contract.to_string(),
        kubernetes_minors: Some(release.kubernetes_minors.clone()),
    })
}

impl VersionContract {
    /// The oldest release for which configs can be generated.
    pub const MIN_SUPPORTED: Self = RELEASES[0].contract;
    /// The newest known release. A newer one is assumed to behave like it.
    pub const MAX_SUPPORTED: Self = RELEASES[RELEASES.len() - 1].contract;

    /// Clamps this version to the range of known releases.
    pub fn clamp_to_supported(self) -> Self {
        self.clamp(Self::MIN_SUPPORTED, Self::MAX_SUPPORTED)
    }

    /// Whether this release is newer than the table, and so may have unknown keys and roles.
    pub(crate) fn is_newer_than_known(self) -> bool {
        self > Self::MAX_SUPPORTED
    }

    pub(crate) fn has_feature(self, feature: Feature) -> bool {
        RELEASES
            .iter()
            .any(|release| release.contract <= self && release.features.contains(&feature))
    }

    /// Returns the Kubernetes 1.x minor versions that the nearest known release runs.
    pub(crate) fn get_kubernetes_minors(self) -> RangeInclusive<u64> {
        let release = RELEASES.iter().rfind(|release| release.contract <= self);
        release.unwrap_or(&RELEASES[0]).kubernetes_minors.clone()
    }
}
