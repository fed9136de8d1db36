//! Leader election and webhook certificate rotation with two manager replicas.

mod takeover;
mod upstream;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use capyard_testkit::{Replica, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

use super::Installation;

#[expect(
    clippy::print_stdout,
    reason = "the durations are informational and not asserted"
)]
fn assert_failover(signal: Signal, leader: &Replica, standby: &Replica) {
    assert!(leader.is_leader() && !standby.is_leader());
    leader.send_signal(signal);
    let start_time = Instant::now();
    wait_until("the standby is the leader", || standby.is_leader());
    println!("{signal}: {:.1?}", start_time.elapsed());
}

#[test]
fn standby_takes_over_from_failed_leader() {
    let installation = Installation::new();
    installation.install("--controllers core").assert_success();
    let service = installation.create_service();
    let first = installation.start(&service, "capyard");
    wait_until("the first replica is the leader", || first.is_leader());
    let mut second = installation.start(&service, "capyard");
    assert_failover(Signal::SIGKILL, &first, &second);
    installation
        .add_cluster("default", "prod", json!({}))
        .assert_success();
    wait_until("the new leader reconciles the Cluster", || {
        installation.list_reconciled("clusters") == ["prod"]
    });

    // The suspended leader resumes to a pending change, which it must not reconcile.
    let mut third = installation.start(&service, "capyard");
    let list_reconcile_counters = |replica: &Replica| {
        Vec::from_iter(
            replica
                .fetch_path("/metrics")
                .lines()
                .filter(|line| line.starts_with("capyard_reconciles_total"))
                .map(String::from),
        )
    };
    wait_until("the Cluster has a Blocked condition", || {
        installation
            .kubectl()
            .get_condition("cluster/prod", "Blocked")
            .is_object()
    });
    let before = list_reconcile_counters(&second);
    assert_failover(Signal::SIGSTOP, &second, &third);
    installation
        .kubectl()
        .run("patch cluster/prod --subresource status --type merge -p {\"status\":{\"phase\":\"Unknown\"}}")
        .assert_success();
    second.send_signal(Signal::SIGCONT);
    wait_until("the former leader reports that it is a standby", || {
        second.get_metric("capyard_leader") == Some(0.0)
    });
    assert_eq!(list_reconcile_counters(&second), before);

    assert_failover(Signal::SIGTERM, &third, &second);
    assert!(third.wait_for_clean_exit());
    second.send_signal(Signal::SIGTERM);
    assert!(second.wait_for_clean_exit());
    assert!(
        installation
            .kubectl()
            .get("lease/capyard -n capyard-system")["spec"]["holderIdentity"]
            .is_null()
    );
}

#[test]
fn certificate_rotation_fails_no_request() {
    let installation = Installation::new();
    installation.install("--controllers core").assert_success();
    let (service, is_done) = (installation.create_service(), AtomicBool::new(false));
    let replicas = [(); 2].map(|()| installation.start(&service, "capyard"));
    let is_renewed = |replica: &Replica| {
        replica
            .read_log()
            .iter()
            .any(|entry| entry["message"] == "the webhook has a new certificate")
    };
    std::thread::scope(|scope| {
        let requests = scope.spawn(|| {
            let counts = (0..).take_while(|_| !is_done.load(Ordering::Relaxed));
            counts
                .map(|count| {
                    installation
                        .add_cluster("default", "prod", json!({ "count": count.to_string() }))
                        .assert_success()
                })
                .count()
        });
        installation
            .kubectl()
            .run("delete secret capyard-webhook -n capyard-system")
            .assert_success();
        wait_until("both replicas serve the new certificate", || {
            replicas.iter().all(is_renewed)
        });
        is_done.store(true, Ordering::Relaxed);
        assert!(requests.join().unwrap() > 0);
    });
    // Only a new connection verifies the new certificate.
    drop(replicas);
    let _new_replica = installation.start(&service, "capyard");
    installation
        .add_cluster("default", "prod", json!({}))
        .assert_success();
}
