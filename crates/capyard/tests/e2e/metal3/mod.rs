//! Clusters on Metal3, through real Ironic.

mod long;

use capyard_metal3_fake::FakeRack;
use capyard_testkit::{CommandOutput, Kubectl, Sandbox};
use serde_json::{Value, json};

use crate::CAPYARD;

const EXAMPLE: &str = include_str!("../../../../../examples/metal3-talos.yaml");
pub(crate) const KUBEADM_POOL_EXAMPLE: &str =
    include_str!("../../../../../examples/metal3-kubeadm.yaml");

/// The addresses of the host in the bug report.
const ROUTABLE_ADDRESS: &str = "192.168.122.29";
const ZONED_ADDRESS: &str = "fe80::5054:ff:fe07:37d1%enp1s0";

/// A simulated rack, and a management cluster that is configured with its Ironic endpoint.
struct Metal3Fixture {
    rack: FakeRack,
    management: Kubectl,
    sandbox: Sandbox,
}

/// Returns the example with the bug report's Talos version. Its control plane selects `host-0`.
fn build_report_manifest() -> String {
    let selector = "    spec:\n      hostSelector: {matchLabels: {role: first}}\n      image:";
    EXAMPLE
        .replace("v1.12", "v1.13")
        .replacen("    spec:\n      image:", selector, 1)
}

impl Metal3Fixture {
    fn new(server_count: u8) -> Self {
        let (python, mut sandbox) = (capyard_metal3_fake::fetch_ironic(), Sandbox::new(CAPYARD));
        let rack = FakeRack::in_sandbox(&mut sandbox, &python, server_count);
        Self {
            rack,
            management: sandbox.start_management_cluster(),
            sandbox,
        }
    }

    fn register_hosts(&self) {
        self.run_up(&self.rack.build_hosts_manifest().replace(
            "  name: host-0\n",
            "  name: host-0\n  labels: {role: first}\n",
        ))
        .assert_success();
    }

    fn run_up(&self, manifest: &str) -> CommandOutput {
        self.sandbox.write_file("applied.yaml", manifest);
        self.sandbox.run("up -f applied.yaml --yes --timeout 10m")
    }

    /// Applies `manifest` with kubectl, without waiting for readiness.
    fn apply(&self, manifest: &str) {
        let substitute = |text: String, (name, value): (&str, String)| {
            text.replace(&format!("${{{name}}}"), &value)
        };
        self.management
            .apply(
                self.rack
                    .get_variables()
                    .into_iter()
                    .fold(manifest.into(), substitute),
            )
            .assert_success();
    }

    fn list_host_states(&self) -> Vec<String> {
        let get_state = |host: &Value| {
            host["status"]["provisioning"]["state"]
                .as_str()
                .unwrap_or_default()
                .into()
        };
        self.management
            .list("baremetalhosts")
            .iter()
            .map(get_state)
            .collect()
    }

    fn get_control_plane_machine(&self) -> Value {
        self.management
            .list("machines -l cluster.x-k8s.io/control-plane")
            .pop()
            .unwrap_or_default()
    }

    /// Asserts that etcd was bootstrapped once, and that capyard and `talosctl` use only
    /// `ROUTABLE_ADDRESS`.
    #[track_caller]
    fn assert_uses_routable_address(&self) {
        let text = self.sandbox.run("talosconfig my-cluster").assert_success();
        let config =
            capyard_manifest::parse_values(&capyard_findings::Source::new("", text.as_str()))
                .unwrap();
        assert_eq!(
            config[0]["contexts"]["my-cluster"]["endpoints"],
            json!([ROUTABLE_ADDRESS])
        );
        let members = self
            .sandbox
            .run_talosctl("my-cluster", &format!("-n {ROUTABLE_ADDRESS} etcd members"))
            .assert_success();
        assert_eq!(
            (
                members.lines().count(),
                self.rack.talos.bootstrapped.lock().len()
            ),
            (2, 1),
            "{members}"
        );
        assert!(
            self.sandbox
                .run("doctor my-cluster")
                .assert_success()
                .contains("has one healthy member")
        );
    }
}
