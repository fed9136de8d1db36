//! The manager's concurrency and rate limits under more load than it can serve.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use capyard_api::conditions::names::BLOCKED;
use capyard_api::{Cluster, HasConditions, Resource};
use capyard_findings::Failure;
use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_local::api::LocalCluster;
use capyard_runtime::{
    Access, Controller, Manager, Query, ReconcileContext, ReconcileError, Registry,
};
use capyard_simulation::{SimulationState, Simulator, Store};
use capyard_simulation_harness::{LocalFixture, ProviderFixture};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

const MINUTE: Duration = Duration::from_secs(60);

/// The number of fetches by cluster name.
type FetchCounts = Arc<Mutex<BTreeMap<String, usize>>>;

/// An expensive query that counts its fetches, and the controller that starts it for each Cluster.
#[derive(Clone)]
struct CountingQuery {
    cluster: String,
    fetch_counts: FetchCounts,
    /// Decides from the cluster name and the 1-based fetch number whether the fetch fails.
    should_fail: fn(&str, usize) -> bool,
    /// The number of initial fetches that take one second. Later ones return immediately.
    slow_fetch_count: usize,
}

impl Query for CountingQuery {
    type Output = ();

    const IS_RATE_LIMITED: bool = true;

    fn format_id(&self) -> String {
        self.cluster.clone()
    }

    fn get_refresh_interval(&self, (): &()) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }

    fn is_healthy(&self, (): &()) -> bool {
        true
    }

    async fn fetch(&self) -> Result<(), Failure> {
        let count = *self
            .fetch_counts
            .lock()
            .unwrap()
            .entry(self.format_id())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        sleep(Duration::from_secs(u64::from(
            count <= self.slow_fetch_count,
        )))
        .await;
        if (self.should_fail)(&self.cluster, count) {
            Err(Failure::Transient("late".into()))
        } else {
            Ok(())
        }
    }
}

impl Controller for CountingQuery {
    type Object = Cluster;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
    }

    fn reconcile(
        &self,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        cx.run_query(Self {
            cluster: cluster.name().into(),
            ..self.clone()
        })
        .map(drop)
    }
}

/// Runs a manager with 200 Clusters for `duration`, and returns the fetch count of each.
async fn count_fetches(
    should_fail: fn(&str, usize) -> bool,
    slow_fetch_count: usize,
    duration: Duration,
) -> BTreeMap<String, usize> {
    let (mut registry, fetch_counts) = (Registry::default(), FetchCounts::default());
    registry.add_controller(
        "test",
        CountingQuery {
            cluster: String::new(),
            fetch_counts: fetch_counts.clone(),
            should_fail,
            slow_fetch_count,
        },
    );
    let mut state = SimulationState::new(
        Store::with_crds(LocalFixture.get_scheme()),
        Arc::new(KubeadmBootstrapSimulator),
        Default::default(),
    );
    for index in 0..200 {
        let metadata = json!({ "namespace": "default", "name": format!("c{index}") });
        let (version, spec) = (Cluster::KIND.api_version(), json!({ "paused": false }));
        let cluster =
            json!({ "apiVersion": version, "kind": "Cluster", "metadata": metadata, "spec": spec });
        state.management.apply("user", cluster).unwrap();
    }
    let simulator = Simulator::new(state, |_, _| {});
    tokio::spawn(Manager::run(simulator.create_client(), registry, simulator));
    sleep(duration).await;
    fetch_counts.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn limits_concurrent_first_fetches() {
    assert_eq!(
        count_fetches(|_, _| false, 1, Duration::from_millis(900))
            .await
            .len(),
        64
    );
    assert_eq!(
        count_fetches(|_, _| false, 1, Duration::from_secs(5))
            .await
            .len(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn limits_concurrent_retries_of_queries_that_never_succeeded() {
    let fetch_count: usize = count_fetches(|_, _| true, usize::MAX, MINUTE)
        .await
        .values()
        .sum();
    assert!(
        (3800..=200 + 60 * 64).contains(&fetch_count),
        "{fetch_count}"
    );
}

#[tokio::test(start_paused = true)]
async fn limits_routine_queries_to_ten_per_second_even_if_they_fail() {
    let healthy_count: usize = count_fetches(|_, _| false, 1, MINUTE).await.values().sum();
    assert!((750..=800).contains(&healthy_count), "{healthy_count}");
    // Each query runs once more in the healthy queue before its failure is known.
    let failing_count: usize = count_fetches(|_, count| count > 1, 1, MINUTE)
        .await
        .values()
        .sum();
    assert!((900..=1000).contains(&failing_count), "{failing_count}");
}

#[tokio::test(start_paused = true)]
async fn failing_query_does_not_queue_behind_healthy_queries() {
    let fetch_counts =
        count_fetches(|cluster, count| cluster == "c0" && count > 1, 1, MINUTE).await;
    assert!(
        fetch_counts["c0"] > 3 * fetch_counts["c1"],
        "{} and {}",
        fetch_counts["c0"],
        fetch_counts["c1"]
    );
}

/// Always reports an unsynced cache, and so never writes.
struct UnsyncedController;

impl Controller for UnsyncedController {
    type Object = LocalCluster;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
    }

    fn reconcile(&self, _: &LocalCluster, _: &mut ReconcileContext) -> Result<(), ReconcileError> {
        Err(ReconcileError::CacheNotSynced)
    }
}

#[tokio::test(start_paused = true)]
async fn does_not_report_unsynced_controller_as_missing() {
    for (is_running, expected_reason) in [(false, Some("NoController")), (true, None)] {
        let mut registry = Registry::default();
        capyard_core_controllers::register(&mut registry);
        if is_running {
            registry.add_controller("test", UnsyncedController);
        }
        let simulator = Simulator::new(LocalFixture::create_applied(1, 0).state, |_, _| {});
        tokio::spawn(Manager::run(
            simulator.create_client(),
            registry,
            simulator.clone(),
        ));
        sleep(Duration::from_secs(60)).await;
        let cluster = simulator.with_state(|state| {
            Cluster::deserialize(
                state
                    .management
                    .list_by_kind(&Cluster::KIND)
                    .next()
                    .unwrap(),
            )
            .unwrap()
        });
        assert_eq!(
            cluster
                .conditions()
                .get(BLOCKED)
                .map(|condition| condition.reason.as_str()),
            expected_reason
        );
    }
}
