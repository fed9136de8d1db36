//! capyard installed in an external API server that enforces owner reference permissions. Local
//! processes act as its pods.

mod kops;
mod long;
mod namespaces;

use capyard_findings::Source;
use capyard_manifest::parse_values;
use capyard_testkit::{
    ApiServer, CommandOutput, Kubectl, Replica, Sandbox, WebhookService, wait_until,
};
use serde_json::{Value, json};

use crate::{CAPYARD, third_party};

/// An API server to install into. The field order is the drop order.
struct Installation {
    server: ApiServer,
    sandbox: Sandbox,
}

impl Installation {
    fn new() -> Self {
        let sandbox = Sandbox::new(CAPYARD);
        Self {
            server: ApiServer::new(&sandbox),
            sandbox,
        }
    }

    fn kubectl(&self) -> &Kubectl {
        &self.server.kubectl
    }

    fn run(&self, arguments: &str) -> CommandOutput {
        self.sandbox.run(&format!("{arguments} --kubeconfig admin"))
    }

    fn install(&self, flags: &str) -> CommandOutput {
        self.run(&format!("install --timeout 0s {flags}"))
    }

    fn create_service(&self) -> WebhookService {
        WebhookService::new(&self.sandbox, &self.server.kubectl)
    }

    fn start(&self, service: &WebhookService, deployment: &str) -> Replica {
        service.start_replica(&self.sandbox, &self.server.kubectl, deployment)
    }

    fn is_allowed(&self, account: &str, access: &str) -> bool {
        self.kubectl()
            .run(&format!(
                "auth can-i {access} --as system:serviceaccount:capyard-system:{account}"
            ))
            .status
            == 0
    }

    fn revoke_permission(&self, verb: &str, resource: &str) {
        let mut rules = self.kubectl().get("clusterrole/capyard")["rules"].take();
        for rule in rules
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .filter(|rule| rule["resources"][0] == resource)
        {
            rule["verbs"]
                .as_array_mut()
                .unwrap()
                .retain(|granted| granted != verb);
        }
        rules
            .as_array_mut()
            .unwrap()
            .retain(|rule| rule["verbs"] != json!([]));
        self.kubectl()
            .patch("clusterrole/capyard", &json!({ "rules": rules }))
            .assert_success();
        let access = format!("{verb} {} -A", resource.replace('/', " --subresource "));
        wait_until("the API server enforces the revocation", || {
            !self.is_allowed("capyard", &access)
        });
    }

    /// Grants `account` exactly the RBAC rules that are listed in a blocker's `fix`.
    fn grant_permissions(&self, fix: &str, account: &str) {
        for fix_part in fix.split("\nand ") {
            let (scope, rules) = fix_part.split_once(':').unwrap();
            let namespace = scope
                .split_once("in namespace ")
                .map(|(_, rest)| rest.split(' ').next().unwrap());
            let (kind, name) = (
                namespace.map_or("ClusterRole", |_| "Role"),
                format!("by-hand-{}", capyard_api::names::fnv32(fix_part.as_bytes())),
            );
            let rules = parse_values(&Source::new("fix", rules)).unwrap().remove(0);
            let metadata = json!({ "name": name, "namespace": namespace });
            let role = json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata, "rules": rules });
            self.kubectl().apply(role).assert_success();
            let (kind, namespace) = (kind.to_lowercase(), namespace.unwrap_or("default"));
            self.kubectl()
                .run(&format!("create {kind}binding {name} --{kind} {name} --serviceaccount {account} -n {namespace}"))
                .assert_success();
        }
    }

    /// Returns the error findings of `doctor`.
    fn list_doctor_errors(&self, flags: &str) -> Vec<Value> {
        let findings = self
            .run(&format!("doctor --format json {flags}"))
            .parse_json()["findings"]
            .take();
        // There are no pods, so the Deployment and the Service are always reported as down.
        let is_relevant = |finding: &&Value| {
            finding["severity"] == "error"
                && finding["code"] != "no-controller"
                && finding["code"] != "webhook-failing"
        };
        findings
            .as_array()
            .unwrap()
            .iter()
            .filter(is_relevant)
            .cloned()
            .collect()
    }

    /// Applies a Cluster whose provider has no controller. It is v1beta1, so both the conversion
    /// and the admission webhook are called.
    fn add_cluster(&self, namespace: &str, name: &str, labels: Value) -> CommandOutput {
        let reference = json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1", "kind": "AcmeCluster", "name": name });
        self.kubectl().apply(json!({
            "apiVersion": "cluster.x-k8s.io/v1beta1",
            "kind": "Cluster",
            "metadata": { "namespace": namespace, "name": name, "labels": labels },
            "spec": { "infrastructureRef": reference },
        }))
    }

    /// Returns the names of the objects of `kind` that a manager has added a finalizer to.
    fn list_reconciled(&self, kind: &str) -> Vec<String> {
        let objects = self.kubectl().list(&format!("{kind} -A")).into_iter();
        objects
            .filter(|object| object["metadata"]["finalizers"].is_array())
            .map(|object| object["metadata"]["name"].as_str().unwrap().into())
            .collect()
    }
}

#[track_caller]
fn assert_refused(result: CommandOutput, expected_message: &str) {
    assert!(
        result.status == 1 && result.stderr.contains(expected_message),
        "{result}"
    );
}

const INSTALL_FLAGS: &str =
    "--controllers core,talos,hetzner --image registry.example.com/capyard:old";

#[test]
fn installs_upgrades_and_uninstalls() {
    let installation = Installation::new();
    let kubectl = installation.kubectl();
    assert_refused(
        installation.run("status"),
        "run `capyard install --kubeconfig admin`",
    );
    third_party::install_crds(kubectl, "v1alpha1", [("metal3.io", "BareMetalHost")]);
    let foreign_crds = kubectl.list("crds");
    assert_refused(
        installation.install(""),
        "another implementation's CRDs, so nothing was changed: baremetalhosts.metal3.io",
    );
    assert_eq!(kubectl.list("crds"), foreign_crds);

    installation.install(INSTALL_FLAGS).assert_success();
    let template = kubectl.get("deployment/capyard -n capyard-system")["spec"]["template"].take();
    assert_least_privilege(&installation, &template);

    installation.revoke_permission("patch", "machinehealthchecks/status");
    let (service, stopped_metric) = (
        installation.create_service(),
        "capyard_controllers_stopped{kind=\"MachineHealthCheck\"}",
    );
    let replica = installation.start(&service, "capyard");
    let fix = replica.wait_for_log_code("permission-denied")["fix"].take();
    assert_eq!(installation.list_doctor_errors("")[0]["help"], fix);
    installation
        .add_cluster("default", "prod", json!({}))
        .assert_success();
    wait_until("the other controllers run", || {
        replica.get_metric("capyard_blockers{code=\"unknown-kind\"}") == Some(1.0)
    });
    assert_eq!(replica.get_metric(stopped_metric), Some(1.0));
    installation.grant_permissions(fix.as_str().unwrap(), "capyard-system:capyard");
    wait_until("the MachineHealthCheck controller runs", || {
        replica.get_metric(stopped_metric) == Some(0.0)
    });
    assert!(
        replica.get_metric("capyard_reconciles_total{kind=\"Cluster\",result=\"done\"}")
            > Some(0.0)
    );

    let printed = installation.sandbox.write_file(
        "capyard.yaml",
        installation
            .sandbox
            .run(&format!("install --print {INSTALL_FLAGS}"))
            .assert_success(),
    );
    let sync_manifest = || {
        kubectl
            .run(&format!(
                "apply --server-side --force-conflicts --field-manager gitops -f {}",
                printed.display()
            ))
            .assert_success();
        kubectl.list_metadata_values(&format!("-f {}", printed.display()), "resourceVersion")
    };
    assert_eq!(sync_manifest(), sync_manifest());
    installation
        .add_cluster("default", "prod", json!({ "synced": "yes" }))
        .assert_success();

    installation.install("").assert_success();
    let container = kubectl.get("deployment/capyard -n capyard-system")["spec"]["template"]["spec"]
        ["containers"][0]
        .take();
    assert_eq!(container["args"], template["spec"]["containers"][0]["args"]);
    assert_eq!(
        container["image"],
        format!("registry.example.com/capyard:{}", env!("CARGO_PKG_VERSION"))
    );

    assert_refused(
        installation.run("uninstall --yes"),
        "there are still clusters, so nothing was removed: prod",
    );
    assert!(
        installation
            .run("pause prod")
            .assert_success()
            .contains("`capyard resume prod --kubeconfig admin`")
    );
    installation
        .run("resume prod --context admin@prod")
        .assert_success();
    assert_eq!(
        installation.run("status prod --format json").parse_json()["blockers"][0]["code"],
        "unknown-kind"
    );
    installation.run("down prod --yes").assert_success();
    installation.run("uninstall --yes").assert_success();
    assert_eq!(kubectl.list("crds"), foreign_crds);
    let kinds = "clusterroles,clusterrolebindings,mutatingwebhookconfigurations,deployments,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings";
    assert_eq!(
        kubectl.list_names(&format!("{kinds} -A -l app.kubernetes.io/name=capyard")),
        [""; 0]
    );
    assert_refused(installation.install(INSTALL_FLAGS), "is being deleted");
    assert!(
        !installation.sandbox.get_path("home").exists(),
        "no command may start the embedded management cluster"
    );
}

/// The pod `template` meets the restricted Pod Security Standard, and RBAC covers only the enabled
/// controllers.
fn assert_least_privilege(installation: &Installation, template: &Value) {
    let kubectl = installation.kubectl();
    let mut pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a", "namespace": "capyard-system" }, "spec": template["spec"] });
    kubectl.apply(&pod).assert_success();
    pod["metadata"]["name"] = "b".into();
    pod["spec"]["securityContext"] = json!({});
    assert_refused(kubectl.apply(&pod), "violates PodSecurity \"restricted");
    assert!(installation.is_allowed("capyard", "patch hcloudmachines -A"));
    for access in [
        "get baremetalhosts -A",
        "get nodes",
        "create pods -A",
        "patch crd/baremetalhosts.metal3.io",
        "get leases -n default",
    ] {
        assert!(!installation.is_allowed("capyard", access), "{access}");
    }
}

#[test]
fn managers_shard_by_namespace_and_label() {
    let installation = Installation::new();
    let kubectl = installation.kubectl();
    assert_refused(installation.install("--namespace a"), "has no namespace a");
    for (namespace, filter) in [("a", ""), ("b", "--watch-filter blue")] {
        kubectl
            .run(&format!("create namespace {namespace}"))
            .assert_success();
        installation
            .install(&format!(
                "--controllers core --namespace {namespace} {filter}"
            ))
            .assert_success();
    }
    assert_refused(
        installation.install("--watch-filter green"),
        "already reconciles some of these clusters",
    );
    let (names, service) = (
        kubectl.list_names("deployments -n capyard-system"),
        installation.create_service(),
    );
    assert!(
        installation.is_allowed(&names[0], "get secrets -n a")
            && !installation.is_allowed(&names[0], "get secrets -n b")
    );
    let replicas = Vec::from_iter(names.iter().map(|name| installation.start(&service, name)));

    third_party::install(kubectl);
    let build_labels = |value| json!({ "cluster.x-k8s.io/watch-filter": value });
    for (namespace, name, labels) in [
        ("default", "far", json!({})),
        ("b", "green", build_labels("green")),
        ("b", "blue", build_labels("blue")),
        ("a", "plain", json!({})),
    ] {
        installation
            .add_cluster(namespace, name, labels)
            .assert_success();
        let pool = installation.sandbox.write_file(
            "pool.yaml",
            third_party::build_machine_deployment(name, name, 0),
        );
        kubectl
            .run(&format!("apply -n {namespace} -f {}", pool.display()))
            .assert_success();
    }
    // A MachineDeployment has no watch-filter label and follows its Cluster's.
    let are_reconciled = |names: &[&str]| {
        installation.list_reconciled("clusters") == names
            && installation.list_reconciled("machinedeployments") == names
    };
    wait_until("each manager reconciles only its own shard", || {
        are_reconciled(&["plain", "blue"])
    });
    kubectl
        .run("label cluster/green -n b --overwrite cluster.x-k8s.io/watch-filter=blue")
        .assert_success();
    wait_until("the relabelled Cluster is reconciled", || {
        are_reconciled(&["plain", "blue", "green"])
    });
    let is_denied = |line: &Value| line["code"] == "permission-denied";
    assert_eq!(
        replicas.iter().flat_map(Replica::read_log).find(is_denied),
        None
    );

    installation
        .run(&format!("uninstall --manager {} --yes", names[1]))
        .assert_success();
    third_party::install_crds(kubectl, "v1alpha1", [("metal3.io", "BareMetalHost")]);
    kubectl
        .run("annotate crd/baremetalhosts.metal3.io cert-manager.io/inject-ca-from=theirs")
        .assert_success();
    installation
        .install("--controllers core,metal3-hosts --namespace b --overwrite-crds")
        .assert_success();
    assert!(
        !kubectl.get("crd/baremetalhosts.metal3.io")["metadata"]
            .to_string()
            .contains("theirs")
    );
}
