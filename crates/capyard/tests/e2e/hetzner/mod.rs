//! Clusters on the fake Hetzner API.

mod fakes;
mod long;

use capyard_hetzner_fake::{FakeHetzner, Fault, TOKEN};
use capyard_testkit::{CommandOutput, Kubectl, Sandbox, wait_for, wait_until};
use serde_json::{Value, json};

use crate::CAPYARD;

const REPORT: &str = include_str!("../../reports/hetzner-talos.yaml");
const VARIABLES: &str = include_str!("../../reports/hetzner-talos.env");
pub(crate) const EXAMPLE: &str = include_str!("../../../../../examples/hetzner-talos.yaml");

/// A fake Hetzner project, and a management cluster with the project's token in a Secret.
struct HetznerFixture {
    hetzner: FakeHetzner,
    management: Kubectl,
    sandbox: Sandbox,
}

/// Substitutes the variables of the bug report's manifest as `envsubst` does. `image` overrides
/// `HCLOUD_TALOS_IMAGE_ID`.
fn render_report_manifest(image: Option<&str>) -> String {
    let exports = VARIABLES.lines().filter_map(|line| {
        line.strip_prefix("export ")?
            .split(" #")
            .next()?
            .split_once('=')
    });
    let variables = image
        .map(|image| ("HCLOUD_TALOS_IMAGE_ID", image))
        .into_iter()
        .chain(exports);
    variables.fold(REPORT.into(), |text: String, (name, value)| {
        text.replace(&format!("${{{name}}}"), value.trim_matches('"'))
    })
}

impl HetznerFixture {
    fn new() -> Self {
        let mut sandbox = Sandbox::new(CAPYARD);
        let (hetzner, management) = (
            FakeHetzner::in_sandbox(&mut sandbox),
            sandbox.start_management_cluster(),
        );
        management
            .run(&format!(
                "create secret generic hetzner --from-literal=hcloud={TOKEN}"
            ))
            .assert_success();
        Self {
            hetzner,
            management,
            sandbox,
        }
    }

    fn run_kubectl(&self, verb: &str, manifest: &str) -> CommandOutput {
        self.management.run(&format!(
            "{verb} -f {}",
            self.sandbox.write_file("cluster.yaml", manifest).display()
        ))
    }

    fn get_status(&self) -> Value {
        self.sandbox
            .run("status my-cluster --format json")
            .parse_json()
    }

    /// Waits until there are `count` blockers, all with `code`, and returns them.
    #[track_caller]
    fn wait_for_blockers(&self, count: usize, code: &str) -> Vec<Value> {
        wait_for(code, || {
            let blockers = self.get_status()["blockers"].as_array().cloned()?;
            (blockers.len() == count && blockers.iter().all(|blocker| blocker["code"] == code))
                .then_some(blockers)
        })
    }

    /// Initializes Nodes as Hetzner's cloud controller manager does, until the cluster is ready
    /// with `machine_count` machines.
    #[track_caller]
    fn run_fake_cloud_controller(&self, machine_count: usize) {
        wait_until("there is a kubeconfig", || {
            self.sandbox.run("kubeconfig my-cluster").status == 0
        });
        wait_until("the cluster is ready", || {
            self.initialize_nodes() == machine_count && self.get_status()["ready"] == true
        });
    }

    /// Sets the provider ID of each tainted Node and removes its taints. Returns the server count.
    fn initialize_nodes(&self) -> usize {
        let cluster = self.sandbox.connect_workload_cluster("my-cluster");
        let tainted_nodes =
            cluster.run("get nodes -o jsonpath={.items[?(@.spec.taints)].metadata.name} --request-timeout=5s").stdout;
        let servers = self.hetzner.lock_project().list_all("servers");
        for server in servers
            .iter()
            .filter(|server| tainted_nodes.split(' ').any(|name| server["name"] == name))
        {
            let spec =
                json!({ "providerID": format!("hcloud://{}", server["id"]), "taints": null });
            cluster.patch(
                &format!("node/{}", server["name"].as_str().unwrap()),
                &json!({ "spec": spec }),
            );
        }
        servers.len()
    }

    fn run_talosctl(&self, arguments: &str) -> CommandOutput {
        self.sandbox.run_talosctl("my-cluster", arguments)
    }

    /// Returns the public address of each control-plane server.
    fn list_control_plane_addresses(&self) -> Vec<String> {
        let servers = self
            .hetzner
            .lock_project()
            .list_all("servers")
            .into_iter()
            .filter(|server| server["labels"]["machine_type"] == "control_plane");
        servers
            .map(|server| {
                server["public_net"]["ipv4"]["ip"]
                    .as_str()
                    .unwrap()
                    .to_owned()
            })
            .collect()
    }

    #[track_caller]
    fn assert_no_leaks(&self) {
        assert_eq!(self.hetzner.lock_project().list_resources(), [""; 0]);
        wait_until("only the user's Secret is left", || {
            self.management.list_names("cluster-api,secrets") == ["hetzner"]
        });
        let metadata = &self.management.get("secret/hetzner")["metadata"];
        assert!(
            ["finalizers", "ownerReferences", "labels"]
                .iter()
                .all(|field| metadata[field].is_null()),
            "{metadata}"
        );
    }
}

#[test]
fn report_hetzner_talos() {
    let fixture = HetznerFixture::new();
    let HetznerFixture {
        hetzner,
        management,
        sandbox,
    } = &fixture;
    assert_missing_image_blocks(&fixture);

    hetzner.lock_project().faults = vec![
        ("POST /servers", Fault::DroppedResponse),
        ("add_target", Fault::Locked),
        ("GET /servers", Fault::TooManyRequests),
    ];
    fixture
        .run_kubectl("apply", &render_report_manifest(Some("talos-v1.10")))
        .assert_success();
    fixture.wait_for_blockers(2, "no-cloud-controller");
    assert_eq!(
        sandbox
            .connect_workload_cluster("my-cluster")
            .list_names("nodes"),
        management.list_names("machines")
    );
    let up = sandbox.run("up -f cluster.yaml");
    assert!(
        up.status == 1 && up.stderr.contains("error[no-cloud-controller]"),
        "{up}"
    );

    fixture.run_fake_cloud_controller(2);
    let (cluster, address) = (
        sandbox.connect_workload_cluster("my-cluster"),
        fixture.list_control_plane_addresses().remove(0),
    );
    assert_eq!(
        cluster.get("secret/hcloud -n kube-system")["data"]["token"],
        management.get("secret/hetzner")["data"]["hcloud"]
    );
    let control_plane_machines =
        management.list_names("machines -l cluster.x-k8s.io/control-plane");
    assert!(
        fixture
            .run_talosctl(&format!("-n {address} etcd members"))
            .assert_success()
            .contains(&control_plane_machines[0])
    );
    assert_eq!(
        (
            &*hetzner.talos.bootstrapped.lock(),
            hetzner.lock_project().faults.len()
        ),
        (&control_plane_machines, 0)
    );
    assert!(
        sandbox
            .run("doctor my-cluster")
            .assert_success()
            .contains("has one healthy member")
    );
    assert!(
        !sandbox
            .run("plane logs manager")
            .assert_success()
            .contains(TOKEN)
    );
}

/// Applies the report's manifest, whose image does not exist, and deletes it again.
fn assert_missing_image_blocks(fixture: &HetznerFixture) {
    let HetznerFixture {
        hetzner,
        management,
        ..
    } = fixture;
    let applied = fixture.run_kubectl("apply", &render_report_manifest(None));
    assert!(
        applied.status == 0 && applied.stderr.contains("[image-missing]"),
        "{applied}"
    );

    let blocker = fixture.wait_for_blockers(1, "image-missing").remove(0);
    assert!(
        blocker["help"]
            .as_str()
            .unwrap()
            .contains("caph-image-name"),
        "{blocker}"
    );
    let balancer = hetzner.lock_project().list_all("load_balancers").remove(0);
    let endpoint = json!({ "host": balancer["public_net"]["ipv4"]["ip"], "port": 6443 });
    assert_eq!(
        management.get("cluster/my-cluster")["spec"]["controlPlaneEndpoint"],
        endpoint
    );
    assert_eq!(
        hetzner.lock_project().list_resources()[1..],
        [
            "network my-cluster",
            "placement_group my-cluster-my-cluster-controlplane",
            "placement_group my-cluster-my-cluster-worker"
        ]
    );
    fixture
        .run_kubectl("delete --ignore-not-found", &render_report_manifest(None))
        .assert_success();
    fixture.assert_no_leaks();
}
