//! Reads a region's URL, API key and CA from a Secret or from the environment.

use capyard_api::builtin::Secret;
use capyard_findings::Blocker;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_provider_sdk::codes::CREDENTIALS_MISSING;
use capyard_provider_sdk::credentials::Fingerprint;
use capyard_provider_sdk::http::check_url;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

/// The name that upstream gives the credentials Secret. It is read from each cluster's namespace.
pub(crate) const SECRET_NAME: &str = "capmaas-manager-bootstrap-credentials";

// These are both the environment variables and the keys of the Secret.
pub(crate) const ENDPOINT_VARIABLE: &str = "MAAS_ENDPOINT";
pub(crate) const API_KEY_VARIABLE: &str = "MAAS_API_KEY";
const CA_CERT_VARIABLE: &str = "MAAS_CA_CERT";

pub(super) const ENDPOINT_FORMAT: &str =
    "http://host:5240/MAAS, or with TLS as https://host:5443/MAAS";

/// The address of a region, and the API key for it.
#[derive(Clone)]
pub(super) struct Credentials {
    /// The API's base URL, which ends in `/api/2.0/`.
    pub url: Url,
    pub api_key: ApiKey,
    /// A PEM-encoded CA, for a region whose certificate the system does not trust.
    pub ca: Option<String>,
}

/// The three colon-separated parts of `MAAS_API_KEY`.
#[derive(Clone)]
pub(super) struct ApiKey {
    pub consumer_key: SecretString,
    pub token_key: SecretString,
    pub token_secret: SecretString,
}

impl ApiKey {
    fn parse(text: &str) -> Option<Self> {
        let parts = Vec::from_iter(text.trim().split(':').map(SecretString::from));
        let [consumer_key, token_key, token_secret] = parts.try_into().ok()?;
        Some(Self {
            consumer_key,
            token_key,
            token_secret,
        })
    }
}

impl Credentials {
    /// Returns `None` if neither `MAAS_ENDPOINT` nor `MAAS_API_KEY` is set.
    pub(super) fn from_env() -> Option<Result<Self, Blocker>> {
        let get_variable = |name: &str| std::env::var(name).ok();
        if get_variable(ENDPOINT_VARIABLE).is_none() && get_variable(API_KEY_VARIABLE).is_none() {
            return None;
        }
        Some(Self::from_variables(
            "the manager's environment",
            get_variable,
        ))
    }

    pub(super) fn from_secret(secret: &Secret) -> Result<Self, Blocker> {
        Self::from_variables(&format!("Secret {SECRET_NAME}"), |key| {
            secret.get_str(key).map(Into::into)
        })
    }

    /// `source` names the origin of the variables in messages.
    fn from_variables(
        source: &str,
        get_variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Blocker> {
        let build_blocker = |name: &str, fix: &str| {
            Blocker::new(
                CREDENTIALS_MISSING,
                format!("{name} is missing or invalid in {source}"),
                fix,
            )
        };
        let url = get_variable(ENDPOINT_VARIABLE).and_then(|text| parse_endpoint(&text));
        let url = url.ok_or_else(|| {
            build_blocker(
                ENDPOINT_VARIABLE,
                &format!("set {ENDPOINT_VARIABLE} in the format {ENDPOINT_FORMAT}"),
            )
        })?;
        if let Err(error) = check_url(&url) {
            let cause = format!(
                "{ENDPOINT_VARIABLE} in {source} is not a permitted connection target: {error}"
            );
            return Err(Blocker::new(
                INVALID_VALUE,
                cause,
                "use a routable address of the region controller",
            ));
        }
        let api_key = get_variable(API_KEY_VARIABLE).and_then(|text| ApiKey::parse(&text));
        let api_key = api_key.ok_or_else(|| {
            build_blocker(
                API_KEY_VARIABLE,
                "set MAAS_API_KEY in the format consumer_key:token_key:token_secret",
            )
        })?;
        Ok(Self {
            url,
            api_key,
            ca: get_variable(CA_CERT_VARIABLE).filter(|pem| !pem.is_empty()),
        })
    }

    pub(super) fn to_fingerprint(&self) -> Fingerprint {
        Fingerprint::new(&[
            self.url.as_str(),
            self.api_key.consumer_key.expose_secret(),
            self.api_key.token_key.expose_secret(),
            self.api_key.token_secret.expose_secret(),
            self.ca.as_deref().unwrap_or_default(),
        ])
    }
}

/// Parses an HTTP or HTTPS URL, and appends `/api/2.0/` unless it already ends in that.
fn parse_endpoint(text: &str) -> Option<Url> {
    let root = text
        .trim()
        .trim_end_matches('/')
        .trim_end_matches("/api/2.0");
    Url::parse(&format!("{root}/api/2.0/"))
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
}

/// Builds the blocker for a `namespace` without the Secret, on a manager without the variables.
pub(super) fn build_missing_credentials_blocker(namespace: &str) -> Blocker {
    let fix = format!(
        "create Secret {SECRET_NAME} in namespace {namespace}, with the keys {ENDPOINT_VARIABLE} and {API_KEY_VARIABLE}"
    );
    Blocker::new(
        CREDENTIALS_MISSING,
        "no MAAS endpoint and API key are configured",
        fix,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_credentials(endpoint: &str) -> Result<Credentials, Blocker> {
        let secret = Secret::default()
            .with_data(ENDPOINT_VARIABLE, endpoint)
            .with_data(API_KEY_VARIABLE, "consumer:token:secret");
        Credentials::from_secret(&secret)
    }

    #[test]
    fn rejects_link_local_endpoint() {
        let blocker = parse_credentials("http://169.254.1.1:5240/MAAS")
            .err()
            .unwrap();
        assert!(
            blocker.code == INVALID_VALUE && blocker.cause.contains("is link-local"),
            "{}",
            blocker.cause
        );
    }

    /// Stored annotations depend on the parts and their order.
    #[test]
    fn fingerprint_is_stable_across_releases() {
        let expected = Fingerprint::new(&[
            "http://127.0.0.1/MAAS/api/2.0/",
            "consumer",
            "token",
            "secret",
            "",
        ]);
        assert_eq!(
            parse_credentials("http://127.0.0.1/MAAS")
                .unwrap()
                .to_fingerprint(),
            expected
        );
    }
}
