//! Sends authenticated requests to Ironic.

use std::sync::Arc;

use capyard_findings::{Blocker, Failure};
use capyard_kube_client::codes::CREDENTIALS_REFUSED;
use capyard_provider_sdk::transport::{HttpTransport, Request, Response, Transport};
use http::{HeaderValue, Method};
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

use super::error::{classify_error, format_error, parse_error_message};
use super::request::IronicRequest;
use super::settings::IronicSettings;
use crate::codes::IRONIC_MISSING;

/// The first API microversion with `disable_power_off`. Ironic 27, of late 2024, introduced it.
const API_VERSION: &str = "1.95";

/// A client for one Ironic endpoint. Clones share the transport and the network-boot lock.
#[derive(Clone)]
pub struct IronicClient(Arc<Shared>);

struct Shared {
    settings: IronicSettings,
    transport: Box<dyn Transport>,
    network_boot_lock: Mutex<()>,
}

impl IronicClient {
    /// Creates an HTTP client from the environment variables of upstream's baremetal-operator.
    pub fn from_env() -> Result<Self, Blocker> {
        Ok(Self::new(
            IronicSettings::from_variables(|name| std::env::var(name).ok())?,
            HttpTransport::new("metal3"),
        ))
    }

    /// Creates a client that sends its requests through `transport`.
    pub fn new(settings: IronicSettings, transport: impl Transport) -> Self {
        Self(Arc::new(Shared {
            settings,
            transport: Box::new(transport),
            network_boot_lock: Mutex::default(),
        }))
    }

    pub(crate) fn settings(&self) -> &IronicSettings {
        &self.0.settings
    }

    /// Hold the guard from counting the network boots until the next one has started, so that
    /// concurrent actions cannot exceed `PROVISIONING_LIMIT`.
    pub(super) async fn lock_network_boot(&self) -> MutexGuard<'_, ()> {
        self.0.network_boot_lock.lock().await
    }

    /// Sends `request`, and fails on a connection error or the status 401, 403, 406 or 5xx. The
    /// caller interprets any other status. `operation` is a verb phrase for error messages.
    pub(super) async fn send_request(
        &self,
        request: &IronicRequest,
        operation: &str,
    ) -> Result<Response, Failure> {
        let authority = self.settings().url.authority();
        let response = self
            .send_authenticated_request(request)
            .await
            .map_err(|cause| {
                Failure::Transient(format!(
                    "cannot {operation}: Ironic at {authority} does not respond: {cause}"
                ))
            })?;
        match response.status {
            401 | 403 => Err(Failure::blocked(
                CREDENTIALS_REFUSED,
                format!(
                    "Ironic at {authority} rejected the manager's credentials: {}",
                    format_error(&response)
                ),
                "export a valid IRONIC_USERNAME and IRONIC_PASSWORD, and restart the manager",
            )),
            406 => Err(Failure::blocked(
                IRONIC_MISSING,
                format!("Ironic at {authority} does not support API version {API_VERSION}"),
                "upgrade Ironic to release 27 or later",
            )),
            500.. => Err(Failure::Transient(format!(
                "cannot {operation}: {}",
                format_error(&response)
            ))),
            _ => Ok(response),
        }
    }

    async fn send_authenticated_request(
        &self,
        request: &IronicRequest,
    ) -> Result<Response, String> {
        let settings = self.settings();
        let credentials = settings.credentials.load_credentials().await?;
        let url = Url::parse(&format!("{}{}", settings.url, request.path))
            .map_err(|error| error.to_string())?;
        let mut http_request = Request::new(request.method.clone(), url).with_json(&request.body);
        http_request.headers.insert(
            "x-openstack-ironic-api-version",
            HeaderValue::from_static(API_VERSION),
        );
        http_request.authorization = credentials.authorization;
        http_request.tls = credentials.tls;
        self.0.transport.send(http_request).await
    }

    /// Gets and decodes the resource at `path`. Returns `None` only for a 404 in Ironic's error
    /// format, so that a proxy's 404 is not mistaken for a lost database.
    pub(super) async fn get_json<T: DeserializeOwned>(
        &self,
        path: String,
        operation: &str,
    ) -> Result<Option<T>, Failure> {
        let response = self
            .send_request(
                &IronicRequest {
                    method: Method::GET,
                    path,
                    body: Value::Null,
                },
                operation,
            )
            .await?;
        match response.status {
            404 if parse_error_message(&response).is_some() => Ok(None),
            200 | 404 => serde_json::from_str(&response.body).map(Some).map_err(|_| {
                let cause = format!(
                    "the response from {} is not an Ironic API response",
                    self.settings().url
                );
                Failure::blocked(
                    IRONIC_MISSING,
                    cause,
                    "correct IRONIC_ENDPOINT, and restart the manager",
                )
            }),
            _ => Err(classify_error(&response, operation)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    /// Replies to one request with the value of its `authorization` header.
    fn echo_authorization(listener: &TcpListener) {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let value = String::from_iter(
            lines.filter_map(|line| Some(line.strip_prefix("authorization: ")?.to_owned())),
        );
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{value}"
        )
        .unwrap();
    }

    #[tokio::test]
    async fn sends_rotated_password_without_restart() {
        let root_directory = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let auth_directory = root_directory.path().join("ironic");
        std::fs::create_dir(&auth_directory).unwrap();
        std::fs::write(auth_directory.join("username"), "manager").unwrap();
        std::fs::write(auth_directory.join("password"), "initial").unwrap();
        let settings = IronicSettings::from_variables(|name| match name {
            "IRONIC_ENDPOINT" => Some(format!("http://{}", listener.local_addr().unwrap())),
            "METAL3_AUTH_ROOT_DIR" => Some(root_directory.path().display().to_string()),
            _ => None,
        })
        .unwrap();
        let server = std::thread::spawn(move || {
            echo_authorization(&listener);
            echo_authorization(&listener);
        });

        let ironic = IronicClient::new(settings, HttpTransport::new("metal3"));
        let request = IronicRequest {
            method: Method::GET,
            path: "nodes".into(),
            body: Value::Null,
        };
        for password in ["first", "second"] {
            std::fs::write(auth_directory.join("password"), password).unwrap();
            let response = ironic
                .send_request(&request, "list the nodes")
                .await
                .unwrap();
            assert_eq!(
                response.body,
                format!(
                    "Basic {}",
                    BASE64_STANDARD.encode(format!("manager:{password}"))
                )
            );
        }
        server.join().unwrap();
    }
}
