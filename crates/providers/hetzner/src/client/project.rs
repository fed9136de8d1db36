//! Sends requests to the API with one project's token, with retries and rate limiting.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::json::iter_items;
use capyard_api::names::fnv32;
use capyard_findings::Failure;
use capyard_provider_sdk::credentials::{Fingerprint, WeakCache};
use capyard_provider_sdk::transport::{Authorization, HttpTransport, Request, Response, Transport};
use http::Method;
use parking_lot::Mutex;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::error::{HetznerError, RATE_LIMIT_EXCEEDED};
use super::rate_limit::RateLimiter;

const DEFAULT_ENDPOINT: &str = "https://api.hetzner.cloud/v1";

/// Creates the API client for each token. All clients share one transport.
#[derive(Clone)]
pub struct ClientPool {
    /// The base URL, without a trailing slash.
    endpoint: Arc<str>,
    transport: Arc<dyn Transport>,
    /// Holds no token, so a rotated token and its rate limiter are dropped with the last query or
    /// action that uses them.
    rate_limiters: Arc<WeakCache<Mutex<RateLimiter>>>,
}

impl ClientPool {
    /// Connects over HTTP to `HCLOUD_ENDPOINT`, or to the public API if that is unset or empty.
    pub fn from_env() -> Self {
        let mut pool = Self::new(HttpTransport::new("hetzner"));
        if let Some(endpoint) = std::env::var("HCLOUD_ENDPOINT")
            .ok()
            .filter(|url| !url.is_empty())
        {
            pool.endpoint = endpoint.trim_end_matches('/').into();
        }
        pool
    }

    /// Passes requests with the URLs of the public API to `transport`.
    pub fn new(transport: impl Transport) -> Self {
        Self {
            endpoint: DEFAULT_ENDPOINT.into(),
            transport: Arc::new(transport),
            rate_limiters: Arc::default(),
        }
    }

    /// Creates a client that shares its rate limiter with every other client for `token`.
    pub(crate) fn create_client(&self, token: SecretString) -> ProjectClient {
        let fingerprint = Fingerprint::new(&[token.expose_secret()]);
        let rate_limiter = self
            .rate_limiters
            .get_or_insert_with(&fingerprint, Mutex::default);
        ProjectClient {
            fingerprint,
            token: Arc::new(token),
            endpoint: self.endpoint.clone(),
            transport: self.transport.clone(),
            rate_limiter,
        }
    }
}

/// The API client for one token, and so for one project.
#[derive(Clone)]
pub(crate) struct ProjectClient {
    /// Identifies the token in query keys, which are logged.
    pub fingerprint: Fingerprint,
    token: Arc<SecretString>,
    endpoint: Arc<str>,
    transport: Arc<dyn Transport>,
    rate_limiter: Arc<Mutex<RateLimiter>>,
}

impl ProjectClient {
    /// Sends a request for `path`, which is relative to `/v1`. Retries only after an error that
    /// guarantees that the request had no effect.
    pub(super) async fn send_request(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Value, HetznerError> {
        for delay_seconds in [1, 2, 4] {
            match self.send_once(method.clone(), path, body).await {
                Err(error) if error.is_retryable() => {
                    sleep(Duration::from_secs(delay_seconds)).await
                }
                result => return result,
            }
        }
        self.send_once(method, path, body).await
    }

    async fn send_once(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Value, HetznerError> {
        let send_at = self.rate_limiter.lock().reserve_send_time(Instant::now());
        sleep_until(send_at.ok_or_else(|| HetznerError::new(RATE_LIMIT_EXCEEDED, ""))?).await;

        let response = self
            .call_transport(method, path, body)
            .await
            .map_err(|cause| {
                HetznerError::new("", format!("no response from {}: {cause}", self.get_host()))
            })?;
        let status = response.status;
        if status == 429 {
            self.rate_limiter
                .lock()
                .record_throttling(fnv32(path.as_bytes()), Instant::now());
            return Err(HetznerError::new(RATE_LIMIT_EXCEEDED, ""));
        }
        let remaining_count = response
            .headers
            .get("RateLimit-Remaining")
            .and_then(|value| value.to_str().ok()?.parse().ok());
        self.rate_limiter
            .lock()
            .record_response(remaining_count, Instant::now());
        let body: Value = serde_json::from_str(&response.body).unwrap_or_default();
        match status {
            200..300 => Ok(body),
            _ => Err(HetznerError::from_json(&body["error"], || {
                format!("{} returned HTTP status {status}", self.get_host())
            })),
        }
    }

    async fn call_transport(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Response, String> {
        let url = Url::parse(&format!("{}{path}", self.endpoint))
            .map_err(|error| format!("HCLOUD_ENDPOINT is not a valid URL: {error}"))?;
        let mut request = Request::new(method, url).with_json(body);
        request.authorization = Some(Authorization::Bearer(SecretString::clone(&self.token)));
        self.transport.send(request).await
    }

    /// Returns the endpoint's host for messages, or the variable's name if the endpoint is invalid.
    fn get_host(&self) -> String {
        let url = Url::parse(&self.endpoint).ok();
        url.as_ref()
            .and_then(Url::host_str)
            .unwrap_or("HCLOUD_ENDPOINT")
            .into()
    }

    /// Reads every page of the collection `plural`. `query` must be percent-encoded.
    pub(super) async fn list_all_pages<T: DeserializeOwned>(
        &self,
        plural: &str,
        query: &str,
    ) -> Result<Vec<T>, HetznerError> {
        let mut items = Vec::new();
        let mut page = 1;
        loop {
            let mut response = self
                .send_request(
                    Method::GET,
                    &format!("/{plural}?{query}&per_page=50&page={page}"),
                    &Value::Null,
                )
                .await?;
            items.extend(decode_field::<Vec<T>>(&mut response, plural)?);
            match response["meta"]["pagination"]["next_page"].as_u64() {
                Some(next_page) if next_page > page => page = next_page,
                _ => return Ok(items),
            }
        }
    }

    /// Polls the Hetzner actions in `response` until all have finished or one has failed.
    pub(super) async fn wait_for_actions(&self, response: &Value) -> Result<(), HetznerError> {
        let next_actions = iter_items(&response["next_actions"]);
        let mut actions = Vec::from_iter(
            [&response["action"]]
                .into_iter()
                .chain(next_actions)
                .cloned(),
        );
        for delay_seconds in [1, 1, 2, 3].into_iter().chain(std::iter::repeat(5)) {
            if let Some(failed_action) = actions.iter().find(|action| action["status"] == "error") {
                return Err(HetznerError::from_json(&failed_action["error"], || {
                    "the Hetzner action failed".into()
                }));
            }
            actions.retain(|action| action["status"] == "running");
            if actions.is_empty() {
                break;
            }
            sleep(Duration::from_secs(delay_seconds)).await;
            let ids = Vec::from_iter(
                actions
                    .iter()
                    .filter_map(|action| Some(format!("id={}", action["id"].as_i64()?))),
            );
            actions = self.list_all_pages("actions", &ids.join("&")).await?;
        }
        Ok(())
    }

    /// Fails if the token is read-only. The API cannot report a token's permissions, so this sends
    /// a create request without the required fields, which creates nothing.
    pub(crate) async fn verify_write_access(&self) -> Result<(), Failure> {
        match self
            .send_request(Method::POST, "/placement_groups", &json!({}))
            .await
        {
            Err(error) if !error.is_invalid_body() => {
                Err(self.map_error("verify the token's write access", error))
            }
            _ => Ok(()),
        }
    }

    /// Converts `error` to a blocker or a transient failure. `description` completes "cannot …".
    pub(super) fn map_error(&self, description: &str, error: HetznerError) -> Failure {
        error.into_failure(description, &self.get_host())
    }
}

/// Takes `field` out of `response`. A missing field is an error, so that a proxy's error page is
/// not mistaken for an empty project.
pub(super) fn decode_field<T: DeserializeOwned>(
    response: &mut Value,
    field: &str,
) -> Result<T, HetznerError> {
    let value = response.get_mut(field).map(Value::take).unwrap_or_default();
    serde_json::from_value(value).map_err(|_| {
        HetznerError::new(
            "",
            format!("the field `{field}` of the response is missing or malformed"),
        )
    })
}

#[cfg(test)]
mod tests {
    use capyard_kube_client::codes::CREDENTIALS_REFUSED;
    use futures::future::BoxFuture;

    use super::*;

    /// Responds to every request with this HTTP status and API error code.
    struct ErrorTransport(u16, &'static str);

    impl Transport for ErrorTransport {
        fn send(&self, _: Request) -> BoxFuture<'_, Result<Response, String>> {
            Box::pin(async move {
                Ok(Response {
                    status: self.0,
                    headers: http::HeaderMap::new(),
                    body: json!({ "error": { "code": self.1, "message": "rejected" } }).to_string(),
                })
            })
        }
    }

    #[tokio::test]
    async fn write_check_rejects_read_only_token() {
        let client =
            ClientPool::new(ErrorTransport(403, "forbidden")).create_client("token".into());
        let result = client.verify_write_access().await;
        assert!(
            matches!(result, Err(Failure::Blocked(blocker)) if blocker.code == CREDENTIALS_REFUSED)
        );
    }

    #[tokio::test]
    async fn write_check_accepts_token_whose_request_fails_validation() {
        let client =
            ClientPool::new(ErrorTransport(422, "invalid_input")).create_client("token".into());
        assert!(client.verify_write_access().await.is_ok());
    }

    #[test]
    fn shares_rate_limiter_between_clients_of_one_token() {
        let pool = ClientPool::from_env();
        let client = pool.create_client("token".into());
        assert!(Arc::ptr_eq(
            &client.rate_limiter,
            &pool.create_client("token".into()).rate_limiter
        ));
    }

    #[test]
    fn drops_token_and_rate_limiter_with_last_client() {
        let pool = ClientPool::from_env();
        let client = pool.create_client("rotated".into());
        let token = Arc::downgrade(&client.token);
        let rate_limiter = Arc::downgrade(&client.rate_limiter);
        drop(client);
        assert_eq!(token.strong_count(), 0);
        assert_eq!(rate_limiter.strong_count(), 0);
    }
}
