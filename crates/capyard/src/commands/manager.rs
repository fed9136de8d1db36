//! `capyard manager`: runs the controllers, with leader election, webhooks and health endpoints.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_operations::{ManagerConfig, generate_holder_identity, usage_error, user_error};
use capyard_runtime::leader_election::{LEASE_KIND, LeaderElection, LeaseGuard};
use capyard_runtime::takeover::ReplacedControllers;
use capyard_runtime::{HealthServer, ManagerOptions, Registry, SystemEnvironment};
use capyard_webhook::{CertificateRotator, WebhookServer, WebhookServerState};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::builtin;
use crate::home::Home;
use crate::manager_args::ManagerArgs;
use crate::output::{Format, init_logging};

#[derive(clap::Args)]
pub(crate) struct RunManagerArgs {
    /// Use the cluster that this pod runs in as the management cluster
    #[arg(long)]
    in_cluster: bool,
    #[command(flatten)]
    manager_args: ManagerArgs,
    /// Run the controllers only while holding this Lease
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_lease)]
    lease: Option<ObjectRef>,
    /// Serve the webhooks that `capyard install` configures, and rotate their certificates
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = parse_address)]
    webhooks: Option<SocketAddr>,
    /// Serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = parse_address)]
    health: Option<SocketAddr>,
    #[arg(long, value_enum, default_value_t)]
    log_format: Format,
    /// Use the embedded management cluster in $CAPYARD_HOME.
    #[arg(long, hide = true)]
    embedded: bool,
}

impl RunManagerArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let mut config = self.manager_args.to_config();
        if self.in_cluster {
            config = config.resolve_for_pod(&builtin::create_builtins(home, None))?;
        }
        let registry = self.build_registry(home, &config)?;
        let api = self.connect(home).await?;
        init_logging(self.log_format);
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            controllers = registry.list_components().join(","),
            "starting"
        );
        raise_descriptor_limit();
        let mut terminate = signal(SignalKind::terminate())?;

        let webhook = self.start_webhook(home, &api, registry).await?;
        if let Some(address) = self.health {
            tokio::spawn(
                HealthServer {
                    api: api.clone(),
                    webhook: webhook.clone().map(|state| state as _),
                }
                .serve(bind_listener(address).await?),
            );
        }
        let election = self.lease.clone().map(|lease| LeaderElection {
            api: api.clone(),
            lease,
            identity: generate_holder_identity(),
        });
        tokio::select! {
            result = self.run_as_leader(home, &config, &api, election.as_ref()) => match result? {},
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        // The select has dropped the controllers, so it is safe to release the Lease.
        tokio::join!(
            await_optional(election.as_ref().map(LeaderElection::release_lease)),
            await_optional(
                webhook
                    .as_deref()
                    .map(WebhookServerState::drain_connections)
            )
        );
        Ok(())
    }

    fn build_registry(&self, home: &Home, config: &ManagerConfig) -> Result<Registry> {
        let embedded_cluster_id = if self.embedded {
            Some(home.read_embedded_cluster_id()?)
        } else {
            None
        };
        config.filter_registry(builtin::build_registry(home, embedded_cluster_id))
    }

    async fn connect(&self, home: &Home) -> Result<KubeClient> {
        match (self.in_cluster, home.remote.is_set()) {
            (true, false) => Ok(KubeClient::in_cluster()?),
            (false, true) => Ok(home.remote.connect().await?.api),
            _ => Err(usage_error(
                "the manager requires exactly one management cluster",
                "pass either --kubeconfig or --context, or --in-cluster",
            )),
        }
    }

    async fn start_webhook(
        &self,
        home: &Home,
        api: &KubeClient,
        registry: Registry,
    ) -> Result<Option<Arc<WebhookServerState>>> {
        if self.embedded {
            // The supervisor owns the listening socket, and passes it as stdin.
            let socket =
                std::net::TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
            socket.set_nonblocking(true)?;
            let (certificate, key) = home.embedded_cluster.read_webhook_credential()?;
            let tokens = home.embedded_cluster.read_webhook_tokens()?;
            let webhook =
                WebhookServer::new(api.clone(), registry.scheme, &certificate, &key, tokens)?;
            tokio::spawn(webhook.serve(socket.try_into()?));
        } else if let Some(address) = self.webhooks {
            let server_state = Arc::new(WebhookServerState::default());
            tokio::spawn(
                WebhookServer::with_state(server_state.clone(), api.clone(), registry.scheme)
                    .serve(bind_listener(address).await?),
            );
            tokio::spawn(CertificateRotator::new(api.clone(), server_state.clone()).run());
            return Ok(Some(server_state));
        }
        Ok(None)
    }

    /// Runs the controllers while this manager is the leader. After losing the Lease it becomes a
    /// standby, and restarts the controllers with an empty cache if it acquires the Lease again.
    async fn run_as_leader(
        &self,
        home: &Home,
        config: &ManagerConfig,
        api: &KubeClient,
        election: Option<&LeaderElection>,
    ) -> Result<Infallible> {
        let run_controllers = |registry, lease_guard: Option<LeaseGuard>| {
            let options = ManagerOptions {
                scope: config.to_watch_scope(),
                lease_guard,
                check_permissions: !self.embedded,
            };
            capyard_runtime::Manager::run_with_options(
                api.clone(),
                registry,
                SystemEnvironment,
                options,
            )
        };
        let Some(election) = election else {
            match run_controllers(self.build_registry(home, config)?, None).await {}
        };
        loop {
            let lease_guard = election.acquire_lease().await;
            tracing::info!(identity = election.identity, "this manager is the leader");
            let run_exclusively = async {
                loop {
                    let replaced = ReplacedControllers::wait_until_stopped(api).await;
                    tokio::select! {
                        biased;
                        () = replaced.wait_until_restarted(api) => {}
                        never = run_controllers(self.build_registry(home, config)?, Some(lease_guard.clone())) => return Ok(never),
                    }
                }
            };
            tokio::select! {
                result = run_exclusively => return result,
                () = election.renew_lease(&lease_guard) => tracing::warn!("this manager has lost its Lease, and has stopped its controllers"),
            }
        }
    }
}

/// Raises the soft file descriptor limit, usually 1,024, to the hard limit. Each workload cluster
/// needs several.
fn raise_descriptor_limit() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

async fn await_optional(work: Option<impl Future<Output = ()>>) {
    futures::future::OptionFuture::from(work).await;
}

fn parse_lease(text: &str) -> Result<ObjectRef, &'static str> {
    let parts = text
        .split_once('/')
        .filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts
        .map(|(namespace, name)| ObjectRef::new(LEASE_KIND, namespace, name))
        .ok_or("expected NAMESPACE/NAME, such as capyard-system/capyard")
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let wildcard = text
        .parse()
        .map(|port: u16| (Ipv6Addr::UNSPECIFIED, port).into());
    wildcard
        .or_else(|_| text.parse())
        .map_err(|_| "expected [ADDRESS:]PORT, such as 8080 or 127.0.0.1:8080")
}

async fn bind_listener(address: SocketAddr) -> Result<TcpListener> {
    let mut candidates = vec![address];
    // On a host without IPv6, fall back to the IPv4 wildcard address.
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        candidates.push((Ipv4Addr::UNSPECIFIED, address.port()).into());
    }
    let listener = TcpListener::bind(candidates.as_slice()).await;
    listener.map_err(|error| {
        user_error(
            format!("cannot listen on {address}: {error}"),
            "choose another listen address or port",
        )
    })
}
