//! A local cluster across a host reboot, simulated by killing every process, which also removes
//! each mount and link.

use std::fs;
use std::path::PathBuf;

use capyard_testkit::{HostState, Sandbox, wait_until};
use serde_json::{Value, json};

use super::read_hub_pid;
use crate::health_check::{UnhealthyCondition, build_health_check};
use crate::nodes::{WORKERS, assert_service_reachable_by_name};
use crate::{CAPYARD, DEMO, kill};

const STORE: &str = "/var/lib/capyard/local";

/// Returns the demo manifest. Its worker appends a line to `/root/bootstraps` per bootstrap, and to
/// `/root/boots` per boot.
fn build_manifest() -> String {
    let unit = "[Service]\nType=oneshot\nExecStart=sh -c 'echo >> /root/boots'\n";
    let files = json!([{ "path": "/etc/systemd/system/count-boots.service", "content": unit }]);
    let commands = json!([
        "echo >> /root/bootstraps",
        "systemctl enable --now count-boots"
    ]);
    format!("{DEMO}      files: {files}\n      preKubeadmCommands: {commands}\n")
}

/// Returns one field of each machine in `capyard local list`, ordered by address.
fn list_machine_field(sandbox: &Sandbox, field: &str) -> Vec<Value> {
    let listing = sandbox.run("local list --format json").parse_json();
    let mut machines = Vec::from_iter(listing["clusters"][0]["machines"].as_array().unwrap());
    machines.sort_by_key(|machine| machine["address"].as_str());
    machines
        .iter()
        .map(|machine| machine[field].clone())
        .collect()
}

fn list_store_entries(kind: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("{STORE}/{kind}"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

#[test]
fn cluster_survives_host_reboot() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    let host = HostState::take_snapshot();
    sandbox.write_file("demo.yaml", build_manifest());
    sandbox.run("up -f demo.yaml").assert_success();
    sandbox.load_busybox("demo");
    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("demo"),
    );
    cluster
        .run("create configmap canary --from-literal=kept=yes")
        .assert_success();
    wait_until("every Machine is Ready", || {
        management.count_ready("machines") == 2
    });
    // With a timeout of 0, a Machine is remediated as soon as its infrastructure is not ready.
    management
        .apply(build_health_check(
            "demo",
            UnhealthyCondition::InfrastructureNotReady,
            0,
        ))
        .assert_success();
    let (machine_uids, addresses) = (
        management.list_metadata_values("machines", "uid"),
        list_machine_field(&sandbox, "address"),
    );
    let mut roots = list_store_entries("machines").map(|directory| directory.join("root"));
    let worker_root = roots
        .find(|root| root.join("root/bootstraps").exists())
        .unwrap();
    let count_lines = |name: &str| {
        fs::read_to_string(worker_root.join("root").join(name))
            .unwrap()
            .lines()
            .count()
    };

    host.kill_new_processes();
    assert_eq!(list_machine_field(&sandbox, "state"), ["stopped"; 2]);
    sandbox.run("up -f demo.yaml").assert_success();
    // No retry: `up` must not have returned on the status from before the reboot.
    assert_eq!(list_machine_field(&sandbox, "state"), ["running"; 2]);
    assert_eq!(cluster.get("configmap/canary")["data"]["kept"], "yes");
    assert_service_reachable_by_name(&cluster);
    assert_eq!(list_machine_field(&sandbox, "address"), addresses);
    assert_eq!(
        management.list_metadata_values("machines", "uid"),
        machine_uids
    );
    assert_eq!(["bootstraps", "boots"].map(count_lines), [1, 2]);

    // A machine that crashes while another keeps running stays stopped, even if the load balancer
    // restarts.
    management
        .run("delete machinehealthcheck demo")
        .assert_success();
    kill(sandbox.get_machine_pid(&cluster.list_names(WORKERS)[0]));
    let network = list_store_entries("networks").next().unwrap();
    let get_hub_pid = || read_hub_pid(network.file_name().unwrap().display());
    let old_hub_pid = get_hub_pid();
    kill(old_hub_pid);
    let has_blocker = |code: &str| {
        let status = sandbox.run("status demo --format json").parse_json();
        status["blockers"]
            .as_array()
            .unwrap()
            .iter()
            .any(|blocker| blocker["code"] == code)
    };
    wait_until("the load balancer has restarted", || {
        get_hub_pid() != old_hub_pid && cluster.run("get nodes --request-timeout=5s").status == 0
    });
    wait_until("the worker is reported as stopped", || {
        has_blocker("machine-stopped")
    });
    assert_eq!(
        list_machine_field(&sandbox, "state"),
        ["running", "stopped"]
    );

    // `verdict.json` is absent until the bootstrap commands have finished.
    host.kill_new_processes();
    fs::remove_file(worker_root.join("var/lib/cloud/verdict.json")).unwrap();
    sandbox.run("plane start").assert_success();
    wait_until("the interrupted bootstrap is reported", || {
        has_blocker("bootstrap-failed")
    });
    wait_until("the worker has booted", || count_lines("boots") == 3);
    assert_eq!(count_lines("bootstraps"), 1);

    sandbox.run("down demo --yes").assert_success();
    sandbox.run("plane stop").assert_success();
    host.assert_restored();
}
