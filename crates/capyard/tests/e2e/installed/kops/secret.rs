//! The kubeconfig Secret and the Cluster API objects of a kOps Cluster, and their blockers.

use capyard_findings::Blocker;
use capyard_testkit::{ApiServer, Replica, wait_for, wait_until};
use serde_json::{Value, json};

use super::{CLUSTER_NAME, EXAMPLE, decode_secret_value, parse_yaml};
use crate::installed::{Installation, assert_refused};
use crate::third_party::{self, INFRASTRUCTURE};

const KOPS_CLUSTER: &str = "clusters.kops.k8s.io/minimal-gce.example.com -n team";
const SECRET: &str = "secret/minimal-gce-example-com-kubeconfig -n team";
const MANAGER_ACCOUNT: &str = "capyard-system:capyard";

impl Installation {
    fn apply_kops_cluster(&self, namespace: &str, name: &str, annotations: Value) {
        let mut cluster = parse_yaml(EXAMPLE);
        cluster["metadata"] =
            json!({ "namespace": namespace, "name": name, "annotations": annotations });
        self.kubectl().apply(cluster).assert_success();
    }

    /// Waits until the kubeconfig Secret is valid and the kOps Cluster has no blocker. Returns the
    /// Secret.
    #[track_caller]
    fn wait_for_valid_secret(&self) -> Value {
        let owner = self.kubectl().get(KOPS_CLUSTER)["metadata"]["uid"].take();
        wait_for("the Secret is valid and there is no blocker", || {
            let secret: Value =
                serde_json::from_str(&self.kubectl().run(&format!("get {SECRET} -o json")).stdout)
                    .ok()?;
            let is_valid = decode_secret_value(&secret).contains("tokenFile")
                && secret["metadata"]["ownerReferences"][0]["uid"] == owner;
            (is_valid && self.get_blocker(KOPS_CLUSTER).is_none()).then_some(secret)
        })
    }

    /// Recreates the kubeconfig Secret with stale data and `patch` applied, while the kOps Cluster
    /// is paused.
    fn replace_secret(&self, patch: Value) {
        let mut secret = self.wait_for_valid_secret();
        json_patch::merge(
            &mut secret,
            &json!({ "data": { "value": "b2xk" }, "metadata": { "uid": null, "resourceVersion": null } }),
        );
        json_patch::merge(&mut secret, &patch);
        self.kubectl()
            .run(&format!("annotate {KOPS_CLUSTER} cluster.x-k8s.io/paused="))
            .assert_success();
        wait_until("the manager stops recreating the Secret", || {
            self.kubectl().run(&format!("delete {SECRET}"));
            self.kubectl()
                .run(&format!(
                    "create -f {}",
                    self.sandbox
                        .write_file("secret.json", secret.to_string())
                        .display()
                ))
                .status
                == 0
        });
        self.kubectl()
            .run(&format!("annotate {KOPS_CLUSTER} cluster.x-k8s.io/paused-"))
            .assert_success();
    }

    /// Runs the kubectl command that is quoted in `blocker.fix`.
    fn run_fix_command(&self, blocker: &Blocker) {
        self.kubectl()
            .run(
                blocker
                    .fix
                    .split('`')
                    .nth(1)
                    .unwrap()
                    .strip_prefix("kubectl ")
                    .unwrap(),
            )
            .assert_success();
    }
}

#[test]
fn report_kops_secret() {
    let mut installation = Installation::new();
    installation
        .install("--controllers core,kops")
        .assert_success();
    let service = installation.create_service();
    let replica = installation.start(&service, "capyard");
    assert_objects_match_upstream(&installation);
    assert_only_owned_secret_is_rewritten(&installation);
    assert_missing_permissions_reported(&installation);
    assert_invalid_name_and_namespace_reported(&installation, &replica);

    let unauthorized_replica = Replica::start(
        &installation.sandbox,
        &installation.server.kubectl,
        "capyard",
        "expired",
    );
    assert!(
        unauthorized_replica.wait_for_log_code("credentials-refused")["fix"]
            .as_str()
            .unwrap()
            .contains("renew the credentials")
    );
    assert!(
        unauthorized_replica
            .fetch_path("/readyz")
            .contains("[credentials-refused]")
    );
    installation.sandbox.write_file(
        "expired",
        installation
            .server
            .kubectl
            .build_token_kubeconfig("expired"),
    );
    assert_eq!(
        installation
            .sandbox
            .run("doctor --kubeconfig expired --format json")
            .parse_json()["findings"][0]["code"],
        "credentials-refused"
    );

    installation.server.kill();
    assert!(
        replica.wait_for_log_code("plane-unready")["message"]
            .as_str()
            .unwrap()
            .contains("Lease capyard")
    );
    assert!(
        replica.fetch_path("/readyz").contains("[plane-unready]")
            && replica.fetch_path("/healthz") == "ok\n"
    );
    assert_eq!(
        installation.list_doctor_errors("")[0]["code"],
        "plane-unready"
    );
    installation.server.start(&installation.sandbox);
    installation
        .kubectl()
        .run(&format!("delete {SECRET}"))
        .assert_success();
    installation.wait_for_valid_secret();
}

fn assert_objects_match_upstream(installation: &Installation) {
    let kubectl = installation.kubectl();
    third_party::install_crds(kubectl, "v1alpha2", [("kops.k8s.io", "Cluster")]);
    kubectl.run("create namespace team").assert_success();
    installation.sandbox.write_file(
        "kops.yaml",
        EXAMPLE
            .split("---")
            .next()
            .unwrap()
            .replace("kube-system", "team"),
    );
    assert_refused(installation.run("up -f kops.yaml"), "[wrong-cluster]");
    let doctor = installation.run("doctor").stdout;
    assert!(
        doctor.contains("admin@prod (https://198.51.100.1:6443)")
            && doctor.contains("[wrong-cluster]"),
        "{doctor}"
    );
    assert_eq!(kubectl.list_names("secrets -n team"), [""; 0]);

    installation.create_kops_controller_objects();
    assert!(
        installation
            .wait_for_blocker(KOPS_CLUSTER, "unknown-kind")
            .cause
            .contains("GCPCluster")
    );
    third_party::install_crds(kubectl, "v1beta1", [(INFRASTRUCTURE, "GCPCluster")]);
    let secret = installation.wait_for_valid_secret();
    wait_until("there is a Cluster", || {
        kubectl
            .list_names("clusters.cluster.x-k8s.io -n team")
            .len()
            == 1
    });
    let get_object = |kind: &str| kubectl.get(&format!("{kind}/minimal-gce-example-com -n team"));
    let cluster = get_object("clusters.v1beta1.cluster.x-k8s.io");
    assert_eq!(
        cluster["metadata"]["ownerReferences"],
        secret["metadata"]["ownerReferences"]
    );
    assert_eq!(
        cluster["spec"]["controlPlaneRef"]["apiVersion"],
        "controlplane.cluster.x-k8s.io/v1beta1"
    );
    assert_eq!(cluster["spec"]["infrastructureRef"]["kind"], "GCPCluster");
    assert_eq!(secret["type"], "Opaque");
    assert_eq!(
        secret["metadata"]["labels"],
        json!({ "cluster.x-k8s.io/cluster-name": "minimal-gce-example-com" })
    );
    assert_eq!(
        get_object("gcpcluster")["spec"],
        json!({ "project": "testproject", "region": "us-test1", "network": { "name": "minimal-gce-example-com" } })
    );

    let build_status = |addresses: &[(&str, &str)]| {
        let build_endpoints = |service| {
            addresses
                .iter()
                .map(move |(address, scope)| json!({ "type": service, "endpoint": address, "scope": scope }))
        };
        let endpoints = Vec::from_iter(
            ["kops-controller", "kube-apiserver"]
                .into_iter()
                .flat_map(build_endpoints),
        );
        json!({ "initialization": { "controlPlaneInitialized": true }, "systemEndpoints": endpoints })
    };
    wait_until("the status has the API server's address", || {
        get_object("kopscontrolplane")["status"]
            == build_status(&[(ApiServer::ADDRESS, "external")])
    });
    kubectl
        .run(&format!(
            "annotate {KOPS_CLUSTER} capyard.io/api-addresses=10.0.16.2,api.example.com"
        ))
        .assert_success();
    let annotated = build_status(&[("10.0.16.2", "internal"), ("api.example.com", "external")]);
    wait_until("the annotation overrides the address", || {
        get_object("kopscontrolplane")["status"] == annotated
    });
    assert_refused(
        installation.run("down minimal-gce-example-com --yes"),
        "would be recreated",
    );

    let account = "--service-account kube-system/kops-controller";
    let find_permission_error = |flags| {
        installation
            .list_doctor_errors(flags)
            .into_iter()
            .find(|finding| finding["code"] == "permission-denied")
    };
    installation.grant_permissions(
        find_permission_error(account).unwrap()["help"]
            .as_str()
            .unwrap(),
        "kube-system:kops-controller",
    );
    wait_until("the rules that doctor suggests are sufficient", || {
        find_permission_error(account).is_none()
    });
}

fn assert_only_owned_secret_is_rewritten(installation: &Installation) {
    let kubectl = installation.kubectl();
    kubectl.run(&format!("delete {SECRET}")).assert_success();
    let metadata = json!({ "name": installation.wait_for_valid_secret()["metadata"]["name"], "namespace": "team" });
    kubectl
        .apply(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": { "value": "b2xk" } }))
        .assert_success();
    installation.replace_secret(json!({ "type": "cluster.x-k8s.io/secret" }));
    assert_eq!(
        installation.wait_for_valid_secret()["type"],
        "cluster.x-k8s.io/secret"
    );

    let foreign_owners = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "theirs", "uid": "1", "controller": true }]);
    for (patch, code, expected_cause) in [
        (
            json!({ "immutable": true }),
            "secret-immutable",
            "immutable",
        ),
        (
            json!({ "metadata": { "ownerReferences": foreign_owners } }),
            "name-taken",
            "ConfigMap theirs",
        ),
        (
            json!({ "metadata": { "ownerReferences": null } }),
            "name-taken",
            "another owner",
        ),
    ] {
        installation.replace_secret(patch);
        let blocker = installation.wait_for_blocker(KOPS_CLUSTER, code);
        assert!(
            blocker.cause.contains(expected_cause)
                && decode_secret_value(&kubectl.get(SECRET)) == "old",
            "{blocker:?}"
        );
        installation.run_fix_command(&blocker);
    }
    installation.wait_for_valid_secret();
}

fn assert_missing_permissions_reported(installation: &Installation) {
    let mut stale_owners =
        installation.wait_for_valid_secret()["metadata"]["ownerReferences"].take();
    stale_owners[0]["uid"] = "1".into();
    let triggers: [(_, &dyn Fn()); 3] = [
        ("patch", &|| installation.replace_secret(json!({}))),
        ("create", &|| {
            drop(
                installation
                    .kubectl()
                    .run(&format!("delete {SECRET}"))
                    .assert_success(),
            )
        }),
        ("delete", &|| {
            installation.replace_secret(json!({ "metadata": { "ownerReferences": stale_owners } }))
        }),
    ];
    for (verb, trigger) in triggers {
        installation.revoke_permission(verb, "secrets");
        trigger();
        let fix = installation
            .wait_for_blocker(KOPS_CLUSTER, "permission-denied")
            .fix;
        assert!(
            fix.ends_with(&format!(
                r#"- {{"apiGroups": [""], "resources": ["secrets"], "verbs": ["{verb}"]}}"#
            )),
            "{fix}"
        );
        installation.grant_permissions(&fix, MANAGER_ACCOUNT);
        installation.wait_for_valid_secret();
    }
    installation.install("").assert_success();
}

fn assert_invalid_name_and_namespace_reported(installation: &Installation, replica: &Replica) {
    let (kubectl, long_name) = (
        installation.kubectl(),
        format!("{}.{CLUSTER_NAME}", "a".repeat(40)),
    );
    installation.apply_kops_cluster("team", &long_name, json!({}));
    installation.wait_for_blocker(
        &format!("clusters.kops.k8s.io/{long_name} -n team"),
        "name-too-long",
    );
    kubectl
        .run(&format!("delete clusters.kops.k8s.io/{long_name} -n team"))
        .assert_success();

    let object = format!("clusters.kops.k8s.io/{CLUSTER_NAME} -n terminating");
    kubectl.run("create namespace terminating").assert_success();
    installation.apply_kops_cluster(
        "terminating",
        CLUSTER_NAME,
        json!({ "cluster.x-k8s.io/paused": "" }),
    );
    kubectl
        .run("delete namespace terminating --wait=false")
        .assert_success();
    kubectl
        .run(&format!("annotate {object} cluster.x-k8s.io/paused-"))
        .assert_success();
    installation.wait_for_blocker(&object, "namespace-terminating");

    // Objects left in a force-deleted namespace cannot be annotated, so the blocker is only logged.
    let mut namespace = kubectl.get("namespace/terminating");
    namespace["spec"] = json!({});
    let namespace_path = installation
        .sandbox
        .write_file("namespace.json", namespace.to_string());
    kubectl
        .run(&format!(
            "replace --raw /api/v1/namespaces/terminating/finalize -f {}",
            namespace_path.display()
        ))
        .assert_success();
    let line = replica.wait_for_log_code("namespace-missing");
    assert!(
        line["namespace"] == "terminating"
            && line["fix"]
                .as_str()
                .unwrap()
                .starts_with("create that namespace"),
        "{line}"
    );
    kubectl.run("create namespace terminating").assert_success();
    wait_until("the Secret is recreated", || {
        kubectl.list_names("secrets -n terminating").len() == 1
    });
}
