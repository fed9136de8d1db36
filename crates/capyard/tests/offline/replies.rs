//! Every network client must return an error for a truncated, infinite, slow or malformed response.
//!
//! The Hetzner, MAAS, Ironic and kOps clients share one HTTP transport. The simulation tests fuzz
//! the content of their responses.

use std::net::SocketAddr;
use std::time::Duration;

use capyard_api::{Machine, Resource};
use capyard_binary_cache::{BinaryCache, Platform, Program};
use capyard_etcd::grpc::{Dialer, Empty, call_once};
use capyard_findings::Failure;
use capyard_kube_client::{KubeClient, KubeconfigSource, ListParams, ObjectRef, Watcher};
use capyard_provider_sdk::http::{create_client_builder, execute_request};
use capyard_testkit::ResponseFault;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const EMPTY_LIST: &str = r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#;
const CLIENT_COUNT: usize = 7;

async fn create_client(server: SocketAddr) -> KubeClient {
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
        "clusters": [{ "name": "c", "cluster": { "server": format!("http://{server}"), "insecure-skip-tls-verify": true } }],
    });
    KubeClient::from_kubeconfig(&kubeconfig.to_string(), KubeconfigSource::Secret)
        .await
        .unwrap()
}

#[derive(Clone)]
struct PlaintextRoute(SocketAddr);

impl Dialer for PlaintextRoute {
    fn display_name(&self) -> String {
        "the server".into()
    }

    async fn dial(self) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static, Failure> {
        Ok(TcpStream::connect(self.0).await?)
    }
}

/// Calls a server with `fault` through each client. Returns each client's name and error message,
/// which is `None` on success.
async fn collect_client_errors(fault: ResponseFault) -> Vec<(&'static str, Option<String>)> {
    fn format_error<T>(outcome: Result<T, impl ToString>) -> Option<String> {
        outcome.err().map(|error| error.to_string())
    }
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let server = fault.start_server();
    let cache = tempfile::tempdir().unwrap();
    let kubernetes = create_client(server).await;
    let machine = ObjectRef::new(Machine::KIND, "a", "b");
    let all_machines = ListParams::all(Machine::KIND);
    let mut watch = Watcher::new(
        create_client(fault.start_filtered_server(|line| line.contains("watch=true"), EMPTY_LIST))
            .await,
        all_machines.clone(),
    );
    let url = format!("http://{server}").parse().unwrap();
    let programs = BinaryCache {
        cache_directory: cache.path().into(),
        program_directory: None,
        conda_mirror: None,
        release_mirror: Some(format!("http://{server}")),
        platform: Platform {
            architecture: Some("amd64"),
            is_debian: false,
        },
    };
    let grpc = call_once::<Empty>(PlaintextRoute(server), "/a/b", Empty {}).await;
    vec![
        ("get", format_error(kubernetes.get(&machine).await)),
        ("list", format_error(kubernetes.list(&all_machines).await)),
        (
            "create",
            format_error(kubernetes.create(&machine, &json!({})).await),
        ),
        (
            "watch",
            format_error(watch.next().await.and(watch.next().await)),
        ),
        (
            "provider",
            format_error(
                execute_request(
                    "test",
                    create_client_builder(&url).build().unwrap().get(url),
                )
                .await,
            ),
        ),
        (
            "download",
            format_error(
                programs
                    .fetch(&[Program::Kubelet], &"1.32.5".parse().unwrap(), &())
                    .await,
            ),
        ),
        (
            "gRPC",
            grpc.map_or_else(|failure| Some(failure.cause().into()), format_error),
        ),
    ]
}

/// Asserts that each client returned a short, printable error. Returns the number of cases.
#[track_caller]
fn assert_all_clients_fail(fault: ResponseFault, errors: &[(&str, Option<String>)]) -> usize {
    for (client, error) in errors {
        let is_printable = |text: &String| (1..500).contains(&text.len()) && !text.contains('\x1b');
        assert!(
            error.as_ref().is_some_and(is_printable),
            "{client} with fault {fault:?}: {error:?}"
        );
    }
    errors.len()
}

#[tokio::test]
async fn malformed_or_infinite_response_is_an_error() {
    let mut case_count = 0;
    for fault in ResponseFault::IMMEDIATE_FAULTS {
        case_count += assert_all_clients_fail(fault, &collect_client_errors(fault).await);
    }
    assert!(
        case_count >= 4 * CLIENT_COUNT,
        "only {case_count} cases reached their assertions"
    );
}

#[tokio::test(start_paused = true)]
async fn stalled_response_times_out() {
    let mut case_count = 0;
    for fault in ResponseFault::TIMEOUT_FAULTS {
        // A paused clock jumps to the next timer when the runtime is idle. Steps of 500 ms give the
        // server real time to start its response.
        let advance_clock = async {
            loop {
                std::thread::sleep(Duration::from_millis(1));
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
        errors = collect_client_errors(fault) => case_count += assert_all_clients_fail(fault, &errors),
                    () = advance_clock => {}
                }
    }
    assert!(
        case_count >= 2 * CLIENT_COUNT,
        "only {case_count} cases reached their assertions"
    );
}

#[tokio::test]
async fn unexpected_status_or_body_is_an_error() {
    let mut case_count = 0;
    let all_machines = ListParams::all(Machine::KIND);
    let infinite_pagination = r#"{"metadata":{"continue":"more"},"items":[]}"#;
    for (status, body) in [
        (200, ""),
        (200, "<html>"),
        (200, "7"),
        (200, r#"{"items":7}"#),
        (200, infinite_pagination),
        (302, ""),
        (502, "<html>"),
    ] {
        let api = create_client(ResponseFault::FixedResponse(status, body).start_server()).await;
        assert!(api.list(&all_machines).await.is_err(), "{status} {body}");
        assert!(
            api.forward_port("a", "b", 1).await.is_err(),
            "{status} {body}"
        );
        case_count += 1;
    }
    assert!(
        case_count >= 7,
        "only {case_count} cases reached their assertions"
    );
}
