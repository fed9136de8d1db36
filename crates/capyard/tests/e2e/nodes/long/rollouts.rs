//! Control-plane rollouts that fail on real nodes, and their reverts.

use capyard_findings::Source;
use capyard_manifest::{parse_values, to_yaml_stream};
use capyard_testkit::{CommandOutput, Sandbox, wait_until};
use serde_json::{Value, json};

use super::build_single_node_manifest;
use super::day2_operations::{CONTROL_PLANE, assert_canary_exists, create_canary};
use crate::CAPYARD;

/// `config` is merged into `kubeadmConfigSpec`. kubeadm's timeouts are short, so that a failing
/// join ends early.
fn run_up(sandbox: &Sandbox, replicas: u8, config: Value) -> CommandOutput {
    let mut objects = parse_values(&Source::new("", build_single_node_manifest("demo"))).unwrap();
    let spec = &mut objects[3]["spec"];
    let timeouts = json!({ "etcdAPICallSeconds": 60, "tlsBootstrapSeconds": 60 });
    spec["replicas"] = replicas.into();
    spec["kubeadmConfigSpec"]["joinConfiguration"]["timeouts"] = timeouts;
    json_patch::merge(&mut spec["kubeadmConfigSpec"], &config);
    sandbox.write_file("demo.yaml", to_yaml_stream(&objects));
    sandbox.run("up -f demo.yaml --timeout 10m")
}

fn build_unknown_flag(component: &str) -> Value {
    let flags = json!([{ "name": "no-such-flag", "value": "1" }]);
    match component {
        "kubelet" => {
            // The first machine uses only `initConfiguration`.
            let configuration = json!({ "nodeRegistration": { "kubeletExtraArgs": flags } });
            json!({ "initConfiguration": configuration, "joinConfiguration": configuration })
        }
        "etcd" => {
            json!({ "clusterConfiguration": { "etcd": { "local": { "extraArgs": flags } } } })
        }
        "kube-apiserver" => {
            json!({ "clusterConfiguration": { "apiServer": { "extraArgs": flags } } })
        }
        _ => json!({ "clusterConfiguration": { "scheduler": { "extraArgs": flags } } }),
    }
}

#[track_caller]
fn fail_rollout(sandbox: &Sandbox, replicas: u8, component: &str) {
    let up = run_up(sandbox, replicas, build_unknown_flag(component));
    let quoted = up
        .stderr
        .rsplit_once(&format!("{component} reports:"))
        .map_or("", |(_, lines)| lines);
    assert!(up.status == 1 && quoted.contains("-no-such-flag"), "{up}");
}

#[track_caller]
fn revert_rollout(sandbox: &Sandbox, replicas: u8, expected_machines: &[String]) {
    run_up(sandbox, replicas, json!({})).assert_success();
    assert_eq!(
        sandbox.start_management_cluster().list_names(CONTROL_PLANE),
        expected_machines
    );
    assert_canary_exists(&sandbox.connect_workload_cluster("demo"));
    sandbox.run("doctor demo").assert_success();
}

#[test]
fn reverts_failed_rollout_of_each_component() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    run_up(&sandbox, 1, json!({})).assert_success();
    let (cluster, machines) = (
        sandbox.connect_workload_cluster("demo"),
        sandbox.start_management_cluster().list_names(CONTROL_PLANE),
    );
    create_canary(&cluster);
    for component in ["kubelet", "etcd", "kube-scheduler", "kube-apiserver"] {
        fail_rollout(&sandbox, 1, component);
        if component == "kube-apiserver" {
            // The manager reads these annotations on providers that cannot report a failed
            // bootstrap.
            let annotations = cluster
                .list("secrets -n kube-system")
                .into_iter()
                .map(|secret| secret["metadata"]["annotations"].clone());
            assert!(
                Value::from_iter(annotations)
                    .to_string()
                    .contains("unknown flag: --no-such-flag")
            );
        }
        revert_rollout(&sandbox, 1, &machines);
    }
    wait_until("kubeadm's ConfigMap is reverted", || {
        !cluster.get("configmap/kubeadm-config -n kube-system")["data"]
            .to_string()
            .contains("no-such-flag")
    });
    cluster
        .run("auth can-i create nodes --subresource=proxy --as kube-apiserver-kubelet-client")
        .assert_success();
    sandbox.run("down demo --yes").assert_success();
}

/// Raises NOSPACE for the etcd member on `machine`, through etcd's JSON gateway.
fn raise_alarm(sandbox: &Sandbox, machine: &str) {
    let call_etcd = |path: &str, body: Value| {
        let credentials = ["cacert=ca.crt", "cert=server.crt", "key=server.key"]
            .map(|option| format!("--{}", option.replace('=', " /etc/kubernetes/pki/etcd/")))
            .join(" ");
        let curl = format!(
            "shell {machine} -- curl -sSf --noproxy 127.0.0.1 {credentials} https://127.0.0.1:2379/v3/{path} -d"
        );
        CommandOutput::capture(sandbox.build_command(&curl).arg(body.to_string())).parse_json()
    };
    let member_id = call_etcd("maintenance/status", json!({}))["header"]["member_id"].take();
    call_etcd(
        "maintenance/alarm",
        json!({ "action": "ACTIVATE", "memberID": member_id, "alarm": "NOSPACE" }),
    );
}

#[test]
fn three_nodes_recover_from_failed_rollout_and_alarm() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    run_up(&sandbox, 3, json!({})).assert_success();
    let (cluster, machines) = (
        sandbox.connect_workload_cluster("demo"),
        sandbox.start_management_cluster().list_names(CONTROL_PLANE),
    );
    create_canary(&cluster);
    fail_rollout(&sandbox, 3, "kube-apiserver");
    revert_rollout(&sandbox, 3, &machines);

    raise_alarm(&sandbox, &machines[1]);
    let expected = format!(
        "etcd rejects writes, because it has the alarm NOSPACE on member {}",
        machines[1]
    );
    wait_until("the status names the alarm's member, and no other", || {
        let status = sandbox.run("status demo --format json").parse_json();
        status["blockers"]
            .as_array()
            .unwrap()
            .iter()
            .any(|blocker| blocker["message"] == expected)
    });
    sandbox
        .start_management_cluster()
        .run(&format!("delete machine {} --timeout 5m", machines[1]))
        .assert_success();
    run_up(&sandbox, 3, json!({})).assert_success();
    cluster
        .run("create configmap written-after-the-alarm")
        .assert_success();
    assert_canary_exists(&cluster);
    sandbox.run("down demo --yes").assert_success();
}
