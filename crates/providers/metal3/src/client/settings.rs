//! Ironic's endpoint, credentials and limits, from the environment variables of upstream's
//! baremetal-operator.

use std::path::Path;

use capyard_findings::Blocker;
use capyard_provider_sdk::transport::Authorization;
use reqwest::Url;

use super::credentials::CredentialSources;
use crate::codes::IRONIC_MISSING;

const DEFAULT_PROVISIONING_LIMIT: usize = 20;

/// The configuration of an Ironic client.
#[derive(Clone)]
pub struct IronicSettings {
    /// The base URL of the API. It ends in `/v1/`.
    pub(crate) url: Url,
    pub(super) credentials: CredentialSources,
    /// The ramdisk image URLs, each with its key in a node's `driver_info`. If there are none,
    /// Ironic boots the ramdisk from its own configuration.
    pub(crate) ramdisk_images: Vec<(&'static str, String)>,
    /// The maximum number of hosts that boot from the network concurrently.
    pub(crate) provisioning_limit: usize,
}

impl IronicSettings {
    /// Returns the endpoint in the form that a host records.
    pub(crate) fn get_endpoint(&self) -> String {
        normalize_endpoint(self.url.as_str())
    }

    /// Reads the environment variables through `get_variable`. Fails if `IRONIC_ENDPOINT` is unset,
    /// a value is invalid, or a credentials file is unreadable.
    pub fn from_variables(get_variable: impl Fn(&str) -> Option<String>) -> Result<Self, Blocker> {
        let get_value = |name: &str| {
            get_variable(name)
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
        };
        let credentials = CredentialSources {
            basic_auth: get_value("IRONIC_USERNAME")
                .zip(get_value("IRONIC_PASSWORD"))
                .map(|(username, password)| Authorization::Basic {
                    username,
                    password: password.into(),
                }),
            auth_directory: get_value("METAL3_AUTH_ROOT_DIR")
                .map(|root| Path::new(&root).join("ironic")),
            ca_file: get_value("IRONIC_CACERT_FILE").map(Into::into),
            certificate_file: get_value("IRONIC_CLIENT_CERT_FILE").map(Into::into),
            key_file: get_value("IRONIC_CLIENT_PRIVATE_KEY_FILE").map(Into::into),
        };
        credentials.read_credentials().map_err(|cause| {
            build_settings_blocker(
                cause,
                "correct the environment variable that names this file",
            )
        })?;

        let url = get_value("IRONIC_ENDPOINT")
            .as_deref()
            .and_then(parse_base_url)
            .ok_or_else(|| {
                let cause = "IRONIC_ENDPOINT is unset or invalid in the manager's environment";
                build_settings_blocker(cause, "set IRONIC_ENDPOINT in the format http://host:6385")
            })?;
        let provisioning_limit = match get_value("PROVISIONING_LIMIT") {
            None => DEFAULT_PROVISIONING_LIMIT,
            Some(value) => value
                .parse()
                .ok()
                .filter(|limit| *limit > 0)
                .ok_or_else(|| {
                    let cause = "PROVISIONING_LIMIT is invalid in the manager's environment";
                    build_settings_blocker(cause, "set PROVISIONING_LIMIT to a positive integer")
                })?,
        };
        let ramdisk_images = [
            ("deploy_kernel", "DEPLOY_KERNEL_URL"),
            ("deploy_ramdisk", "DEPLOY_RAMDISK_URL"),
            ("deploy_iso", "DEPLOY_ISO_URL"),
        ]
        .into_iter()
        .filter_map(|(field, variable_name)| Some((field, get_value(variable_name)?)))
        .collect();
        Ok(Self {
            url,
            credentials,
            ramdisk_images,
            provisioning_limit,
        })
    }
}

fn build_settings_blocker(cause: impl Into<String>, fix: &str) -> Blocker {
    Blocker::new(
        IRONIC_MISSING,
        cause,
        format!("{fix}, and restart the manager: `capyard plane stop`, then `up`"),
    )
}

/// Returns `endpoint` with a path that ends in `/v1/`, or `None` if it is not an HTTP or HTTPS URL
/// without a password.
fn parse_base_url(endpoint: &str) -> Option<Url> {
    let url = Url::parse(&format!(
        "{}/v1/",
        endpoint.trim_end_matches('/').trim_end_matches("/v1")
    ))
    .ok()?;
    (["http", "https"].contains(&url.scheme()) && url.password().is_none()).then_some(url)
}

/// Returns `endpoint` without user information, a default port, the API version or a trailing
/// slash.
pub(crate) fn normalize_endpoint(endpoint: &str) -> String {
    let Ok(url) = Url::parse(endpoint) else {
        return endpoint.into();
    };
    format!(
        "{}{}",
        url.origin().ascii_serialization(),
        url.path().trim_end_matches('/').trim_end_matches("/v1")
    )
}
