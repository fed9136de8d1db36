//! The Secret `<cluster>-talos`: the cluster's keys, and the version contract for configs without a
//! `talosVersion`.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use capyard_api::builtin::Secret;
use capyard_api::{Cluster, Machine, Resource};
use capyard_control_plane::secrets::{build_key_metadata, build_secret_lost_error};
use capyard_findings::Failure;
use capyard_findings::codes::SECRET_KEY_MISSING;
use capyard_manifest::to_yaml;
use capyard_pki::{CertificateAuthority, KeyAlgorithm, Subject, Validity};
use capyard_runtime::{Action, ActionKey, KeyGenerator, ReconcileContext, ReconcileError};
use serde_json::json;

use super::contract_annotation::{TALOS_CONTRACT, get_recorded_contract};
use super::{get_and_reown_secret, parse_yaml_key};
use crate::api::TalosConfigSpec;
use crate::config::{Bundle, Certificates, Feature, KeyPair, MachineConfig, VersionContract};

const BUNDLE_KEY: &str = "bundle";

fn format_bundle_secret_name(cluster: &Cluster) -> String {
    format!("{}-talos", cluster.name())
}

/// Returns the bundle and the cluster's version contract. Waits if the Secret does not exist.
pub(crate) fn get_required_bundle(
    cluster: &Cluster,
    spec: &TalosConfigSpec,
    cx: &mut ReconcileContext,
) -> Result<(Bundle, VersionContract), ReconcileError> {
    let secret =
        cx.get_object_or_wait::<Secret>(cluster.namespace(), &format_bundle_secret_name(cluster))?;
    Ok((
        parse_bundle(&secret, cx)?,
        record_contract(&secret, cluster, spec, cx)?,
    ))
}

pub(crate) fn ensure_bundle(
    cluster: &Cluster,
    spec: &TalosConfigSpec,
    may_create: bool,
    cx: &mut ReconcileContext,
) -> Result<Bundle, ReconcileError> {
    let name = format_bundle_secret_name(cluster);
    let Some(secret) = get_and_reown_secret(cluster, &name, cx)? else {
        if !may_create {
            let fix = "recreate the Secret from a control-plane machine's bootstrap data, as `capyard explain secret-lost` describes";
            return Err(build_secret_lost_error(&name, fix));
        }
        let mut metadata = build_key_metadata(cluster, &name, cluster);
        let contract = select_initial_contract(cluster, spec, cx)?;
        metadata
            .annotations
            .insert(TALOS_CONTRACT.into(), contract.to_string());
        let bundle = generate_bundle(cluster, contract, cx)?;
        cx.create(&Secret::new(metadata).with_data(BUNDLE_KEY, to_yaml(&json!(bundle))));
        // Requeue, so that the following steps read the stored Secret.
        return Err(ReconcileError::Requeue);
    };
    record_contract(&secret, cluster, spec, cx)?;
    parse_bundle(&secret, cx)
}

/// Returns the recorded version contract. Records one if there is none, as on a bundle from
/// upstream or from the user.
fn record_contract(
    secret: &Secret,
    cluster: &Cluster,
    spec: &TalosConfigSpec,
    cx: &mut ReconcileContext,
) -> Result<VersionContract, ReconcileError> {
    let recorded = get_recorded_contract(&secret.metadata);
    let contract = recorded.map_or_else(|| select_initial_contract(cluster, spec, cx), Ok)?;
    cx.set_annotation(secret, TALOS_CONTRACT, contract.to_string());
    Ok(contract)
}

/// Selects `talosVersion`. Without it, selects the newest contract for which the patches of `spec`
/// are valid, up to the oldest Talos version that a Node runs.
fn select_initial_contract(
    cluster: &Cluster,
    spec: &TalosConfigSpec,
    cx: &mut ReconcileContext,
) -> Result<VersionContract, ReconcileError> {
    if let Some(contract) = spec.parse_contract() {
        return Ok(contract.clamp_to_supported());
    }
    let parse_talos_version = |machine: &Arc<Machine>| {
        machine
            .status
            .node_info
            .as_ref()?
            .os_image
            .strip_prefix("Talos (")?
            .parse::<VersionContract>()
            .ok()
    };
    let oldest_version = cx
        .list_by_cluster::<Machine>(cluster)?
        .iter()
        .filter_map(parse_talos_version)
        .min();
    let max_contract = oldest_version
        .unwrap_or(VersionContract::MAX_SUPPORTED)
        .clamp_to_supported();
    Ok(MachineConfig::build_newest_valid_sample(spec, max_contract)
        .map_or(max_contract, |(contract, _)| contract))
}

fn parse_bundle(secret: &Arc<Secret>, cx: &mut ReconcileContext) -> Result<Bundle, ReconcileError> {
    let parse = |secret: &Secret| {
        let parse_key = |key| parse_yaml_key(secret, key);
        let parse_legacy_keys = || json!({ "certs": parse_key("certs"), "secrets": parse_key("kubeSecrets"), "trustdinfo": parse_key("trustdInfo") });
        serde_json::from_value::<Bundle>(parse_key(BUNDLE_KEY).unwrap_or_else(parse_legacy_keys))
            .ok()
    };
    cx.parse_secret(secret, "talos-bundle", parse)?
        .ok_or_else(|| {
            let fix = "store the output of `talosctl gen secrets` under the key `bundle`";
            ReconcileError::blocked(
                SECRET_KEY_MISSING,
                format!("{} contains no Talos secrets bundle", secret.display_name()),
                fix,
            )
        })
}

/// Returns the key algorithms of the Talos API's CA and of the other CAs.
fn select_ca_algorithms(contract: VersionContract) -> [KeyAlgorithm; 2] {
    if contract.has_feature(Feature::P384Authorities) {
        [KeyAlgorithm::EcdsaP384; 2]
    } else {
        [KeyAlgorithm::Ed25519, KeyAlgorithm::EcdsaP256]
    }
}

fn generate_bundle(
    cluster: &Cluster,
    contract: VersionContract,
    cx: &mut ReconcileContext,
) -> Result<Bundle, ReconcileError> {
    let [os_algorithm, kubernetes_algorithm] = select_ca_algorithms(contract);
    let action = GenerateCertificates {
        os: cx.create_key_generator(os_algorithm),
        kubernetes: cx.create_key_generator(kubernetes_algorithm),
        service_accounts: cx.create_key_generator(KeyAlgorithm::Rsa4096),
        validity: Validity::from_days(3650, cx.now()),
    };
    let key = format!("talos/keys/{}/{}", cluster.namespace(), cluster.name());
    let mut bundle = Bundle {
        certs: cx
            .start_action(ActionKey::new(key), action)
            .or_wait("the cluster's keys to be generated")?,
        ..Bundle::default()
    };

    let mut generate_random_bytes =
        || hex::decode(cx.generate_random_string(64, "0123456789abcdef")).unwrap_or_default();
    bundle.cluster.id = BASE64_URL_SAFE.encode(generate_random_bytes());
    bundle.cluster.secret = BASE64_STANDARD.encode(generate_random_bytes());
    bundle.secrets.secretboxencryptionsecret = BASE64_STANDARD.encode(generate_random_bytes());
    bundle.secrets.bootstraptoken = cx.generate_bootstrap_token();
    bundle.trustdinfo.token = cx.generate_bootstrap_token();
    Ok(bundle)
}

struct GenerateCertificates {
    os: KeyGenerator,
    kubernetes: KeyGenerator,
    service_accounts: KeyGenerator,
    validity: Validity,
}

impl GenerateCertificates {
    async fn generate_ca(
        &self,
        organization: Option<&str>,
        keys: &KeyGenerator,
    ) -> Result<KeyPair, Failure> {
        let authority = CertificateAuthority::with_subject(
            Subject {
                user: "",
                group: organization,
            },
            keys.generate().await?,
            self.validity,
        )?;
        Ok(KeyPair::from_pem(
            authority.certificate().pem(),
            &authority.key().to_traditional_pem()?,
        ))
    }
}

impl Action for GenerateCertificates {
    type Output = Certificates;

    async fn run(self) -> Result<Certificates, Failure> {
        Ok(Certificates {
            os: self.generate_ca(Some("talos"), &self.os).await?,
            etcd: self.generate_ca(Some("etcd"), &self.kubernetes).await?,
            k8s: self
                .generate_ca(Some("kubernetes"), &self.kubernetes)
                .await?,
            k8saggregator: self.generate_ca(None, &self.kubernetes).await?,
            k8sserviceaccount: KeyPair::from_pem(
                "",
                &self
                    .service_accounts
                    .generate()
                    .await?
                    .to_traditional_pem()?,
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use capyard_pki::PrivateKey;

    use super::*;

    #[test]
    fn selects_p384_authorities_from_talos_1_15() {
        let select = |minor| select_ca_algorithms(VersionContract(1, minor));
        assert_eq!(select(14), [KeyAlgorithm::Ed25519, KeyAlgorithm::EcdsaP256]);
        assert_eq!(select(15), [KeyAlgorithm::EcdsaP384; 2]);
    }

    #[test]
    fn stored_p384_authority_issues_client_certificates() {
        let validity = Validity::from_days(1, jiff::Timestamp::UNIX_EPOCH);
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP384).unwrap();
        let stored_key = key.to_traditional_pem().unwrap();
        assert!(stored_key.starts_with("-----BEGIN EC PRIVATE KEY-----\n"));

        let authority = CertificateAuthority::new("talos", key, validity).unwrap();
        let authority =
            CertificateAuthority::from_pem(authority.certificate().pem(), &stored_key).unwrap();
        let admin = Subject {
            user: "",
            group: Some("os:admin"),
        };
        let client_key = PrivateKey::generate(KeyAlgorithm::Ed25519).unwrap();
        authority
            .issue_client_certificate(admin, client_key, validity)
            .unwrap();
    }
}
