//! Third-party Python programs, installed in the binary cache.

use std::path::PathBuf;
use std::process::Command;

use crate::{CommandOutput, Tools};

const MAAS_PACKAGES: &str = "python-libmaas==0.6.8 setuptools==75.8.0 Jinja2==3.1.6 jsonschema==4.23.0 jsonpatch==1.33 configobj==5.0.9 requests==2.32.3";

/// A Python interpreter and the `PYTHONPATH` of its cached packages.
#[derive(Clone)]
pub struct Python {
    interpreter: PathBuf,
    path: String,
}

impl Python {
    /// Installs the MAAS client and cloud-init. It needs the network, so call it before creating a
    /// sandbox.
    pub fn fetch() -> Self {
        let programs = Tools::fetch().programs;
        let mut python = Self::install_packages(MAAS_PACKAGES);
        let cloud_init = tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(programs.fetch_debian_package("cloud-init"))
            .unwrap();
        python.path += &format!(":{}/usr/lib/python3/dist-packages", cloud_init.display());
        python
    }

    /// Runs `pip install` with `pip_arguments`, which are split at spaces. The result is cached.
    pub fn install_packages(pip_arguments: &str) -> Self {
        let cache = Tools::fetch().programs.cache_directory;
        let output = CommandOutput::capture(
            Command::new("python3")
                .args(["-c", "import sys; print(sys.executable, sys.hexversion)"]),
        )
        .assert_success();
        let (interpreter, version) = output.trim().rsplit_once(' ').unwrap();
        let packages = cache.join(format!(
            "python-{version}-{:x}",
            capyard_api::names::fnv32(pip_arguments.as_bytes())
        ));
        if !packages.exists() {
            let staging_directory = tempfile::tempdir_in(&cache).unwrap();
            CommandOutput::capture(
                Command::new(interpreter)
                    .args(["-m", "pip", "install", "--quiet", "--target"])
                    .arg(staging_directory.path())
                    .args(pip_arguments.split(' ')),
            )
            .assert_success();
            // The rename fails if a concurrent test has installed the same packages.
            let _ = std::fs::rename(staging_directory.path(), &packages);
        }
        Self {
            interpreter: interpreter.into(),
            path: packages.display().to_string(),
        }
    }

    /// Builds a command that runs the Python source text `program`.
    pub fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(&self.interpreter);
        command
            .env_clear()
            .env("PYTHONPATH", &self.path)
            .args(["-c", program]);
        command
    }
}
