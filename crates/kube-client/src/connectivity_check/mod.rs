//! Checks each step from a kubeconfig to a ready API server, for conditions and for `doctor`.

mod tls;

use std::net::SocketAddr;
use std::time::Duration;

use capyard_findings::{Blocker, format_error_chain};
use capyard_pki::{Certificate, Endpoint, Host};
use futures::future::select_ok;
use jiff::Timestamp;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::codes::{
    API_NOT_READY, CREDENTIALS_REFUSED, ENDPOINT_CLOSED, KUBECONFIG_EXPIRED, KUBECONFIG_INVALID,
    NAME_UNRESOLVED,
};
use crate::direct::resolve_dial_addresses;
use crate::https::ConnectionConfig;
use crate::{ApiError, CheckResult, ConnectError, KubeClient, KubeconfigSource};

const STEP_TIMEOUT: Duration = Duration::from_secs(4);

/// Runs the checks in order, up to the first failure. No message contains the current time, so
/// repeating the checks does not change a condition.
pub async fn run_connectivity_checks(kubeconfig: &str, now: Timestamp) -> Vec<CheckResult> {
    let mut recorder = CheckRecorder(Vec::new());
    recorder.run_checks(kubeconfig, now).await;
    recorder.0
}

/// The input of the next step, and a description of what this step observed.
type StepResult<T> = Result<(T, String), Blocker>;

struct CheckRecorder(Vec<CheckResult>);

impl CheckRecorder {
    async fn run_checks(&mut self, kubeconfig: &str, now: Timestamp) -> Option<()> {
        let connection = ConnectionConfig::from_yaml(kubeconfig, KubeconfigSource::Secret).await;
        let (connection, api) = self.record("kubeconfig", build_client(connection))?;

        // DNS, TCP and TLS cannot be checked through a proxy.
        if !connection.is_proxied {
            let addresses = self.record("name", resolve_endpoint(&connection.endpoint).await)?;
            let stream =
                self.record("port", connect_tcp(&connection.endpoint, &addresses).await)?;
            if !connection.config.accept_invalid_certs {
                let certificate = self.record(
                    "TLS",
                    tls::ServerCertificate::fetch(stream, &connection).await,
                )?;
                // Report both checks, since a self-signed certificate usually fails both.
                self.record_issuer(&certificate, &connection)
                    .and(self.record("names", certificate.check_name(&connection)))?;
                self.record("dates", certificate.check_dates(now))?;
            }
        }
        self.record(
            "credentials",
            check_credentials(&api, kubeconfig, now).await,
        )?;
        self.record("readiness", check_readiness(&api).await)
    }

    fn record_issuer(
        &mut self,
        certificate: &tls::ServerCertificate,
        connection: &ConnectionConfig,
    ) -> Option<()> {
        let outcome = self.record("issuer", certificate.check_issuer(connection));
        if let Some(result) = self.0.last_mut() {
            result.certificate_issuer = Some(certificate.issuer().into());
        }
        outcome
    }

    fn record<T>(&mut self, name: &'static str, result: StepResult<T>) -> Option<T> {
        let (value, outcome) = match result {
            Ok((value, description)) => (Some(value), Ok(description)),
            Err(blocker) => (None, Err(blocker)),
        };
        self.0.push(CheckResult::required(name, outcome));
        value
    }
}

fn build_client(
    connection: Result<ConnectionConfig, ConnectError>,
) -> StepResult<(ConnectionConfig, KubeClient)> {
    let connection = connection.map_err(|error| build_kubeconfig_blocker(&error))?;
    let api = connection
        .clone()
        .build_client(KubeconfigSource::Secret)
        .map_err(|error| build_kubeconfig_blocker(&error))?;
    let description = format!("points to {}", connection.endpoint);
    Ok(((connection, api), description))
}

/// Builds the blocker for a kubeconfig Secret from which no client can be built.
pub fn build_kubeconfig_blocker(error: &ConnectError) -> Blocker {
    let cause = format!(
        "the cluster's kubeconfig Secret cannot be used: {}",
        format_error_chain(error)
    );
    Blocker::new(
        KUBECONFIG_INVALID,
        cause,
        "correct the Secret, or delete it if a control plane generated it",
    )
}

async fn resolve_endpoint(endpoint: &Endpoint) -> StepResult<Vec<SocketAddr>> {
    let name = match endpoint.host() {
        Host::Address(address) => {
            return Ok((
                vec![address.with_port(endpoint.port())],
                "is an address".into(),
            ));
        }
        Host::Name(name) => name,
    };
    let resolver = describe_resolvers(
        &tokio::fs::read_to_string("/etc/resolv.conf")
            .await
            .unwrap_or_default(),
    );
    let Ok(Ok(addresses)) = timeout(STEP_TIMEOUT, resolve_dial_addresses(name)).await else {
        let cause = format!("the name {name} does not resolve; this host queried {resolver}");
        let fix = "add the DNS record to that resolver, or make it forward to the DNS server that has the record";
        return Err(Blocker::new(NAME_UNRESOLVED, cause, fix));
    };
    let address_list = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(", ");
    let description = format!("{name} resolves to {address_list}, according to {resolver}");
    Ok((
        addresses
            .iter()
            .map(|address| address.with_port(endpoint.port()))
            .collect(),
        description,
    ))
}

fn describe_resolvers(resolv_conf: &str) -> String {
    let servers: Vec<_> = resolv_conf
        .lines()
        .filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next())
        .collect();
    match servers.as_slice() {
        [] => "the system's resolver".into(),
        ["127.0.0.53"] => "systemd-resolved at 127.0.0.53".into(),
        servers => format!("the resolver at {}", servers.join(", ")),
    }
}

async fn connect_tcp(endpoint: &Endpoint, addresses: &[SocketAddr]) -> StepResult<TcpStream> {
    let attempts = addresses
        .iter()
        .map(|address| Box::pin(TcpStream::connect(*address)));
    match timeout(STEP_TIMEOUT, select_ok(attempts)).await {
        Ok(Ok((stream, _))) => Ok((stream, format!("{} is open", endpoint.port()))),
        Ok(Err(error)) => Err(build_closed_blocker(format!(
            "cannot connect to {endpoint}: {}",
            error.kind()
        ))),
        Err(_) => Err(build_closed_blocker(format!(
            "cannot connect to {endpoint}: timed out"
        ))),
    }
}

fn build_closed_blocker(cause: String) -> Blocker {
    let fix = "check that a control-plane machine is running, that the load balancer routes to it, \
               and that no firewall blocks the port";
    Blocker::new(ENDPOINT_CLOSED, cause, fix)
}

async fn get_with_timeout(api: &KubeClient, path: &str) -> Result<Vec<u8>, ApiError> {
    timeout(STEP_TIMEOUT, api.get_path(path))
        .await
        .unwrap_or_else(|_| Err(ApiError::Transport("the request timed out".into())))
}

async fn check_credentials(api: &KubeClient, kubeconfig: &str, now: Timestamp) -> StepResult<()> {
    const RENEWAL_FIX: &str = "delete the kubeconfig Secret so that its control plane regenerates it; if you supplied the Secret, renew it";
    let expiry = Certificate::from_kubeconfig(kubeconfig).map(|certificate| certificate.expiry());
    if let Some(expiry) = expiry.filter(|expiry| *expiry < now) {
        let cause = format!(
            "the client certificate in the cluster's kubeconfig expired on {}",
            format_date(expiry)
        );
        return Err(Blocker::new(KUBECONFIG_EXPIRED, cause, RENEWAL_FIX));
    }
    // `/` requires authentication, unlike `/version` and `/readyz`.
    match get_with_timeout(api, "/").await {
        Ok(_) => Ok((
            (),
            expiry.map_or("are accepted".into(), |expiry| {
                format!("are accepted, until {}", format_date(expiry))
            }),
        )),
        Err(error) if matches!(error.code(), Some(401 | 403)) => {
            let cause = format!("the cluster's API server does not accept its kubeconfig: {error}");
            Err(Blocker::new(CREDENTIALS_REFUSED, cause, RENEWAL_FIX))
        }
        Err(error) => Err(build_not_ready_blocker(&error.to_string())),
    }
}

async fn check_readiness(api: &KubeClient) -> StepResult<()> {
    let Err(error) = get_with_timeout(api, "/readyz").await else {
        return Ok(((), "/readyz is ok".into()));
    };
    Err(build_not_ready_blocker(&error.to_string()))
}

fn build_not_ready_blocker(reason: &str) -> Blocker {
    let fix = "check the logs of etcd and kube-apiserver on a control-plane machine";
    Blocker::new(
        API_NOT_READY,
        format!("the cluster's API server is not ready: {reason}"),
        fix,
    )
}

fn format_date(time: Timestamp) -> impl std::fmt::Display {
    time.strftime("%Y-%m-%d")
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_nameservers_from_resolv_conf() {
        let description =
            super::describe_resolvers("# nameserver 1\nnameserver 10.0.0.1\nnameserver\t::1 # b");
        assert_eq!(description, "the resolver at 10.0.0.1, ::1");
    }

    #[test]
    fn names_system_resolver_without_nameserver_line() {
        assert_eq!(
            super::describe_resolvers("search lan"),
            "the system's resolver"
        );
    }
}
