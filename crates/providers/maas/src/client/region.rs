//! Selects the credentials for a namespace, and sends API calls with them.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_findings::{Blocker, Failure};
use capyard_kube_client::codes::CREDENTIALS_REFUSED;
use capyard_provider_sdk::codes::CREDENTIALS_MISSING;
use capyard_provider_sdk::credentials::Fingerprint;
use capyard_provider_sdk::transport::{HttpTransport, Response, Transport};
use capyard_runtime::{ReconcileContext, ReconcileError};
use http::Method;
use http::header::LOCATION;
use serde::de::DeserializeOwned;

use super::credentials::{
    Credentials, ENDPOINT_FORMAT, SECRET_NAME, build_missing_credentials_blocker,
};
use super::request::{ApiCall, Form};
use super::response::{extract_error_message, map_client_error};

/// Creates the API client for each set of credentials. All clients share one transport.
#[derive(Clone)]
pub struct ClientPool {
    transport: Arc<dyn Transport>,
    /// The credentials from the manager's environment, for namespaces without the Secret.
    default_credentials: Option<Result<Credentials, Blocker>>,
}

impl ClientPool {
    /// Connects over HTTP, with default credentials from `MAAS_ENDPOINT` and `MAAS_API_KEY`.
    pub fn from_env() -> Self {
        Self {
            default_credentials: Credentials::from_env(),
            ..Self::new(HttpTransport::new("maas"))
        }
    }

    /// Passes requests to `transport`, and has no default credentials.
    pub fn new(transport: impl Transport) -> Self {
        Self {
            transport: Arc::new(transport),
            default_credentials: None,
        }
    }

    /// Creates the client for `namespace`. Its credentials may be for another region or user than
    /// those that created an object's resources.
    pub(crate) fn open_unverified(
        &self,
        namespace: &str,
        cx: &mut ReconcileContext,
    ) -> Result<RegionClient, ReconcileError> {
        let client = self.create_client(cx.get::<Secret>(namespace, SECRET_NAME)?.as_deref());
        client
            .unwrap_or_else(|| Err(build_missing_credentials_blocker(namespace)))
            .map_err(ReconcileError::Blocked)
    }

    /// Creates a client from `secret`, or else from the default credentials. Returns `None` if
    /// neither exists. The credentials are dropped with the last clone of the client.
    pub(crate) fn create_client(
        &self,
        secret: Option<&Secret>,
    ) -> Option<Result<RegionClient, Blocker>> {
        let credentials = secret
            .map(Credentials::from_secret)
            .or_else(|| self.default_credentials.clone())?;
        Some(credentials.map(|credentials| RegionClient {
            fingerprint: credentials.to_fingerprint(),
            credentials: credentials.into(),
            transport: self.transport.clone(),
        }))
    }
}

/// The API client for one region and one API key.
#[derive(Clone)]
pub(crate) struct RegionClient {
    /// Identifies the credentials in query keys, which are logged.
    pub fingerprint: Fingerprint,
    credentials: Arc<Credentials>,
    transport: Arc<dyn Transport>,
}

impl RegionClient {
    /// Returns the host name of the region controller.
    pub(crate) fn get_host(&self) -> &str {
        self.credentials.url.host_str().unwrap_or_default()
    }

    /// Sends `call`. A 4xx response other than 401 and 403 is returned for the caller to interpret.
    /// `description` completes "cannot …".
    pub(super) async fn send_call(
        &self,
        call: &ApiCall,
        description: &str,
    ) -> Result<Response, Failure> {
        let host = self.get_host();
        let to_failure = |cause| {
            Failure::Transient(format!(
                "cannot {description}: no response from {host}: {cause}"
            ))
        };
        let request = call.to_request(&self.credentials).map_err(to_failure)?;
        let response = self.transport.send(request).await.map_err(to_failure)?;
        let build_key_failure = |fix| {
            let cause = format!(
                "MAAS at {host} rejects the API key: {}",
                extract_error_message(&response)
            );
            Failure::blocked(CREDENTIALS_REFUSED, cause, fix)
        };
        match response.status {
            300..=399 => Err(self.build_redirect_failure(&response)),
            401 => Err(build_key_failure(
                "set MAAS_API_KEY to a valid key, and check that this host's clock is within five minutes of MAAS's",
            )),
            403 => Err(build_key_failure(
                "use an administrator's key, which is required to set DNS records and the swap size",
            )),
            500.. => Err(Failure::Transient(format!(
                "cannot {description}: {}",
                extract_error_message(&response)
            ))),
            _ => Ok(response),
        }
    }

    /// Sends a GET request and decodes the response. Returns `None` for HTTP status 404.
    pub(crate) async fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
        form: Form,
        description: &str,
    ) -> Result<Option<T>, Failure> {
        let response = self
            .send_call(
                &ApiCall {
                    method: Method::GET,
                    path: path.into(),
                    form,
                },
                description,
            )
            .await?;
        match response.status {
            404 => Ok(None),
            200 => {
                serde_json::from_str(&response.body).map_err(|_| self.build_invalid_api_failure())
            }
            _ => Err(map_client_error(&response, description)),
        }
    }

    /// With TLS enabled, MAAS redirects its HTTP port to HTTPS, except for `machines/`. A redirect
    /// is never followed, because the request would carry the API key.
    fn build_redirect_failure(&self, response: &Response) -> Failure {
        let location = response
            .headers
            .get(LOCATION)
            .and_then(|value| value.to_str().ok());
        let redirect_url = location.and_then(|location| self.credentials.url.join(location).ok());
        let endpoint = redirect_url.map(|url| {
            let path = url.path().split("/api/2.0").next().unwrap_or_default();
            format!("{}{path}", url.origin().ascii_serialization())
                .chars()
                .take(200)
                .collect::<String>()
        });
        let cause = format!(
            "MAAS at {} redirects API requests (HTTP status {})",
            self.get_host(),
            response.status
        );
        let fix = match endpoint {
            Some(url) if url.starts_with("https://") => format!(
                "the region requires HTTPS: set MAAS_ENDPOINT to {url}, and MAAS_CA_CERT to its CA if that is private"
            ),
            Some(url) => {
                format!("set MAAS_ENDPOINT to the region's own URL; the redirect points to {url}")
            }
            None => "set MAAS_ENDPOINT to the region's own URL".into(),
        };
        Failure::blocked(CREDENTIALS_MISSING, cause, fix)
    }

    /// Builds the failure for an endpoint whose responses are not those of the MAAS API.
    pub(crate) fn build_invalid_api_failure(&self) -> Failure {
        let cause = format!("the server at {} is not a MAAS API server", self.get_host());
        Failure::blocked(
            CREDENTIALS_MISSING,
            cause,
            format!("set MAAS_ENDPOINT in the format {ENDPOINT_FORMAT}"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::credentials::{API_KEY_VARIABLE, ENDPOINT_VARIABLE};

    #[test]
    fn drops_credentials_with_last_client() {
        let pool = ClientPool::new(HttpTransport::new("maas"));
        let secret = Secret::default()
            .with_data(ENDPOINT_VARIABLE, "http://127.0.0.1/MAAS")
            .with_data(API_KEY_VARIABLE, "a:b:c");
        let client = pool.create_client(Some(&secret)).unwrap().unwrap();
        let credentials = Arc::downgrade(&client.credentials);
        drop(client);
        assert_eq!(credentials.strong_count(), 0);
    }
}
