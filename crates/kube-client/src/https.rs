//! The HTTPS transport, configured from a kubeconfig.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use capyard_api::Resource;
use capyard_api::builtin::Pod;
use capyard_findings::format_error_chain;
use capyard_pki::{Endpoint, Host};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use tokio::io::DuplexStream;

use crate::transport::read_status_error;
use crate::{
    ApiError, Body, ConnectError, KubeClient, KubeconfigSource, ObjectRef, Transport, direct,
    proxy, spdy,
};

impl KubeClient {
    /// Builds a client for the current context of the kubeconfig `text`. Opens no connection.
    pub async fn from_kubeconfig(
        text: &str,
        source: KubeconfigSource,
    ) -> Result<Self, ConnectError> {
        ConnectionConfig::from_yaml(text, source)
            .await?
            .build_client(source)
    }

    /// Builds a client for `context` of the user's `kubeconfig`, or for its current context.
    pub async fn from_context(
        kubeconfig: Kubeconfig,
        context: Option<String>,
    ) -> Result<Self, ConnectError> {
        ConnectionConfig::from_kubeconfig(kubeconfig, context)
            .await?
            .build_client(KubeconfigSource::User)
    }

    /// Builds a client that authenticates as the ServiceAccount of this process's pod.
    pub fn in_cluster() -> Result<Self, ConnectError> {
        ConnectionConfig::from_config(kube::Config::incluster()?, false)?
            .build_client(KubeconfigSource::User)
    }
}

/// The endpoint, credentials and proxy setting that a kubeconfig resolves to.
#[derive(Clone)]
pub(crate) struct ConnectionConfig {
    pub config: kube::Config,
    pub endpoint: Endpoint,
    pub is_proxied: bool,
}

impl ConnectionConfig {
    pub(crate) async fn from_yaml(
        text: &str,
        source: KubeconfigSource,
    ) -> Result<Self, ConnectError> {
        let kubeconfig = Kubeconfig::from_yaml(text).map_err(|_| ConnectError::Syntax)?;
        if source == KubeconfigSource::Secret && !is_self_contained(&kubeconfig) {
            return Err(ConnectError::NotSelfContained);
        }
        Self::from_kubeconfig(kubeconfig, None).await
    }

    async fn from_kubeconfig(
        kubeconfig: Kubeconfig,
        context: Option<String>,
    ) -> Result<Self, ConnectError> {
        let mut clusters = kubeconfig
            .clusters
            .iter()
            .filter_map(|named| named.cluster.as_ref());
        let has_explicit_proxy = clusters.any(|cluster| cluster.proxy_url.is_some());
        let options = KubeConfigOptions {
            context,
            ..KubeConfigOptions::default()
        };
        Self::from_config(
            kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?,
            has_explicit_proxy,
        )
    }

    fn from_config(
        mut config: kube::Config,
        has_explicit_proxy: bool,
    ) -> Result<Self, ConnectError> {
        // kube's retry would resend a write that may already have been applied.
        config.default_retry = false;

        let url = &config.cluster_url;
        let endpoint = Endpoint::new(
            url.host().unwrap_or_default(),
            url.port_u16().unwrap_or(443),
        )?;
        let is_internal =
            matches!(endpoint.host(), Host::Address(address) if address.is_internal());
        Ok(Self {
            is_proxied: config.proxy_url.is_some() && (has_explicit_proxy || !is_internal),
            endpoint,
            config,
        })
    }

    pub(crate) fn build_client(self, source: KubeconfigSource) -> Result<KubeClient, ConnectError> {
        let client = match self.config.proxy_url.clone().filter(|_| self.is_proxied) {
            Some(proxy_url) => proxy::build_client(self.config, proxy_url, source)?,
            None => direct::build_direct_client(self.config, source)?,
        };
        Ok(KubeClient::new(HttpsTransport {
            client,
            needs_spdy: AtomicBool::new(false),
        }))
    }
}

fn is_self_contained(kubeconfig: &Kubeconfig) -> bool {
    let uses_exec_or_files = |user: &AuthInfo| {
        let files = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_some()
            || user.auth_provider.is_some()
            || files.iter().any(|file| file.is_some())
    };
    let mut clusters = kubeconfig
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref());
    let mut users = kubeconfig
        .auth_infos
        .iter()
        .filter_map(|named| named.auth_info.as_ref());
    !users.any(uses_exec_or_files)
        && clusters.all(|cluster| cluster.certificate_authority.is_none())
}

struct HttpsTransport {
    client: kube::Client,
    /// Set once the server has rejected a WebSocket upgrade and accepted SPDY.
    needs_spdy: AtomicBool,
}

impl HttpsTransport {
    async fn forward_by_websocket(
        &self,
        namespace: &str,
        pod: &str,
        port: u16,
    ) -> kube::Result<Option<DuplexStream>> {
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            self.client.clone(),
            namespace,
        );
        Ok(pods.portforward(pod, &[port]).await?.take_stream(port))
    }

    async fn forward_by_spdy(
        &self,
        namespace: &str,
        pod: &str,
        port: u16,
    ) -> Result<DuplexStream, ApiError> {
        let request =
            Request::post(ObjectRef::new(Pod::KIND, namespace, pod).build_path() + "/portforward");
        let request = spdy::UPGRADE_HEADERS
            .into_iter()
            .fold(request, |request, (name, value)| {
                request.header(name, value)
            });
        let response = self
            .client
            .send(
                request
                    .body(Vec::new().into())
                    .map_err(to_transport_error)?,
            )
            .await
            .map_err(convert_kube_error)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let (head, body) = response.into_parts();
            return Err(read_status_error(
                head.status,
                body.into_data_stream().map_err(convert_kube_error).boxed(),
            )
            .await);
        }
        let connection = TokioIo::new(
            hyper::upgrade::on(response)
                .await
                .map_err(to_transport_error)?,
        );
        let stream = spdy::forward(connection, port)
            .await
            .map_err(to_transport_error)?;
        self.needs_spdy.store(true, Relaxed);
        Ok(stream)
    }
}

impl Transport for HttpsTransport {
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
        async move {
            let response = self
                .client
                .send(request.map(Into::into))
                .await
                .map_err(convert_kube_error)?;
            Ok(response.map(|body| body.into_data_stream().map_err(convert_kube_error).boxed()))
        }
        .boxed()
    }

    fn forward_port<'a>(
        &'a self,
        namespace: &'a str,
        pod: &'a str,
        port: u16,
    ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
        async move {
            if !self.needs_spdy.load(Relaxed) {
                match self.forward_by_websocket(namespace, pod, port).await {
                    Err(kube::Error::Api(status)) if status.code == StatusCode::BAD_REQUEST => {}
                    stream => {
                        return stream.map_err(convert_kube_error)?.ok_or_else(|| {
                            ApiError::Transport(format!("port {port} was not forwarded"))
                        });
                    }
                }
            }
            self.forward_by_spdy(namespace, pod, port).await
        }
        .boxed()
    }
}

fn to_transport_error(error: impl std::error::Error + 'static) -> ApiError {
    ApiError::Transport(format_error_chain(&error))
}

/// Removes the wrapper prefixes of kube and hyper from the message, since they help no user.
fn convert_kube_error(error: kube::Error) -> ApiError {
    let text = match &error {
        // kube's own message appends the `Debug` form of the whole status.
        kube::Error::Api(status) => status.message.clone(),
        _ => format_error_chain(&error),
    };
    let wrapper_prefixes = [
        "ServiceError: ",
        "HyperError: ",
        "client error (Connect): ",
        "client error (SendRequest): ",
    ];
    ApiError::Transport(
        wrapper_prefixes
            .iter()
            .fold(text, |text, prefix| text.replace(prefix, "")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_error_of_port_forward_has_only_its_message() {
        let status = kube::core::Status::failure("pods \"etcd\" not found", "NotFound");
        let error = convert_kube_error(kube::Error::Api(Box::new(status)));
        assert_eq!(error.to_string(), "pods \"etcd\" not found");
    }

    fn build_kubeconfig(server: &str, user: &str) -> String {
        format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: '{server}', insecure-skip-tls-verify: true}}}}]\n\
             users: [{{name: u, user: {user}}}]\n"
        )
    }

    async fn build_client(server: &str, user: &str) -> Result<KubeClient, ConnectError> {
        KubeClient::from_kubeconfig(&build_kubeconfig(server, user), KubeconfigSource::Secret).await
    }

    #[tokio::test]
    async fn accepts_self_contained_kubeconfig_from_secret() {
        assert!(
            build_client("https://127.0.0.1:6443", "{token: t}")
                .await
                .is_ok()
        );
    }

    #[tokio::test]
    async fn rejects_exec_plugin_and_files_in_kubeconfig_from_secret() {
        for user in [
            "{exec: {command: 'true'}}",
            "{tokenFile: token}",
            "{client-key: key}",
        ] {
            assert!(matches!(
                build_client("https://127.0.0.1:6443", user).await,
                Err(ConnectError::NotSelfContained)
            ));
        }
    }

    #[tokio::test]
    async fn rejects_link_local_server() {
        assert!(matches!(
            build_client("https://[fe80::1]:6443", "{token: t}").await,
            Err(ConnectError::Server(_))
        ));
    }
}
