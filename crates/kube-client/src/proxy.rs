//! Connections to an API server through an HTTP proxy.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_pki::check_url_host;
use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;

use crate::{ConnectError, KubeconfigSource, direct};

/// Builds a client that, unlike kube's own, connects to `proxy_url` only at a `DialAddress`.
pub(crate) fn build_client(
    config: kube::Config,
    proxy_url: Uri,
    source: KubeconfigSource,
) -> Result<kube::Client, ConnectError> {
    if !matches!(proxy_url.scheme_str(), Some("http" | "https")) {
        return Err(ConnectError::ProxyScheme);
    }
    check_url_host(proxy_url.host().unwrap_or_default()).map_err(ConnectError::ProxyAddress)?;
    let authorization = build_authorization(&proxy_url);
    let mut tunnel = Tunnel::new(
        proxy_url,
        config.rustls_https_connector_with_connector(direct::build_tcp_connector())?,
    );
    if let Some(authorization) = authorization {
        tunnel = tunnel.with_auth(authorization);
    }
    Ok(direct::build_client(config, source, tunnel)?)
}

/// Returns the `Proxy-Authorization` value, if `proxy_url` has a user and a password.
fn build_authorization(proxy_url: &Uri) -> Option<HeaderValue> {
    let (user_info, _) = proxy_url.authority()?.as_str().rsplit_once('@')?;
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(user_info)))
    )
    .try_into()
    .ok()
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;
    use tokio::task::JoinHandle;

    use super::*;
    use crate::KubeClient;

    /// Builds a client that uses `proxy_url`, without opening a connection.
    async fn build_api(proxy_url: &str) -> Result<KubeClient, ConnectError> {
        let kubeconfig = serde_json::json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test" } }],
            "clusters": [{ "name": "test", "cluster": { "server": "http://api.invalid:6443", "proxy-url": proxy_url } }],
        });
        KubeClient::from_kubeconfig(&kubeconfig.to_string(), KubeconfigSource::Secret).await
    }

    /// Accepts one tunnel and responds as the API server. The task returns the received lines.
    async fn start_fake_proxy() -> (u16, JoinHandle<Vec<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let task = tokio::spawn(async move {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            let mut received_bytes = Vec::new();
            for response in [
                "HTTP/1.1 200 OK\r\n\r\n",
                "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
            ] {
                while let Some(line) = lines
                    .next_line()
                    .await
                    .unwrap()
                    .filter(|line| !line.is_empty())
                {
                    received_bytes.push(line);
                }
                lines
                    .get_mut()
                    .write_all(response.as_bytes())
                    .await
                    .unwrap();
            }
            received_bytes
        });
        (port, task)
    }

    #[tokio::test]
    async fn tunnels_through_proxy_with_its_credentials() {
        let (port, proxy) = start_fake_proxy().await;
        let api = build_api(&format!("http://user:pa%40ss@localhost:{port}"))
            .await
            .unwrap();
        assert_eq!(api.get_path("/readyz").await.unwrap(), b"ok");
        let received_request = proxy.await.unwrap();
        assert_eq!(received_request[0], "CONNECT api.invalid:6443 HTTP/1.1");
        let expected_header = format!(
            "Proxy-Authorization: Basic {}",
            BASE64_STANDARD.encode("user:pa@ss")
        );
        assert!(
            received_request.contains(&expected_header),
            "{received_request:?}"
        );
    }

    #[tokio::test]
    async fn rejects_link_local_proxy_url() {
        for proxy_url in [
            "http://169.254.1.1:3128",
            "https://user:password@[fe80::1]",
            "http://[::ffff:169.254.1.1]",
        ] {
            assert!(
                matches!(
                    build_api(proxy_url).await,
                    Err(ConnectError::ProxyAddress(_))
                ),
                "{proxy_url}"
            );
        }
    }

    /// The host `0` resolves to 0.0.0.0, which without the guard reaches this test's own listener.
    #[tokio::test]
    async fn rejects_proxy_host_that_resolves_to_no_dial_address() {
        let (port, _proxy) = start_fake_proxy().await;
        let api = build_api(&format!("http://0:{port}")).await.unwrap();
        let error = api.get_path("/readyz").await.unwrap_err().to_string();
        assert!(
            error.contains("resolves to no address that is a permitted connection target"),
            "{error}"
        );
    }
}
