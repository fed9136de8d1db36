//! The management cluster's keys and certificates. Files in `pki/` are generated once, and files in
//! `run/` at each start.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_pki::{
    CertificateAuthority, Endpoint, KeyAlgorithm, PrivateKey, ServingNames, Subject, Validity,
    build_kubeconfig, generate_random_bytes,
};
use jiff::Timestamp;
use serde_json::json;

use crate::cluster::{ADMIN_USER, CONTROLLER_MANAGER_USER, EmbeddedCluster, MANAGER_USER};
use crate::error::EmbeddedClusterError;
use crate::files;
use crate::ports::{LOOPBACK_ADDRESS, Ports};

const MASTERS_GROUP: Option<&str> = Some("system:masters");
/// Certificates are not renewed while the management cluster runs, and never leave this host.
const LIFETIME_DAYS: i32 = 100 * 365;

fn generate_key() -> Result<PrivateKey, EmbeddedClusterError> {
    Ok(PrivateKey::generate(KeyAlgorithm::EcdsaP256)?)
}

impl EmbeddedCluster {
    /// Generates any missing persistent keys, then issues the serving certificates and kubeconfigs.
    pub(crate) fn issue_credentials(&self, ports: Ports) -> Result<(), EmbeddedClusterError> {
        let validity = Validity::from_days(LIFETIME_DAYS, Timestamp::now());
        // etcd has a separate CA, so that it does not accept the manager's client certificate.
        let ca = self.ensure_authority("ca", validity)?;
        let etcd_ca = self.ensure_authority("etcd-ca", validity)?;
        let signing_key =
            self.read_or_generate_file("service-account.key", || Ok(generate_key()?.to_pem()))?;
        files::write(
            &self.runtime_file("service-account.pub"),
            PrivateKey::from_pem(&signing_key)?.to_public_pem(),
        )?;
        self.read_or_generate_file("encryption.json", generate_encryption_configuration)?;

        let endpoint = Endpoint::new(LOOPBACK_ADDRESS, ports.api)?;
        let names = ServingNames::from_endpoint(&endpoint).with_names(["localhost"]);
        for (name, issuer) in [
            ("kube-apiserver", &ca),
            ("webhook", &ca),
            ("etcd", &etcd_ca),
        ] {
            let credential =
                issuer.issue_server_certificate(name, &names, generate_key()?, validity)?;
            files::write(
                &self.runtime_file(&format!("{name}.crt")),
                credential.certificate.pem(),
            )?;
            files::write(
                &self.runtime_file(&format!("{name}.key")),
                credential.key.to_pem(),
            )?;
        }
        for (user, group) in [
            (ADMIN_USER, MASTERS_GROUP),
            (CONTROLLER_MANAGER_USER, MASTERS_GROUP),
            (MANAGER_USER, None),
        ] {
            let credential =
                ca.issue_client_certificate(Subject { user, group }, generate_key()?, validity)?;
            files::write(
                &self.kubeconfig_file(user),
                build_kubeconfig("capyard", &endpoint, ca.certificate(), user, &credential),
            )?;
        }
        self.write_admission_credentials(ports)
    }

    /// Reads the webhook's serving certificate and private key, in that order, as PEM.
    pub fn read_webhook_credential(&self) -> Result<(String, String), EmbeddedClusterError> {
        Ok((
            fs_err::read_to_string(self.runtime_file("webhook.crt"))?,
            fs_err::read_to_string(self.runtime_file("webhook.key"))?,
        ))
    }

    fn ensure_authority(
        &self,
        name: &str,
        validity: Validity,
    ) -> Result<CertificateAuthority, EmbeddedClusterError> {
        let key_file = format!("{name}.key");
        let key = self.read_or_generate_file(&key_file, || Ok(generate_key()?.to_pem()))?;
        let certificate = self.read_or_generate_file(&format!("{name}.crt"), || {
            Ok(CertificateAuthority::new(
                &format!("capyard-{name}"),
                PrivateKey::from_pem(&key)?,
                validity,
            )?
            .certificate()
            .pem()
            .into())
        })?;
        CertificateAuthority::from_pem(&certificate, &key)
            .map_err(|_| EmbeddedClusterError::Corrupt(self.pki_file(&key_file)))
    }

    /// Reads a file in `pki/`. A missing file is generated only if etcd has no data yet, because a
    /// new encryption key would make every stored Secret unreadable.
    fn read_or_generate_file(
        &self,
        name: &str,
        generate: impl FnOnce() -> Result<String, EmbeddedClusterError>,
    ) -> Result<String, EmbeddedClusterError> {
        let path = self.pki_file(name);
        match files::read(&path)? {
            Some(text) => Ok(text),
            None if self.data_directory().exists() => Err(EmbeddedClusterError::Corrupt(path)),
            None => {
                let text = generate()?;
                files::write(&path, &text)?;
                Ok(text)
            }
        }
    }
}

fn generate_encryption_configuration() -> Result<String, EmbeddedClusterError> {
    let key = json!({ "name": "first", "secret": BASE64_STANDARD.encode(generate_random_bytes::<32>()?) });
    let secrets =
        json!({ "resources": ["secrets"], "providers": [{ "secretbox": { "keys": [key] } }] });
    Ok(json!({ "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [secrets] })
        .to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn does_not_regenerate_missing_key_when_etcd_has_data() {
        let home = tempfile::tempdir().unwrap();
        let cluster = EmbeddedCluster::from_home(home.path());
        let ports = cluster.prepare_state_directory().unwrap();
        cluster.issue_credentials(ports).unwrap();
        std::fs::create_dir(cluster.data_directory()).unwrap();
        cluster.issue_credentials(ports).unwrap();

        let key_file = cluster.pki_file("encryption.json");
        std::fs::remove_file(&key_file).unwrap();
        assert!(
            matches!(cluster.issue_credentials(ports), Err(EmbeddedClusterError::Corrupt(path)) if path == key_file)
        );
        assert!(!key_file.exists());
    }
}
