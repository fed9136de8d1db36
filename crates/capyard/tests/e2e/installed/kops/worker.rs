//! A kOps worker: its bootstrap script downloads nodeup from a mirror, and its Node joins and drains.

use std::process::{Child, Command};

use capyard_testkit::{CommandOutput, wait_for, wait_until};
use serde_json::{Value, json};

use super::{CLUSTER_NAME, EXAMPLE, decode_secret_value, parse_yaml};
use crate::installed::Installation;
use crate::third_party::{self, INFRASTRUCTURE};

/// Publishes a stub nodeup that runs `body` as kOps 1.37 does: only as an archive. Returns the
/// archive's path in the sandbox.
fn publish_nodeup(installation: &Installation, architecture: &str, body: &str) -> String {
    let file = format!("mirror/binaries/kops/1.37.0/linux/{architecture}/nodeup");
    installation.sandbox.write_script(&file, body);
    CommandOutput::capture(
        Command::new("xz")
            .arg("--force")
            .arg(installation.sandbox.get_path(&file)),
    )
    .assert_success();
    format!("{file}.xz")
}

/// An HTTP file mirror that serves a stub nodeup, which prints its arguments and configuration.
struct Mirror(Child);

impl Mirror {
    fn new(installation: &Installation) -> Self {
        for architecture in ["amd64", "arm64"] {
            let file = publish_nodeup(
                installation,
                architecture,
                "echo nodeup ran with \"$@\"; cat /opt/kops/conf/kube_env.yaml",
            );
            installation.sandbox.write_file(
                &format!("{file}.sha256"),
                CommandOutput::capture(
                    Command::new("sha256sum").arg(installation.sandbox.get_path(&file)),
                )
                .assert_success(),
            );
        }
        Self(
            installation
                .sandbox
                .build_busybox_command("httpd -f -p 127.0.0.1:8000 -h")
                .arg(installation.sandbox.get_path("mirror"))
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Runs `script` with a private /opt and with stubs for the commands that would modify the host.
/// The first `sleep` fails with status 75, which ends the script.
fn run_user_data(installation: &Installation, script: &str) -> CommandOutput {
    for (name, body) in [
        ("sysctl", ":"),
        ("systemd-machine-id-setup", ":"),
        ("sleep", "exit 75"),
    ] {
        installation
            .sandbox
            .write_script(&format!("stubs/{name}"), body);
    }
    let mut command = Command::new("unshare");
    command
        .args([
            "--mount",
            "sh",
            "-c",
            "mount -t tmpfs tmpfs /opt && bash \"$0\"",
        ])
        .arg(installation.sandbox.write_file("user-data", script));
    CommandOutput::capture(command.env_clear().env(
        "PATH",
        format!(
            "{}:/usr/bin:/bin",
            installation.sandbox.get_path("stubs").display()
        ),
    ))
}

#[test]
fn worker_verifies_nodeup_joins_and_drains() {
    let installation = Installation::new();
    let kubectl = installation.kubectl();
    installation
        .install("--controllers core,kops")
        .assert_success();
    third_party::install_crds(kubectl, "v1alpha2", [("kops.k8s.io", "Cluster")]);
    third_party::install_crds(
        kubectl,
        "v1beta1",
        ["GCPCluster", "GCPMachine", "GCPMachineTemplate"].map(|kind| (INFRASTRUCTURE, kind)),
    );
    installation.create_kops_controller_objects();
    let (ca, app) = (
        installation
            .sandbox
            .write_file("ca.crt", installation.server.get_ca_pem()),
        json!({ "app": "a" }),
    );
    kubectl
        .run(&format!(
            "create configmap kube-root-ca.crt -n kube-system --from-file {}",
            ca.display()
        ))
        .assert_success();
    let pod = json!({ "containers": [{ "name": "a", "image": "a" }], "terminationGracePeriodSeconds": 0 });
    kubectl
        .apply(json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet",
            "metadata": { "namespace": "kube-system", "name": "kops-controller", "labels": { "version": "v1.37.0" } },
            "spec": { "selector": { "matchLabels": app }, "template": { "metadata": { "labels": app }, "spec": pod } },
        }))
        .assert_success();
    installation.sandbox.write_file("kops.yaml", EXAMPLE);
    assert!(
        !installation
            .run("check -f kops.yaml")
            .assert_success()
            .contains("warning")
    );
    let service = installation.create_service();
    let _replica = installation.start(&service, "capyard");

    let mirrored = EXAMPLE.replacen(
        "\nspec:\n",
        "\nspec:\n  assets: {fileRepository: 'http://127.0.0.1:8000'}\n",
        1,
    );
    kubectl.apply(mirrored).assert_success();
    let name = wait_for("a KopsConfig exists", || {
        kubectl.list_names("kopsconfigs -n kube-system").pop()
    });
    let (id, format_object) = ("gce://testproject/us-test1-a/worker", |kind: &str| {
        format!("{kind}/{name} -n kube-system")
    });
    assert!(
        installation
            .wait_for_blocker(&format_object("kopsconfig"), "download-failed")
            .cause
            .contains("linux/amd64/nodeup.xz.sha256")
    );
    let ready = json!({ "spec": { "providerID": id }, "status": { "ready": true } });
    kubectl
        .patch(
            "gcpcluster/minimal-gce-example-com -n kube-system",
            &json!({ "status": ready["status"] }),
        )
        .assert_success();
    let get_status = || {
        installation
            .run("status minimal-gce-example-com --format json")
            .parse_json()
    };
    wait_until("`status` reports download-failed", || {
        get_status()["blockers"][0]["code"] == "download-failed"
    });

    let _mirror = Mirror::new(&installation);
    wait_until("the Machine has bootstrap data", || {
        kubectl.get(&format_object("machine"))["spec"]["bootstrap"]["dataSecretName"] == *name
    });
    let script = decode_secret_value(&kubectl.get(&format_object("secret")));
    assert_user_data_verifies_nodeup(&installation, &script);

    kubectl
        .patch(&format_object("gcpmachine"), &ready)
        .assert_success();
    let conditions = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"]
        .map(|condition_type| json!({ "type": condition_type, "status": if condition_type == "Ready" { "True" } else { "False" } }));
    let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "worker" }, "spec": { "providerID": id }, "status": { "conditions": conditions } });
    kubectl
        .run(&format!(
            "create -f {}",
            installation
                .sandbox
                .write_file("node.json", node.to_string())
                .display()
        ))
        .assert_success();
    kubectl
        .run("create serviceaccount default")
        .assert_success();
    let mut pod =
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "tenant" }, "spec": pod });
    pod["spec"]["nodeName"] = "worker".into();
    kubectl.apply(pod).assert_success();
    wait_until("the cluster is ready", || get_status()["ready"] == true);
    assert_eq!(installation.list_doctor_errors(""), [Value::Null; 0]);

    // Write access to Secrets and Clusters alone must not grant access to the Nodes.
    let mut copy = kubectl.get("secret/minimal-gce-example-com-kubeconfig -n kube-system");
    copy["metadata"] = json!({ "name": "tenant-kubeconfig" });
    third_party::install(kubectl);
    kubectl.apply(copy).assert_success();
    kubectl
        .apply(third_party::build_cluster(
            "tenant",
            json!({ "ready": true }),
            true,
        ))
        .assert_success();
    let get_blocked_reason =
        || kubectl.get_condition("clusters.cluster.x-k8s.io/tenant", "Blocked")["reason"].take();
    wait_until("the tenant's kubeconfig is refused", || {
        get_blocked_reason() == "KubeconfigInvalid"
    });

    kubectl
        .run("scale machinedeployment --all -n kube-system --replicas 0")
        .assert_success();
    wait_until("the Pod and the Node are deleted", || {
        kubectl.list_names("pods,nodes").is_empty()
    });
}

/// The bootstrap `script` runs nodeup with the expected configuration, and only if its checksum
/// matches.
fn assert_user_data_verifies_nodeup(installation: &Installation, script: &str) {
    let output = run_user_data(installation, script).assert_success();
    let (invocation, config) = output.split_once('\n').unwrap();
    assert_eq!(
        invocation,
        "nodeup ran with --install-systemd-unit --conf=/opt/kops/conf/kube_env.yaml --v=8"
    );
    // The values of kOps's `minimal_gce` fixture, except for three that its Cluster API code path
    // overrides.
    let servers = ["https://kops-controller.internal.minimal-gce.example.com:3988/"];
    let expected_config = json!({
        "CloudProvider": "gce", "ClusterName": CLUSTER_NAME, "InstanceGroupRole": "Node",
        "ConfigServer": { "CACertificates": installation.server.get_ca_pem(), "servers": servers },
        "InstanceGroupName": "placeholder-ig-name", "NodeupConfigHash": "", "ConfigBase": "file:///etc/kubernetes/kops/config",
    });
    assert_eq!(parse_yaml(config), expected_config);
    for architecture in ["amd64", "arm64"] {
        publish_nodeup(installation, architecture, "echo tampered");
    }
    let refused = run_user_data(installation, script);
    assert!(
        refused.status == 75
            && refused.stdout.is_empty()
            && refused.stderr.contains("does not have the SHA-256"),
        "{refused}"
    );
}
