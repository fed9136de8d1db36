//! The manager, which fills the cache and runs each controller on each of its objects.

mod clock_skew;
mod cluster_template;
mod rbac_preflight;
mod reconcile;
mod reflector;
mod registry;
mod tasks;
mod work_queue;
mod writer;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use capyard_kube_client::{KubeClient, ListParams};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub use self::cluster_template::{ClusterTemplate, DistributionRelease};
use self::registry::RegisteredController;
pub use self::registry::{MoveHints, Registry};
use crate::cache::{ClusterTarget, Decoder, StoreId};
use crate::context::SharedContext;
use crate::leader_election::LeaseGuard;
use crate::metrics::GaugeSample;
use crate::rate_limit::QueryRateLimiter;
use crate::state::State;
use crate::{Environment, WatchScope};

/// Limits concurrent writes to the management cluster. Writes to workload clusters are exempt, so
/// that an unresponsive cluster delays no other.
const MAX_CONCURRENT_WRITES: usize = 16;

/// Settings of a [`Manager`]. The default reconciles everything, without leader election.
#[derive(Default)]
pub struct ManagerOptions {
    /// The objects to reconcile.
    pub scope: WatchScope,
    /// If set, the manager writes and starts actions only while this guard is valid.
    pub lease_guard: Option<LeaseGuard>,
    /// Whether to review the controllers' declared RBAC permissions before starting them.
    pub check_permissions: bool,
}

/// Runs the controllers of a [`Registry`] against one management cluster.
pub struct Manager {
    shared: SharedContext,
    lease_guard: Option<LeaseGuard>,
    /// One permit per concurrent write. Closed when the manager stops.
    write_permits: Semaphore,
    rate_limiter: QueryRateLimiter,
    started_at: Instant,
    controllers: Vec<RegisteredController>,
    state: Mutex<State>,
}

impl Manager {
    /// Runs the controllers with default options until the future is dropped.
    pub async fn run(
        api: KubeClient,
        registry: Registry,
        environment: impl Environment,
    ) -> Infallible {
        Self::run_with_options(api, registry, environment, ManagerOptions::default()).await
    }

    /// Runs the controllers with `options` until the future is dropped.
    pub async fn run_with_options(
        api: KubeClient,
        registry: Registry,
        environment: impl Environment,
        options: ManagerOptions,
    ) -> Infallible {
        let mut scheme = registry.scheme.clone();
        scheme.retain_kinds(|kind| !registry.is_disabled(kind));
        let shared = SharedContext {
            api,
            scope: options.scope,
            environment: Arc::new(environment),
            scheme: Arc::new(scheme),
            decoder: Decoder::default(),
            reconciled_kinds: registry.list_reconciled_kinds(),
            self_hosting_owner_kinds: registry.list_self_hosting_owner_kinds(),
            cache_config: Arc::new(registry.cache_config),
            cluster_secrets: registry.move_hints.cluster_secrets,
            member_removal_hooks: registry.member_removal_hooks,
        };
        let manager = Arc::new(Self {
            shared,
            lease_guard: options.lease_guard,
            write_permits: Semaphore::new(MAX_CONCURRENT_WRITES),
            rate_limiter: QueryRateLimiter::default(),
            started_at: Instant::now(),
            controllers: registry.controllers,
            state: Mutex::default(),
        });
        let _shutdown_guard = ShutdownGuard(manager.clone());
        let _leader_gauge = GaugeSample::Leader.record();
        let missing_permissions = if options.check_permissions {
            manager.run_rbac_preflight().await
        } else {
            BTreeSet::new()
        };
        manager.with_state(|state| {
            state.observed_since = manager.shared.environment.now();
            manager.check_clock_skew(state);
            for (controller_index, controller) in manager.controllers.iter().enumerate() {
                let namespace = manager.shared.scope.namespace.clone();
                let params = ListParams {
                    namespace,
                    ..ListParams::all(controller.kind.clone())
                };
                let store_id = Arc::new(StoreId::new(ClusterTarget::Management, params));
                state
                    .primary_stores
                    .entry(store_id.clone())
                    .or_default()
                    .push(controller_index);
                manager.start_informer(state, store_id);
            }
        });
        tokio::join!(
            manager.monitor_clock_skew(),
            manager.wait_for_permissions(missing_permissions)
        )
        .0
    }

    /// Spawns a `task` that writes or runs an action, and cancels it when leadership ends. The
    /// lease is checked before every poll, because a process that resumes from a suspend may poll
    /// `task` before it tries to renew the Lease.
    fn spawn_while_leading(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let manager = self.clone();
        let mut task = Box::pin(task);
        tokio::spawn(poll_fn(move |context| {
            if manager.is_leading() {
                task.as_mut().poll(context)
            } else {
                Poll::Ready(())
            }
        }));
    }

    fn is_leading(&self) -> bool {
        !self.write_permits.is_closed()
            && self.lease_guard.as_ref().is_none_or(LeaseGuard::is_valid)
    }

    /// Runs `update` under the state lock, then spawns a reconcile for each object that it
    /// enqueued.
    fn with_state<T>(self: &Arc<Self>, update: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = update(&mut state);
        if self.write_permits.is_closed() {
            *state = State::default();
        }
        for key in std::mem::take(&mut state.ready_keys) {
            let kind = self.controllers[key.controller_index].format_kind();
            let queue_gauge = GaugeSample::Queued { kind }.record();
            self.spawn_while_leading(self.clone().process_queue_entry(key, queue_gauge));
        }
        result
    }
}

/// Clears the state when dropped. This breaks a reference cycle: the state owns every watch, query
/// and timer task, and each of those holds the manager.
struct ShutdownGuard(Arc<Manager>);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0.write_permits.close();
        *self.0.state.lock() = State::default();
    }
}
