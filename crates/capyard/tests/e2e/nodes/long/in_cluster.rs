//! The container image running as pods on a local cluster, with the webhooks behind their Service.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use capyard_hetzner_fake::FakeHetzner;
use capyard_testkit::{CommandOutput, Kubectl, Sandbox, wait_for, wait_until};
use serde_json::Value;

use crate::hetzner::EXAMPLE;
use crate::{CAPYARD, DEMO};

const PODS: &str = "pods -n capyard-system";
const OWNER_REFERENCE_ENFORCEMENT: &str = "    clusterConfiguration:
      apiServer:
        extraArgs:
          - {name: enable-admission-plugins, value: 'NodeRestriction,OwnerReferencesPermissionEnforcement'}
    initConfiguration:
";

fn get_lease_holder(cluster: &Kubectl) -> String {
    cluster.get("lease/capyard -n capyard-system")["spec"]["holderIdentity"]
        .as_str()
        .unwrap_or_default()
        .into()
}

fn wait_for_leader_pod(cluster: &Kubectl) -> String {
    wait_for("a pod holds the Lease", || {
        Some(get_lease_holder(cluster).split_once('_')?.0.into())
    })
}

/// Sends SIGKILL from the host, because PID 1 of a container ignores SIGKILL from inside it.
fn kill_manager_in_pod(pod: &str) {
    let proc_file_contains = |pid: i32, file: &str, substring: &str| {
        std::fs::read(format!("/proc/{pid}/{file}"))
            .is_ok_and(|content| String::from_utf8_lossy(&content).contains(substring))
    };
    let mut pids = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    crate::kill(
        pids.find(|&pid| {
            proc_file_contains(pid, "cmdline", "--in-cluster")
                && proc_file_contains(pid, "environ", pod)
        })
        .unwrap(),
    );
}

#[test]
fn survives_failover_and_certificate_rotation() {
    let mut sandbox = Sandbox::with_nodes(CAPYARD);
    sandbox.write_file(
        "demo.yaml",
        DEMO.replace("    initConfiguration:\n", OWNER_REFERENCE_ENFORCEMENT),
    );
    sandbox.run("up -f demo.yaml").assert_success();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/image");
    CommandOutput::capture(
        Command::new(script)
            .arg(sandbox.get_path("image.tar"))
            .arg(CAPYARD),
    )
    .assert_success();
    sandbox.run("local load demo image.tar").assert_success();

    let cluster = sandbox.connect_workload_cluster("demo");
    let balancer = sandbox.start_management_cluster().get("cluster/demo")["spec"]["controlPlaneEndpoint"]["host"].take();
    let hetzner = FakeHetzner::in_cluster_network(
        &sandbox,
        format!("{}2", balancer.as_str().unwrap().strip_suffix('1').unwrap())
            .parse()
            .unwrap(),
    );
    let [(_, endpoint), token] = hetzner.get_variables();
    sandbox.variables.push(token);
    cluster
        .run("create namespace capyard-system")
        .assert_success();
    cluster
        .run(&format!(
            "create secret generic capyard-environment -n capyard-system --from-literal=HCLOUD_ENDPOINT={endpoint}"
        ))
        .assert_success();
    let run = |arguments: &str| sandbox.run(&format!("{arguments} --kubeconfig demo.kubeconfig"));
    run("install").assert_success();
    assert_eq!(cluster.count_ready(PODS), 2);

    create_cluster_during_failover(&sandbox, &cluster, &hetzner);
    let get_webhook_secret =
        || cluster.get("secret/capyard-webhook -n capyard-system")["data"].take();
    wait_until("the certificate rotation is complete", || {
        cluster.count_ready(PODS) == 2 && get_webhook_secret()["next.crt"].is_null()
    });

    // No request may fail during a second rotation or an upgrade.
    let (is_done, old_certificate) = (
        AtomicBool::new(false),
        get_webhook_secret()["served.crt"].take(),
    );
    std::thread::scope(|scope| {
        let requests = scope.spawn(|| {
            let counts = (0..).take_while(|_| !is_done.load(Ordering::Relaxed));
            let format_label_command = |count| {
                format!(
                    "label clusters.v1beta1.cluster.x-k8s.io/my-cluster --overwrite count={count}"
                )
            };
            counts
                .inspect(|count| drop(cluster.run(&format_label_command(*count)).assert_success()))
                .count()
        });
        cluster
            .run("delete secret capyard-webhook -n capyard-system")
            .assert_success();
        wait_until("another certificate is served", || {
            let stored = serde_json::from_str(
                &cluster
                    .run("get secret/capyard-webhook -n capyard-system -o json")
                    .stdout,
            );
            stored.is_ok_and(|secret: Value| secret["data"]["served.crt"] != old_certificate)
        });
        run("install --controllers core,talos,hetzner").assert_success();
        is_done.store(true, Ordering::Relaxed);
        println!("{} requests", requests.join().unwrap());
    });

    assert_leader_exports_metrics(&cluster);

    sandbox.variables.push(("HCLOUD_ENDPOINT", endpoint));
    let run = |arguments: &str| sandbox.run(&format!("{arguments} --kubeconfig demo.kubeconfig"));
    run("doctor").assert_success();
    assert!(run("plan -f cloud.yaml").status == 0 && run("talosconfig my-cluster").status == 0);
    assert_eq!(
        sandbox
            .create_kubectl(
                &sandbox.write_file("workload", run("kubeconfig my-cluster").assert_success())
            )
            .count_ready("nodes"),
        2
    );
    assert_eq!(run("uninstall --yes").status, 1);
    run("down my-cluster --yes").assert_success();
    assert_eq!(hetzner.lock_project().list_resources(), [""; 0]);
    run("uninstall --yes").assert_success();
    wait_until("its namespace is gone", || {
        !cluster
            .list_names("namespaces")
            .contains(&"capyard-system".into())
    });
}

/// Kills the leader and deletes the webhook certificate while `up` creates a Hetzner cluster.
#[expect(
    clippy::print_stdout,
    reason = "the duration is informational and not asserted"
)]
fn create_cluster_during_failover(sandbox: &Sandbox, cluster: &Kubectl, hetzner: &FakeHetzner) {
    sandbox.write_file("cloud.yaml", EXAMPLE);
    let mut up = sandbox.build_command("up -f cloud.yaml --kubeconfig demo.kubeconfig");
    std::thread::scope(|scope| {
        let up = scope.spawn(move || CommandOutput::capture(&mut up));
        wait_until("the first server is created", || {
            !hetzner.lock_project().list_all("servers").is_empty() || up.is_finished()
        });
        let (pod, old_holder, start_time) = (
            wait_for_leader_pod(cluster),
            get_lease_holder(cluster),
            Instant::now(),
        );
        kill_manager_in_pod(&pod);
        cluster
            .run("delete secret capyard-webhook -n capyard-system")
            .assert_success();
        wait_until("another process holds the Lease", || {
            get_lease_holder(cluster) != old_holder
        });
        println!("failover took {:.1?}", start_time.elapsed());
        up.join().unwrap().assert_success();
    });
    assert_eq!(
        (
            hetzner.lock_project().list_all("servers").len(),
            hetzner.talos.bootstrapped.lock().len()
        ),
        (2, 1)
    );
}

fn assert_leader_exports_metrics(cluster: &Kubectl) {
    let expiry_metric = r#"capyard_certificate_expiry_timestamp_seconds{namespace="default",name="my-cluster",certificate="ca"}"#;
    wait_until("the leader has the cluster's metrics", || {
        let path = format!(
            "/api/v1/namespaces/capyard-system/pods/{}:8080/proxy/metrics",
            wait_for_leader_pod(cluster)
        );
        let metrics = cluster.run(&format!("get --raw {path}")).stdout;
        metrics.contains(expiry_metric)
            && metrics.contains(r#"capyard_provider_calls_total{provider="hetzner",status="200"}"#)
    });
}
