//! Maps each program to the package or release archive that provides it.

use std::path::PathBuf;

use capyard_api::KubernetesVersion;
use serde::{Deserialize, Serialize};

use crate::{FetchError, MachineRelease};

/// The Kubernetes version of the embedded management cluster.
pub const DEFAULT_KUBERNETES_VERSION: KubernetesVersion = KubernetesVersion::new(1, 34, 3);
/// The Kubernetes versions that are downloaded as conda packages with a pinned checksum.
pub const PINNED_KUBERNETES_VERSIONS: [KubernetesVersion; 2] =
    [DEFAULT_KUBERNETES_VERSION, KubernetesVersion::new(1, 33, 4)];

/// The file name and SHA-256 checksum of each conda package.
const CONDA_PACKAGES: [(&str, &str); 10] = [
    (
        "kubernetes-server-1.34.3-h6950dcc_0.conda",
        "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    ),
    (
        "kubernetes-node-1.34.3-h6950dcc_0.conda",
        "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    ),
    (
        "kubernetes-client-1.34.3-h6950dcc_0.conda",
        "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    ),
    (
        "kubernetes-server-1.33.4-hc050d84_0.conda",
        "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
    ),
    (
        "kubernetes-node-1.33.4-hc050d84_0.conda",
        "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
    ),
    (
        "kubernetes-client-1.33.4-hc050d84_0.conda",
        "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
    ),
    (
        "runc-1.4.1-hc050d84_0.conda",
        "6966bf948a415cb97c4858720245dfe7083d9ecbd3a5260671bb65f92c891250",
    ),
    (
        "libseccomp-2.6.0-hb03c661_0.conda",
        "5702c323cc6e1b9327f4f2aad32269301a4189944cdc847ee3ac9d6f96694d24",
    ),
    (
        "coredns-1.8.4-ha8f183a_0.tar.bz2",
        "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
    ),
    (
        "cni-plugins-1.3.0-ha8f183a_0.conda",
        "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
    ),
];

// Upstream releases are pinned to the same versions as the packages.
const RUNC_VERSION: &str = "1.4.1";
const CNI_PLUGINS_VERSION: &str = "1.3.0";

/// A third-party executable, library or directory that capyard needs at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Program {
    ApiServer,
    ControllerManager,
    Scheduler,
    Proxy,
    Kubelet,
    Kubeadm,
    Kubectl,
    Etcd,
    CoreDns,
    Containerd,
    ContainerdShim,
    Ctr,
    Runc,
    /// The seccomp library. It is needed only if runc is linked dynamically.
    Libseccomp,
    /// The directory of CNI plugins.
    CniPlugins,
    /// A root file system with nft, iptables and their libraries. Without it, those of the host are
    /// used.
    Firewall,
}

impl Program {
    /// The programs of the embedded management cluster.
    pub const EMBEDDED_CLUSTER: &[Self] = &[Self::Etcd, Self::ApiServer, Self::ControllerManager];
    /// The programs of a `local` machine.
    pub const MACHINE: &[Self] = &[
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Proxy,
        Self::Kubelet,
        Self::Kubeadm,
        Self::Kubectl,
        Self::Etcd,
        Self::CoreDns,
        Self::Containerd,
        Self::ContainerdShim,
        Self::Ctr,
        Self::Runc,
        Self::Libseccomp,
        Self::CniPlugins,
        Self::Firewall,
    ];

    /// Returns the file or directory name of the program.
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Proxy => "kube-proxy",
            Self::Kubelet => "kubelet",
            Self::Kubeadm => "kubeadm",
            Self::Kubectl => "kubectl",
            Self::Etcd => "etcd",
            Self::CoreDns => "coredns",
            Self::Containerd => "containerd",
            Self::ContainerdShim => "containerd-shim-runc-v2",
            Self::Ctr => "ctr",
            Self::Runc => "runc",
            Self::Libseccomp => "libseccomp.so.2",
            Self::CniPlugins => "cni",
            Self::Firewall => "firewall",
        }
    }

    /// Returns the program's path in a `CAPYARD_PROGRAMS` directory. A program that is specific to
    /// the Kubernetes `version` is in a subdirectory named after it.
    pub fn get_relative_path(self, version: &KubernetesVersion) -> PathBuf {
        if self.get_kubernetes_package().is_some() || self.is_newer_than_package(version) {
            self.get_versioned_path(version)
        } else {
            self.name().into()
        }
    }

    /// Returns the path in a `CAPYARD_PROGRAMS` directory that applies only to the Kubernetes
    /// `version`.
    pub(crate) fn get_versioned_path(self, version: &KubernetesVersion) -> PathBuf {
        PathBuf::from(version.to_string()).join(self.name())
    }

    /// Whether the Kubernetes `version` needs a newer release of this program than its package has.
    fn is_newer_than_package(self, version: &KubernetesVersion) -> bool {
        matches!(
            self,
            Self::Etcd | Self::CoreDns | Self::Containerd | Self::ContainerdShim | Self::Ctr
        ) && !MachineRelease::find(version).is_packaged()
    }

    /// If this program is only a dependency of another program, returns that one.
    pub(crate) fn get_dependent_program(self) -> Option<Self> {
        match self {
            Self::Libseccomp => Some(Self::Runc),
            Self::Firewall => Some(Self::Containerd),
            _ => None,
        }
    }

    fn get_kubernetes_package(self) -> Option<&'static str> {
        match self {
            Self::ApiServer | Self::ControllerManager | Self::Scheduler => Some("server"),
            Self::Proxy | Self::Kubelet | Self::Kubeadm => Some("node"),
            Self::Kubectl => Some("client"),
            _ => None,
        }
    }
}

/// The host properties that determine where programs are downloaded from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Platform {
    /// The CPU architecture as a `GOARCH` value, or `None` on an unsupported platform.
    pub architecture: Option<&'static str>,
    /// Whether the host runs Debian 12 or later, which can run the binaries of Debian 13.
    pub is_debian: bool,
}

/// The unit of download and caching: a package or a release file.
pub(crate) struct Bundle {
    /// The name of the bundle's directory in the cache.
    pub name: String,
    pub source: Source,
}

/// The origin of a bundle.
pub(crate) enum Source {
    Conda {
        file: &'static str,
        sha256: &'static str,
    },
    Debian {
        packages: Vec<&'static str>,
        with_dependencies: bool,
    },
    Release {
        directory: String,
        file: String,
        checksums: String,
    },
}

/// A bundle, and the relative path of a program in it.
type BundleMember = (Bundle, String);

impl Bundle {
    pub(crate) fn conda(file: &'static str, sha256: &'static str) -> Self {
        Self {
            name: file
                .rsplit_once('-')
                .map_or(file, |(name, _build)| name)
                .into(),
            source: Source::Conda { file, sha256 },
        }
    }

    pub(crate) fn debian(package: &'static str) -> Self {
        Self {
            name: format!("{package}-debian13"),
            source: Source::Debian {
                packages: vec![package],
                with_dependencies: false,
            },
        }
    }
}

impl Platform {
    /// Detects the platform of this host.
    pub fn detect() -> Self {
        let architecture = match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => Some("amd64"),
            ("linux", "aarch64") => Some("arm64"),
            _ => None,
        };
        let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
        let get_field = |name| {
            release
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(|value| value.trim_matches('"'))
        };
        let is_supported_version = get_field("VERSION_ID=")
            .is_none_or(|version| version.parse().is_ok_and(|version: u32| version >= 12));
        Self {
            architecture,
            is_debian: get_field("ID=") == Some("debian") && is_supported_version,
        }
    }

    /// Returns the bundle that provides `program`, or `None` if this platform does not need it.
    pub(crate) fn find_bundle(
        self,
        program: Program,
        version: &KubernetesVersion,
    ) -> Result<Option<BundleMember>, FetchError> {
        let architecture = self
            .architecture
            .ok_or_else(|| FetchError::Unavailable(program.name().into()))?;
        if program.is_newer_than_package(version) {
            return Ok(find_upstream_release_member(program, version, architecture));
        }
        if architecture == "amd64"
            && let Some(member) = find_conda_member(program, version)
        {
            return Ok(Some(member));
        }
        if self.is_debian
            && let Some(member) = find_debian_member(program)
        {
            return Ok(Some(member));
        }
        Ok(find_upstream_release_member(program, version, architecture))
    }
}

fn find_conda_member(program: Program, version: &KubernetesVersion) -> Option<BundleMember> {
    let (stem, directory) = match program {
        Program::Runc => ("runc-".into(), "bin"),
        Program::Libseccomp => ("libseccomp-".into(), "lib"),
        Program::CoreDns => ("coredns-".into(), "bin"),
        Program::CniPlugins => ("cni-plugins-".into(), "lib"),
        _ => (
            format!(
                "kubernetes-{}-{}-",
                program.get_kubernetes_package()?,
                version.to_string().trim_start_matches('v')
            ),
            "bin",
        ),
    };
    let (file, sha256) = CONDA_PACKAGES
        .into_iter()
        .find(|(file, _)| file.starts_with(&stem))?;
    Some((
        Bundle::conda(file, sha256),
        format!("{directory}/{}", program.name()),
    ))
}

fn find_debian_member(program: Program) -> Option<BundleMember> {
    let package = match program {
        Program::Etcd => "etcd-server",
        Program::Containerd | Program::ContainerdShim | Program::Ctr => "containerd",
        Program::Firewall => {
            let source = Source::Debian {
                packages: vec!["iptables", "nftables", "netbase"],
                with_dependencies: true,
            };
            return Some((
                Bundle {
                    name: "firewall-debian13".into(),
                    source,
                },
                String::new(),
            ));
        }
        _ => return None,
    };
    Some((
        Bundle::debian(package),
        format!("usr/bin/{}", program.name()),
    ))
}

fn find_upstream_release_member(
    program: Program,
    version: &KubernetesVersion,
    architecture: &str,
) -> Option<BundleMember> {
    let format_github_directory =
        |project: &str, version: &str| format!("github.com/{project}/releases/download/v{version}");
    let name = program.name();
    let &MachineRelease {
        etcd_version,
        containerd_version,
        coredns_version,
        ..
    } = MachineRelease::find(version);
    // A checksum file name that starts with a dot is a suffix to the name of the release file.
    let (bundle, directory, file, checksums, member) = match program {
        Program::Libseccomp | Program::Firewall => return None,
        Program::Etcd => {
            let stem = format!("etcd-v{etcd_version}-linux-{architecture}");
            (
                format!("etcd-{etcd_version}"),
                format_github_directory("etcd-io/etcd", etcd_version),
                format!("{stem}.tar.gz"),
                "SHA256SUMS",
                format!("{stem}/etcd"),
            )
        }
        Program::Containerd | Program::ContainerdShim | Program::Ctr => {
            let stem = format!("containerd-{containerd_version}");
            let file = format!("{stem}-linux-{architecture}.tar.gz");
            (
                stem,
                format_github_directory("containerd/containerd", containerd_version),
                file,
                ".sha256sum",
                format!("bin/{name}"),
            )
        }
        Program::Runc => {
            let file = format!("runc.{architecture}");
            (
                format!("runc-{RUNC_VERSION}"),
                format_github_directory("opencontainers/runc", RUNC_VERSION),
                file.clone(),
                "runc.sha256sum",
                file,
            )
        }
        Program::CoreDns => {
            let file = format!("coredns_{coredns_version}_linux_{architecture}.tgz");
            (
                format!("coredns-{coredns_version}"),
                format_github_directory("coredns/coredns", coredns_version),
                file,
                ".sha256",
                name.into(),
            )
        }
        Program::CniPlugins => {
            let file = format!("cni-plugins-linux-{architecture}-v{CNI_PLUGINS_VERSION}.tgz");
            (
                format!("cni-plugins-{CNI_PLUGINS_VERSION}"),
                format_github_directory("containernetworking/plugins", CNI_PLUGINS_VERSION),
                file,
                ".sha256",
                String::new(),
            )
        }
        _ => (
            format!("{name}-{version}"),
            format!("dl.k8s.io/release/{version}/bin/linux/{architecture}"),
            name.into(),
            ".sha256",
            name.into(),
        ),
    };
    let checksums = if checksums.starts_with('.') {
        format!("{file}{checksums}")
    } else {
        checksums.into()
    };
    Some((
        Bundle {
            name: format!("{bundle}-{architecture}"),
            source: Source::Release {
                directory,
                file,
                checksums,
            },
        },
        member,
    ))
}
