//! A local machine on a host with systemd and only cgroup v2. `scripts/test --profile vm` runs
//! this.
//!
//! An emulated API server starts too slowly, so the control plane runs outside the VM, and the test
//! requests the worker from the VM's root helper as the manager would.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_binary_cache::{BinaryCache, DEFAULT_KUBERNETES_VERSION, Program};
use capyard_local::client::{MachineSpec, NetworkSpec, OwnerId, Request};
use capyard_testkit::vm::{Disk, Vm};
use capyard_testkit::{BUSYBOX, Kubectl, Sandbox, wait_for, wait_for_with_timeout};
use serde_json::{Value, json};

use super::long::build_single_node_manifest;
use crate::CAPYARD;

const VM_TIMEOUT: Duration = Duration::from_mins(20);

/// A worker whose LocalMachine is paused, so it gets bootstrap data and no instance.
const WORKER: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: emulated}
spec:
  clusterName: demo
  version: v1.34.3
  bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: emulated}}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LocalMachine, name: emulated}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachine
metadata: {name: emulated, annotations: {cluster.x-k8s.io/paused: ''}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata: {name: emulated}
spec:
  joinConfiguration:
    nodeRegistration: {imagePullPolicy: Never}
    timeouts: {discoverySeconds: 900, kubeletHealthCheckSeconds: 900, tlsBootstrapSeconds: 900, kubernetesAPICallSeconds: 300}
";

fn call_helper(vm: &Vm, sandbox: &Sandbox, request: &Request) -> Value {
    let line = BASE64_STANDARD.encode(format!("{}\n", json!(request)));
    let (capyard, socket) = (
        sandbox.get_path("capyard"),
        "ABSTRACT-CONNECT:capyard/helper/v1/0",
    );
    let script = format!(
        "HOME=/root {} local list >/dev/null; echo {line} | base64 -d | socat -t 1800 - {socket}",
        capyard.display()
    );
    let reply = vm.run_script(&script);
    serde_json::from_str::<Result<Value, String>>(&reply)
        .unwrap_or(Err(reply))
        .unwrap()
}

/// Runs a pod that succeeds only if it reads its memory and CPU limits from cgroup v2.
fn assert_pod_limits_applied(cluster: &Kubectl) {
    let script = "read memory < /sys/fs/cgroup/memory.max; read cpu < /sys/fs/cgroup/cpu.max; [ \"$memory $cpu\" = '67108864 50000 100000' ]";
    let container = json!({
        "name": "limited", "image": BUSYBOX, "imagePullPolicy": "Never", "args": ["sh", "-c", script],
        "resources": { "limits": { "memory": "64Mi", "cpu": "500m" } },
    });
    let spec = json!({
        "restartPolicy": "Never", "nodeSelector": { "kubernetes.io/hostname": "emulated" }, "containers": [container],
        // The paused LocalMachine never reports a provider ID, so this taint is not removed.
        "tolerations": [{ "key": "node.cluster.x-k8s.io/uninitialized", "operator": "Exists" }],
    });
    cluster.apply(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "limited" }, "spec": spec })).assert_success();
    let has_ended = |status: &Value| status["phase"] == "Succeeded" || status["phase"] == "Failed";
    let status = wait_for_with_timeout(VM_TIMEOUT, "the pod has ended", || {
        Some(cluster.get("pod/limited")["status"].take()).filter(has_ended)
    });
    assert!(
        status["phase"] == "Succeeded" && status["podIP"].is_string(),
        "{status:#}"
    );
}

#[test]
fn worker_runs_on_cgroup_v2_and_is_removed_after_reboot() {
    let disk = Disk::build_in(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("vm"));
    let sandbox = Sandbox::with_nodes(CAPYARD);
    sandbox.write_file("demo.yaml", build_single_node_manifest("demo"));
    sandbox.run("up -f demo.yaml").assert_success();
    let (management, cluster, vm) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("demo"),
        Vm::boot(&disk, &sandbox),
    );
    assert_eq!(
        vm.run_script("stat -f -c %T /sys/fs/cgroup; cat /proc/1/comm"),
        "cgroup2fs\nsystemd\n"
    );
    // This route makes the VM's local network choose a CIDR other than the control plane's.
    vm.run_script("ip route add 10.213.0.0/16 via 10.0.2.2");

    management.apply(WORKER).assert_success();
    let user_data = wait_for("there is bootstrap data", || {
        let encoded = management
            .run("get secret emulated -o jsonpath={.data.value}")
            .stdout;
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?)
            .ok()
            .filter(|user_data| !user_data.is_empty())
    });
    let programs = BinaryCache::from_env(sandbox.get_path("cache"));
    let programs = sandbox
        .block_on(programs.fetch(Program::MACHINE, &DEFAULT_KUBERNETES_VERSION, &()))
        .unwrap();
    let [network, machine] =
        [1, 2].map(|index| OwnerId::try_from(format!("{index:012x}")).unwrap());
    let spec = NetworkSpec {
        id: network.clone(),
        management_cluster: None,
        namespace: "default".into(),
        cluster: "demo".into(),
        pods: "10.245.0.0/16".parse().unwrap(),
        services: "10.96.0.0/16".parse().unwrap(),
        api_port: 6443,
        routes_pods: true,
        // Egress reaches only the sandbox, because the VM has no other route.
        egress: true,
    };
    call_helper(
        &vm,
        &sandbox,
        &Request::EnsureNetwork(spec, programs.clone()),
    );
    let spec = MachineSpec {
        id: machine.clone(),
        network: network.clone(),
        name: "emulated".into(),
        user_data: user_data.into(),
        private_directory: "/root".into(),
        endpoint_name: None,
        address: None,
    };
    call_helper(&vm, &sandbox, &Request::Launch(spec, programs));
    let get_stage =
        || call_helper(&vm, &sandbox, &Request::Machine(machine.clone()))["stage"].take();
    wait_for_with_timeout(VM_TIMEOUT, "the worker is Ready", || {
        std::thread::sleep(Duration::from_secs(10));
        let stage = get_stage();
        assert!(stage == "Bootstrapping" || stage == "Running", "{stage}");
        (stage == "Running" && cluster.count_ready("nodes") == 2).then_some(())
    });

    sandbox.load_busybox("demo");
    call_helper(
        &vm,
        &sandbox,
        &Request::LoadImage(network.clone(), sandbox.get_path("busybox.tar")),
    );
    assert_pod_limits_applied(&cluster);

    vm.reboot();
    assert_eq!(get_stage(), "RestartPending");
    call_helper(&vm, &sandbox, &Request::RemoveNetwork(network));
    let remaining =
        vm.run_script("ls /sys/fs/cgroup /sys/class/net /var/lib/capyard/local/machines");
    assert!(
        !remaining.contains("capyard-")
            && !remaining.contains("cy-")
            && !remaining.contains(&machine.to_string()),
        "{remaining}"
    );
}
