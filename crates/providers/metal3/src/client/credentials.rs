//! The manager's credentials for Ironic. Files are read for each request, so a rotation needs no
//! restart.

use std::path::{Path, PathBuf};

use capyard_provider_sdk::transport::{Authorization, TlsConfig};
use secrecy::SecretString;

/// The environment values and files that hold the credentials.
#[derive(Clone)]
pub(super) struct CredentialSources {
    /// The username and password from the environment.
    pub basic_auth: Option<Authorization>,
    /// Contains the files `username` and `password`, which take precedence over `basic_auth`.
    pub auth_directory: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

pub(super) struct Credentials {
    pub authorization: Option<Authorization>,
    pub tls: TlsConfig,
}

impl CredentialSources {
    /// Returns the current credentials without blocking the async runtime.
    pub(super) async fn load_credentials(&self) -> Result<Credentials, String> {
        let paths = [
            &self.auth_directory,
            &self.ca_file,
            &self.certificate_file,
            &self.key_file,
        ];
        // A simulation configures no files, and a second thread would make it nondeterministic.
        if paths.into_iter().all(Option::is_none) {
            return self.read_credentials();
        }
        let sources = self.clone();
        tokio::task::spawn_blocking(move || sources.read_credentials())
            .await
            .map_err(|error| error.to_string())?
    }

    /// Blocks on file I/O. The error names the file that cannot be read.
    pub(super) fn read_credentials(&self) -> Result<Credentials, String> {
        let read_optional =
            |path: &Option<PathBuf>| path.as_deref().map(read_trimmed_file).transpose();
        let authorization = match &self.auth_directory {
            Some(directory) => Some(Authorization::Basic {
                username: read_trimmed_file(&directory.join("username"))?,
                password: read_trimmed_file(&directory.join("password"))?.into(),
            }),
            None => self.basic_auth.clone(),
        };
        let identity = read_optional(&self.certificate_file)?
            .zip(read_optional(&self.key_file)?)
            .map(|(certificate, key)| SecretString::from(format!("{certificate}\n{key}\n")));
        Ok(Credentials {
            authorization,
            tls: TlsConfig {
                ca: read_optional(&self.ca_file)?,
                identity,
            },
        })
    }
}

fn read_trimmed_file(path: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim().into())
}
