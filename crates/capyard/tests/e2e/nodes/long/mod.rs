//! Tests on real nodes in the `full` profile.

mod class;
mod day2_operations;
mod hetzner;
mod hetzner_class;
mod in_cluster;
mod metal3;
mod reboot;
mod restore;
mod rollouts;
mod troubleshooting;

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use capyard_binary_cache::{BinaryCache, DEFAULT_KUBERNETES_VERSION, Program};
use capyard_local::client;
use capyard_local::client::{NetworkSpec, Request};
use capyard_testkit::{CommandOutput, HostState, Kubectl, Sandbox, wait_for, wait_until};
use serde_json::json;

use super::assert_service_reachable_by_name;
use crate::{CAPYARD, DEMO, TEMPLATE};

/// Returns the demo manifest without its workers, with the cluster renamed to `name`.
pub(super) fn build_single_node_manifest(name: &str) -> String {
    DEMO.split("---\n")
        .take(4)
        .collect::<Vec<_>>()
        .join("---\n")
        .replace("demo", name)
}

fn read_hub_pid(network: impl std::fmt::Display) -> i32 {
    let record = std::fs::read_to_string(format!(
        "/var/lib/capyard/local/networks/{network}/process.json"
    ))
    .unwrap();
    serde_json::from_value(
        serde_json::from_str::<serde_json::Value>(&record).unwrap()["pid"].take(),
    )
    .unwrap()
}

#[test]
fn control_plane_spans_failure_domains() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    sandbox.write_file(
        "ha.yaml",
        include_str!("../../../../../../examples/highly-available.yaml"),
    );
    sandbox.run("up -f ha.yaml").assert_success();
    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("ha"),
    );
    assert_eq!(cluster.count_ready("nodes"), 5);
    assert_eq!(
        management.get_condition("kubeadmcontrolplane/ha-control-plane", "EtcdClusterHealthy")["status"],
        "True"
    );
    let machines = management.list("machines -l cluster.x-k8s.io/control-plane");
    let mut domains: Vec<_> = machines
        .iter()
        .map(|machine| machine["spec"]["failureDomain"].as_str().unwrap())
        .collect();
    domains.sort_unstable();
    assert_eq!(domains, ["a", "b", "c"]);

    // The endpoint must survive the loss of the first control-plane node.
    let listing = sandbox.run("local list --format json").parse_json();
    let first_machine = listing["clusters"][0]["machines"]
        .as_array()
        .unwrap()
        .iter()
        .find(|machine| machine["address"].as_str().unwrap().ends_with(".10"));
    crate::kill(
        first_machine.unwrap()["pid"]
            .as_i64()
            .unwrap()
            .try_into()
            .unwrap(),
    );
    wait_until("the cluster accepts writes", || {
        cluster
            .run("create configmap canary --request-timeout=5s")
            .status
            == 0
    });
    let get_status = || sandbox.run("status ha --format json").parse_json();
    wait_until("`status` reports machine-stopped", || {
        get_status()["blockers"][0]["code"] == "machine-stopped"
    });
    sandbox.run("down ha --yes").assert_success();
}

#[test]
fn clusters_coexist_and_prune_removes_only_orphans() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    let host = HostState::take_snapshot();
    let run_in_other_home = |arguments| {
        CommandOutput::capture(
            sandbox
                .build_command(arguments)
                .env("CAPYARD_HOME", "home-2"),
        )
    };
    sandbox.write_file("old.env", "CLUSTER_NAME=demo\nKUBERNETES_VERSION=1.33.4");
    sandbox.write_file("old.yaml", TEMPLATE);
    sandbox.write_file("new.yaml", build_single_node_manifest("demo"));
    sandbox
        .run("up -f old.yaml --env-file old.env")
        .assert_success();
    let v1beta1_kinds = ["clusters", "machinedeployments", "machinesets", "machines"]
        .map(|plural| format!("{plural}.v1beta1.cluster.x-k8s.io"));
    let kubeadm = "kubeadmcontrolplanes.v1beta1.controlplane.cluster.x-k8s.io,kubeadmconfigs.v1beta1.bootstrap.cluster.x-k8s.io";
    sandbox
        .start_management_cluster()
        .run(&format!(
            "wait --for=condition=Ready --all {},{kubeadm}",
            v1beta1_kinds.join(",")
        ))
        .assert_success();
    assert!(
        sandbox
            .run("up -f old.yaml --env-file old.env")
            .stderr
            .starts_with("Nothing to change")
    );
    run_in_other_home("up -f new.yaml").assert_success();
    let cluster = sandbox.connect_workload_cluster("demo");
    assert!(
        cluster
            .list("nodes")
            .iter()
            .all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == "v1.33.4")
    );
    assert_eq!(
        cluster.run("version -o json").parse_json()["serverVersion"]["gitVersion"],
        "v1.33.4"
    );

    let list_orphan_flags = || {
        let clusters = sandbox.run("local list --format json").parse_json()["clusters"].take();
        let mut flags: Vec<_> = clusters
            .as_array()
            .unwrap()
            .iter()
            .map(|cluster| cluster["orphaned"] == true)
            .collect();
        flags.sort_unstable();
        flags
    };
    run_in_other_home("plane stop").assert_success();
    assert_eq!(
        list_orphan_flags(),
        [false, false],
        "a stopped management cluster does not orphan its clusters"
    );
    std::fs::remove_dir_all(sandbox.get_path("home-2")).unwrap();
    assert_eq!(list_orphan_flags(), [false, true]);
    assert_eq!(
        sandbox.run("local prune").status,
        2,
        "`local prune` must require confirmation"
    );
    sandbox.run("local prune --yes").assert_success();
    assert_eq!(list_orphan_flags(), [false]);

    assert_load_balancer_restarts(&cluster);

    sandbox.load_busybox("demo");
    assert_service_reachable_by_name(&cluster);
    sandbox.run("down --all --yes").assert_success();
    sandbox.run("plane stop").assert_success();
    host.assert_restored();
}

fn assert_load_balancer_restarts(cluster: &Kubectl) {
    // A load balancer that crashes is recreated, and its machines are reattached.
    let network = std::fs::read_dir("/var/lib/capyard/local/networks")
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let get_hub_pid = || read_hub_pid(network.file_name().display());
    let old_hub_pid = get_hub_pid();
    crate::kill(old_hub_pid);
    wait_until("there is a new balancer", || {
        get_hub_pid() != old_hub_pid && cluster.count_ready("nodes") == 2
    });
}

#[test]
fn confines_user_data_and_reports_failure() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    // Every command is read-only, so none is harmful if the confinement is broken.
    let commands = json!([
        "sh -c 'echo capabilities $(( 0x$(sed -n \"s/^CapBnd:.//p\" /proc/self/status) & (1<<16 | 1<<22 | 1<<25) ))'",
        "swapoff /no-such-file 2>&1 | grep -o 'Not superuser'",
        "test -w /proc/sys/kernel/core_pattern || echo sysctls are read-only",
        format!(
            "test -e {} || echo the home is hidden",
            sandbox.get_path("home").display()
        ),
        "exit 1",
    ]);
    let manifest = build_single_node_manifest("jail").replace(
        "  kubeadmConfigSpec:\n",
        &format!("  kubeadmConfigSpec:\n    preKubeadmCommands: {commands}\n"),
    );
    sandbox.write_file("jail.yaml", manifest);
    assert_eq!(sandbox.run("up -f jail.yaml").status, 1);
    let blocker = sandbox.run("status jail --format json").parse_json()["blockers"][0].take();
    assert_eq!(blocker["code"], "bootstrap-failed");
    let log_lines: Vec<_> = blocker["message"]
        .as_str()
        .unwrap()
        .lines()
        .skip(1)
        .take(4)
        .collect();
    assert_eq!(
        log_lines,
        [
            "capabilities 0",
            "Not superuser",
            "sysctls are read-only",
            "the home is hidden"
        ]
    );
    sandbox.run("down jail --yes").assert_success();
}

#[test]
fn unprivileged_user_invokes_sudo_once() {
    const NOBODY: u32 = 65534;
    let sandbox = Sandbox::with_nodes(CAPYARD);
    // A fake sudo that passes its arguments to this test, which runs as root.
    sandbox.write_script(
        "bin/sudo",
        "echo \"$@\" >> asked; until [ -e granted ]; do sleep 0.1; done",
    );
    sandbox.write_file("lone.yaml", build_single_node_manifest("lone"));
    let build_unprivileged_command = |arguments| {
        let mut command = sandbox.build_command(arguments);
        command.uid(NOBODY).gid(NOBODY).env(
            "PATH",
            format!("{}:/usr/bin:/bin", sandbox.get_path("bin").display()),
        );
        command
    };
    let up = build_unprivileged_command("up -f lone.yaml")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let read_sudo_request = || {
        std::fs::read_to_string(sandbox.get_path("asked"))
            .ok()
            .filter(|text| text.ends_with('\n'))
    };
    let request = wait_for("sudo is run", read_sudo_request);
    let words: Vec<_> = request.split_whitespace().skip(1).collect();
    CommandOutput::capture(Command::new(words[0]).args(&words[1..])).assert_success();
    sandbox.write_file("granted", "");

    let output = up.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stderr.contains("only root may set up"),
        "{stderr}"
    );
    let manager = sandbox.get_process_pid("manager").unwrap();
    assert!(
        std::fs::read_to_string(format!("/proc/{manager}/status"))
            .unwrap()
            .contains("Uid:\t65534")
    );
    CommandOutput::capture(&mut build_unprivileged_command("down lone --yes")).assert_success();
    assert_eq!(read_sudo_request(), Some(request));
}

/// Uses a network without machines. The only external host is a network namespace that this test
/// creates.
#[test]
fn nat_allows_only_egress_and_is_removed() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    let run_shell = |script: String| {
        CommandOutput::capture(
            Command::new("sh")
                .arg("-ec")
                .arg(script)
                .stdin(Stdio::null()),
        )
    };
    sandbox.write_file("www/index.html", "outside\n");
    let mut external_server = sandbox
        .build_busybox_command("unshare -n")
        .arg(sandbox.build_busybox_command("").get_program())
        .args(["httpd", "-f", "-h"])
        .arg(sandbox.get_path("www"))
        .spawn()
        .unwrap();
    let pid = external_server.id();
    wait_until("the server is in its own network namespace", || {
        std::fs::read_link(format!("/proc/{pid}/ns/net")).ok()
            != std::fs::read_link("/proc/thread-self/ns/net").ok()
    });
    // The external namespace has no route to the network, so only masqueraded packets get a reply.
    run_shell(format!(
        "ip link add out type veth peer name in netns {pid}; ip address add 198.51.100.1/24 dev out; ip link set out up
         nsenter -t {pid} -n sh -ec 'ip address add 198.51.100.2/24 dev in; ip link set in up'
         echo 0 > /proc/sys/net/ipv4/ip_forward"
    ))
    .assert_success();
    let host = HostState::take_snapshot();

    let id = client::OwnerId::try_from("0123456789ab".to_owned()).unwrap();
    let build_cidr = |second_octet| {
        format!("{}/16", Ipv4Addr::new(10, second_octet, 0, 0))
            .parse()
            .unwrap()
    };
    let build_network_spec = |egress| NetworkSpec {
        id: id.clone(),
        management_cluster: Some(client::ManagementClusterRef {
            home: "gone".into(),
            file: sandbox.get_path("gone"),
            id: String::new(),
        }),
        namespace: "default".into(),
        cluster: "nat".into(),
        pods: build_cidr(244),
        services: build_cidr(96),
        api_port: 6443,
        routes_pods: true,
        egress,
    };
    let programs = sandbox
        .block_on(BinaryCache::from_env(sandbox.get_path("cache")).fetch(
            &[Program::Firewall],
            &DEFAULT_KUBERNETES_VERSION,
            &(),
        ))
        .unwrap();
    let fetch_with_egress = |egress| {
        sandbox.run("local list").assert_success();
        sandbox
            .block_on(client::send_request::<()>(&Request::EnsureNetwork(
                build_network_spec(egress),
                programs.clone(),
            )))
            .unwrap();
        let hub_pid = read_hub_pid(&id);
        let busybox = sandbox
            .build_busybox_command("")
            .get_program()
            .display()
            .to_string();
        run_shell(format!(
            "nsenter -t {hub_pid} -n env -i {busybox} wget -T 5 -qO- http://198.51.100.2"
        ))
        .stdout
    };
    assert_eq!([false, true].map(fetch_with_egress), ["", "outside\n"]);
    let ping = format!(
        "{} ping -c 1 -W 1",
        sandbox.build_busybox_command("").get_program().display()
    );
    run_shell(format!(
        "nsenter -t {pid} -n ip route add 10.213.0.0/16 via 198.51.100.1; {ping} 10.213.0.1"
    ))
    .assert_success();
    assert_eq!(
        run_shell(format!("nsenter -t {pid} -n {ping} 10.213.0.1")).status,
        1,
        "inbound traffic must be dropped"
    );
    sandbox.run("local prune --yes").assert_success();
    host.assert_restored();
    external_server.kill().unwrap();
    external_server.wait().unwrap();
}

/// Replaces the kubeadm documents of `manifest`, the output of `capyard new`, with the demo's. The
/// nodes of a fake provider have no registry, so they need the demo's image settings.
pub(super) fn use_demo_kubeadm_config(manifest: &str, template_kind: &str) -> String {
    let is_kubeadm_document = |document: &&str| document.contains("\nkind: Kubeadm");
    let documents = manifest
        .split("---\n")
        .filter(|document| !is_kubeadm_document(document))
        .chain(crate::DEMO.split("---\n").filter(is_kubeadm_document));
    Vec::from_iter(documents)
        .join("---\n")
        .replace("LocalMachineTemplate", template_kind)
        .replace(
            "name: demo\n  kubeadmConfigSpec",
            "name: demo-control-plane\n  kubeadmConfigSpec",
        )
}

/// Simulates a reboot by killing every process, which also removes each mount and link. The `vm`
/// test performs a real reboot.
#[test]
fn recreates_cluster_after_host_crash() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    let host = HostState::take_snapshot();
    sandbox.write_file("demo.yaml", build_single_node_manifest("demo"));
    sandbox.run("up -f demo.yaml").assert_success();
    host.kill_new_processes();

    let down = sandbox.run("status");
    assert!(
        down.status == 1 && down.stderr.contains("capyard plane start"),
        "{down}"
    );
    sandbox.run("down demo --yes").assert_success();
    for arguments in ["up -f demo.yaml", "down demo --yes"] {
        let children = [(); 2].map(|()| sandbox.build_command(arguments).spawn().unwrap());
        assert_eq!(
            children.map(|mut child| child.wait().unwrap().code()),
            [Some(0); 2],
            "two of `{arguments}` at once"
        );
    }
    sandbox.run("plane stop").assert_success();
    host.assert_restored();
}
