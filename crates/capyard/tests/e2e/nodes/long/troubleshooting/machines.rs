//! Faults on real nodes, injected sequentially into one cluster. Its endpoint name resolves only on
//! the machines.

use capyard_testkit::{CommandOutput, Sandbox, wait_until};
use serde_json::{Value, json};

use crate::nodes::long::build_single_node_manifest;
use crate::troubleshooting::{
    FaultCase, assert_doctor_agrees, assert_faults_reported, assert_page_section,
};
use crate::{CAPYARD, DEMO, mask_volatile_values};

const CNI: &str = r#"{"cniVersion": "0.4.0", "name": "test", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}"#;

/// Returns the demo's MachineDeployment and KubeadmConfigTemplate, with `config` as the template's
/// spec.
fn build_worker_manifest(mut config: Value) -> String {
    config["joinConfiguration"]["nodeRegistration"]["imagePullPolicy"] = "Never".into();
    let [.., deployment, template] = Vec::from_iter(DEMO.split("---\n"))[..] else {
        panic!("the demo has changed")
    };
    format!(
        "{}    spec: {config}\n---\n{deployment}",
        &template[..template.rfind("    spec:").unwrap()]
    )
}

fn build_kubelet_flag(name: &str, value: &str) -> Value {
    json!({ "joinConfiguration": { "nodeRegistration": { "kubeletExtraArgs": [{ "name": name, "value": value }] } } })
}

#[test]
fn reports_machine_faults() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    let spec =
        "spec: {podNetwork: None, controlPlaneEndpoint: {host: api.demo.test, port: 6443}}\n";
    let network = "kind: LocalCluster\nmetadata:\n  name: demo\n";
    sandbox.write_file(
        "demo.yaml",
        build_single_node_manifest("demo").replace(network, &format!("{network}{spec}")),
    );
    let up = sandbox.run("up -f demo.yaml");
    assert!(
        up.status == 1 && up.stderr.contains("error[no-cni]"),
        "`up` must end early with the cause: {up}"
    );
    let case = FaultCase {
        heading: "CNI plugin not installed",
        cluster: "demo",
        label: "error[no-cni]",
    };
    assert_doctor_agrees(&sandbox, &case);
    assert_faults_reported(&sandbox, &[case]);

    let management = sandbox.start_management_cluster();
    let control_plane_machine = management.list_names("machines").remove(0);
    let install_cni_script = format!(
        "mkdir -p /etc/cni/net.d; echo '{CNI}' > /etc/cni/net.d/test.conflist; hostname; exit 7"
    );
    let shell = CommandOutput::capture(
        sandbox
            .build_command(&format!("shell {control_plane_machine} -- sh -c"))
            .arg(install_cni_script),
    );
    assert_eq!(
        (shell.status, shell.stdout.trim()),
        (7, control_plane_machine.as_str())
    );
    wait_until("the cluster is ready", || {
        sandbox.run("status demo --format json").parse_json()["ready"] == true
    });
    assert_page_section(
        "Endpoint DNS name resolves only on the machines",
        &mask_volatile_values(
            sandbox
                .run("status demo")
                .assert_success()
                .split("\n\n")
                .next()
                .unwrap(),
        ),
    );
    assert!(
        sandbox
            .run("doctor demo")
            .assert_success()
            .contains("has one healthy member")
    );
    assert_eq!(
        sandbox
            .connect_workload_cluster("demo")
            .run("get nodes")
            .status,
        1
    );
    let by_address = sandbox.write_file(
        "by-address",
        sandbox.run("kubeconfig demo --by-address").assert_success(),
    );
    assert_eq!(sandbox.create_kubectl(&by_address).count_ready("nodes"), 1);

    let file = json!({ "path": "/etc/license", "contentFrom": { "secret": { "name": "license", "key": "text" } } });
    let commands = [
        "set -e",
        "echo fetching the agent",
        "cp /opt/agent.tar /tmp",
    ];
    let faults = [
        (
            "Secret not found",
            "error[reference-missing]",
            json!({ "files": [file] }),
        ),
        (
            "Failed command in preKubeadmCommands",
            "error[bootstrap-failed]",
            json!({ "preKubeadmCommands": commands }),
        ),
        (
            "Cloud controller manager not installed",
            "error[no-cloud-controller]",
            build_kubelet_flag("cloud-provider", "external"),
        ),
        (
            "Provider ID mismatch",
            "error[provider-id-mismatch]",
            build_kubelet_flag("provider-id", "acme://1234"),
        ),
    ];
    for (heading, label, config) in faults {
        management
            .apply(build_worker_manifest(config))
            .assert_success();
        let case = [FaultCase {
            heading,
            cluster: "demo",
            label,
        }];
        assert_faults_reported(&sandbox, &case);
        assert_doctor_agrees(&sandbox, &case[0]);
        let worker = management
            .list_names("machines -l !cluster.x-k8s.io/control-plane")
            .remove(0);
        wait_until("the Machine is Blocked", || {
            management.get_condition(&format!("machine/{worker}"), "Blocked")["status"] == "True"
        });
        if label.contains("bootstrap") {
            assert!(
                sandbox
                    .run(&format!("logs {worker}"))
                    .assert_success()
                    .contains("fetching the agent")
            );
        }
        management
            .run("delete machinedeployment demo-workers")
            .assert_success();
    }
    assert!(
        sandbox
            .run(&format!("logs {control_plane_machine} --unit kubelet"))
            .assert_success()
            .contains("kubelet")
    );
    sandbox.run("down demo --yes").assert_success();
}
