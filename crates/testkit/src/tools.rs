//! The external programs that tests and fakes run. They are fetched before the sandbox disables the
//! network.

use std::path::PathBuf;

use capyard_binary_cache::{BinaryCache, DEFAULT_KUBERNETES_VERSION, Program, ProgramPaths};

const TALOSCTL: (&str, &str) = (
    "talosctl-1.12.6-hfc2019e_0.conda",
    "4a371913de786d5ec602f9431ec5710a81dc7f67d48ae23bd4ca284fd630bcff",
);

/// The paths of the cached external programs.
#[derive(Clone)]
pub struct Tools {
    pub talosctl: PathBuf,
    /// The official Hetzner Cloud CLI.
    pub hcloud: PathBuf,
    pub(crate) busybox: PathBuf,
    pub(crate) programs: BinaryCache,
    pub(crate) located: ProgramPaths,
}

impl Tools {
    /// Downloads each program that is not yet in `CAPYARD_CACHE`.
    pub fn fetch() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let cache = std::env::var_os("CAPYARD_CACHE").map_or_else(
            || std::env::home_dir().unwrap().join(".cache/capyard"),
            PathBuf::from,
        );
        let programs = BinaryCache::from_env(cache);
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            Self {
                located: programs
                    .fetch(
                        &[Program::Kubectl, Program::Etcd, Program::ApiServer],
                        &DEFAULT_KUBERNETES_VERSION,
                        &(),
                    )
                    .await
                    .unwrap(),
                talosctl: programs
                    .fetch_conda_package(TALOSCTL.0, TALOSCTL.1)
                    .await
                    .unwrap()
                    .join("bin/talosctl"),
                hcloud: programs
                    .fetch_debian_package("hcloud-cli")
                    .await
                    .unwrap()
                    .join("usr/bin/hcloud"),
                busybox: programs
                    .fetch_debian_package("busybox-static")
                    .await
                    .unwrap()
                    .join("usr/bin/busybox"),
                programs,
            }
        })
    }
}
