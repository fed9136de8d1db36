//! Clusters on the fake MAAS API, whose machines are local machines.

mod long;

use capyard_maas_fake::FakeMaas;
use capyard_testkit::{Kubectl, Sandbox, wait_until};
use serde_json::Value;

use crate::CAPYARD;

const REPORT: &str = include_str!("../../../reports/maas-ck8s.yaml");
const CLUSTER_NAME: &str = "mycank8scluster";

/// A fake MAAS region, and a management cluster with the API key in its environment.
struct MaasFixture {
    maas: FakeMaas,
    management: Kubectl,
    sandbox: Sandbox,
}

impl MaasFixture {
    fn new() -> Self {
        let mut sandbox = Sandbox::with_nodes(CAPYARD);
        sandbox.write_file("report.yaml", REPORT);
        Self {
            maas: FakeMaas::in_sandbox(&mut sandbox),
            management: sandbox.start_management_cluster(),
            sandbox,
        }
    }

    #[track_caller]
    fn run_kubectl(&self, verb: &str) {
        self.management
            .run(&format!(
                "{verb} -f {}",
                self.sandbox.get_path("report.yaml").display()
            ))
            .assert_success();
    }

    fn get_status(&self) -> Value {
        self.sandbox
            .run(&format!("status {CLUSTER_NAME} --format json"))
            .parse_json()
    }

    #[track_caller]
    fn wait_for_machines(&self, count: usize) {
        wait_until("the cluster is ready", || {
            self.management.count_ready("machines") == count && self.get_status()["ready"] == true
        });
    }

    fn get_endpoint_host(&self) -> String {
        self.management.get(&format!("cluster/{CLUSTER_NAME}"))["spec"]["controlPlaneEndpoint"]["host"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Asserts that there are `count` API servers, and that each certificate is valid for the
    /// endpoint name and the user's extra SAN, and not for another name.
    #[track_caller]
    fn assert_serving_certificate_names(&self, count: usize) {
        let (cluster, endpoint) = (
            self.sandbox.connect_workload_cluster(CLUSTER_NAME),
            self.get_endpoint_host(),
        );
        let addresses = self.maas.lock_region().resolve_name(&endpoint);
        assert_eq!(addresses.len(), count);
        for address in addresses {
            let is_valid_for = |name: &str| {
                cluster
                    .run(&format!(
                        "get nodes --server=https://{address}:6443 --tls-server-name={name}"
                    ))
                    .status
                    == 0
            };
            assert_eq!(
                [&endpoint, "custom.kubernetes", "other.kubernetes"].map(is_valid_for),
                [true, true, false],
                "{address}"
            );
        }
    }

    #[track_caller]
    fn assert_no_leaks(&self) {
        wait_until("no object is left", || {
            self.management.list_names("cluster-api,secrets").is_empty()
        });
        assert_eq!(self.maas.lock_region().list_resources(), [""; 0]);
    }
}
