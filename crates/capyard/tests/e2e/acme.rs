//! A third-party provider that runs as a separate process against the embedded management cluster.
//! One real API server serves as every workload cluster.

use std::path::Path;
use std::process::{Child, Command};

use capyard_testkit::{ApiServer, Kubectl, Sandbox, wait_until};
use serde_json::{Value, json};

use crate::{CAPYARD, RESOURCE_SET};

/// Each contract version with its provider's API group. The second group needs a ClusterRole that
/// aggregates to the manager's.
const PROVIDERS: [(&str, &str); 2] = [
    ("v1beta2", "*.cluster.x-k8s.io"),
    ("v1beta1", "acme.example.com"),
];

struct Provider(Child);

impl Provider {
    fn start(sandbox: &Sandbox, management: &Kubectl, (contract, group): (&str, &str)) -> Self {
        let mut command = Command::new(Path::new(CAPYARD).with_file_name("examples/acme_provider"));
        command
            .env_clear()
            .env("KUBECONFIG", sandbox.get_path("plane.kubeconfig"));
        let provider = Self(
            command
                .args([contract, group])
                .arg(sandbox.get_path("admin"))
                .spawn()
                .unwrap(),
        );
        let get_last_kind = format!(
            "get acmecontrolplanetemplates.{}",
            group.replace('*', "controlplane")
        );
        wait_until("the provider's CRDs are served", || {
            management.run(&get_last_kind).status == 0
        });
        provider
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Builds a ClusterClass and a Cluster with a MachineDeployment and a MachinePool, all named after
/// the contract version.
fn build_manifest((name, group): (&str, &str), version: &str, pool_replicas: u8) -> String {
    let build_reference = |role, kind| json!({ "apiVersion": format!("{}/v1", group.replace('*', role)), "kind": format!("Acme{kind}Template"), "name": name });
    let build_template_slot = |role, kind| json!({ "templateRef": build_reference(role, kind) });
    let build_worker_classes = |kind| json!([{ "class": "a", "bootstrap": build_template_slot("bootstrap", "Config"), "infrastructure": build_template_slot("infrastructure", kind) }]);
    let mut control_plane = build_template_slot("controlplane", "ControlPlane");
    control_plane["machineInfrastructure"] = build_template_slot("infrastructure", "Machine");
    control_plane["deletion"] = json!({ "nodeDrainTimeoutSeconds": 90 });
    let class = json!({
        "infrastructure": build_template_slot("infrastructure", "Cluster"),
        "controlPlane": control_plane,
        "workers": { "machineDeployments": build_worker_classes("Machine"), "machinePools": build_worker_classes("MachinePool") },
    });
    let groups = json!({
        "machineDeployments": [{ "name": "web", "class": "a", "replicas": 1 }],
        "machinePools": [{ "name": "jobs", "class": "a", "replicas": pool_replicas }],
    });
    let cluster = json!({ "topology": { "classRef": { "name": name }, "version": version, "workers": groups } });
    let build_document = |api_version: &Value, kind: &Value, spec: &Value| {
        format!(
            "---\n{}\n",
            json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": spec })
        )
    };
    let kinds = [
        ("infrastructure", "Cluster"),
        ("infrastructure", "Machine"),
        ("infrastructure", "MachinePool"),
        ("bootstrap", "Config"),
        ("controlplane", "ControlPlane"),
    ];
    let spec = json!({ "template": { "spec": { "size": "small" } } });
    let templates = kinds
        .map(|(role, kind)| build_reference(role, kind))
        .map(|reference| build_document(&reference["apiVersion"], &reference["kind"], &spec));
    let core = json!("cluster.x-k8s.io/v1beta2");
    templates.concat()
        + &build_document(&core, &"ClusterClass".into(), &class)
        + &build_document(&core, &"Cluster".into(), &cluster)
}

#[test]
fn external_providers_support_both_contracts() {
    let sandbox = Sandbox::new(CAPYARD);
    let (workload, management) = (ApiServer::new(&sandbox), sandbox.start_management_cluster());
    let run_up = |version, pool_replicas| {
        sandbox.write_file(
            "acme.yaml",
            PROVIDERS
                .map(|provider| build_manifest(provider, version, pool_replicas))
                .concat(),
        );
        sandbox.run("up -f acme.yaml --yes")
    };
    let list_kubelet_versions = || {
        Value::from_iter(
            workload
                .kubectl
                .list("nodes")
                .iter()
                .map(|node| node["status"]["nodeInfo"]["kubeletVersion"].clone()),
        )
    };
    let without_provider = run_up("v1.33.4", 2);
    let expected_hints = [
        "does not serve AcmeClusterTemplate",
        "as a process",
        "capyard install",
    ];
    assert!(
        without_provider.status == 1
            && expected_hints
                .iter()
                .all(|text| without_provider.stderr.contains(text)),
        "{without_provider}"
    );

    let _providers = PROVIDERS.map(|provider| Provider::start(&sandbox, &management, provider));
    run_up("v1.33.4", 2).assert_success();
    assert_eq!(list_kubelet_versions(), json!(vec!["v1.33.4"; 6]));
    assert!(
        !workload
            .kubectl
            .get("nodes")
            .to_string()
            .contains("cluster.x-k8s.io/uninitialized")
    );
    assert_eq!(
        management.list_names("machines").len(),
        4,
        "only the v1beta2 provider creates a Machine for each pool instance"
    );
    for name in PROVIDERS.map(|(name, _)| name) {
        assert_eq!(
            management.get(&format!("cluster/{name}"))["status"]["workers"]["availableReplicas"],
            3
        );
    }
    assert_machine_templates_follow_contract(&management);

    let upgrade = run_up("v1.34.3", 1);
    assert!(
        upgrade.status == 0 && upgrade.stderr.contains("instances of MachinePool"),
        "{upgrade}"
    );
    wait_until("the old Nodes are deleted", || {
        list_kubelet_versions() == json!(vec!["v1.34.3"; 4])
    });

    sandbox.write_file(
        "acme.yaml",
        build_manifest(PROVIDERS[1], "v1.34.3", 1).replace("small", "large"),
    );
    let plan = sandbox.run("plan -f acme.yaml").assert_success();
    assert!(
        plan.contains("replace Machine v1beta1-web"),
        "the plan must cover a provider with a custom API group: {plan}"
    );

    sandbox.write_file(
        "acme.yaml",
        build_manifest(PROVIDERS[1], "v1.34.3", 1).replace(
            r#","machinePools":[{"class":"a","name":"jobs","replicas":1}]"#,
            "",
        ),
    );
    sandbox.run("up -f acme.yaml --yes").assert_success();
    assert_eq!(
        (
            management.list_names("machinepools").len(),
            workload.kubectl.list_names("nodes").len()
        ),
        (1, 3)
    );

    sandbox.run("down --all --yes").assert_success();
    assert_eq!(
        management.list_names("machines,machinepools,acmemachines.infrastructure.cluster.x-k8s.io"),
        [""; 0]
    );
    // The garbage collector discovers new kinds only every 30 seconds.
    wait_until("the provider's Secrets are deleted", || {
        management.list_names("secrets").is_empty()
    });
}

/// Each control plane's `machineTemplate` has the schema of its provider's contract version.
fn assert_machine_templates_follow_contract(management: &Kubectl) {
    let get_machine_template =
        |kind| management.list(kind).remove(0)["spec"]["machineTemplate"].take();
    let (v1beta2_template, v1beta1_template) = (
        get_machine_template("acmecontrolplanes.controlplane.cluster.x-k8s.io"),
        get_machine_template("acmecontrolplanes.acme.example.com"),
    );
    assert!(
        v1beta2_template["spec"]["infrastructureRef"]["apiGroup"].is_string()
            && v1beta2_template["spec"]["deletion"]["nodeDrainTimeoutSeconds"] == 90,
        "{v1beta2_template}"
    );
    assert!(
        v1beta1_template["infrastructureRef"]["apiVersion"] == "acme.example.com/v1"
            && v1beta1_template["nodeDrainTimeout"] == "1m30s",
        "{v1beta1_template}"
    );
}

mod long {
    use super::*;

    #[test]
    fn resource_sets_follow_strategy_and_report_failures() {
        let sandbox = Sandbox::new(CAPYARD);
        let (workload, management) = (ApiServer::new(&sandbox), sandbox.start_management_cluster());
        let (_provider, cluster) = (
            Provider::start(&sandbox, &management, PROVIDERS[0]),
            &workload.kubectl,
        );
        let run_up = |manifest: &str| {
            sandbox.write_file("sets.yaml", manifest);
            sandbox.run("up -f sets.yaml")
        };
        let build_apply_once_set = |password: &str| {
            let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "login" }, "stringData": { "password": password } });
            let set = RESOURCE_SET
                .split("---\n")
                .next()
                .unwrap()
                .replace("name: base", "name: once")
                .replace("Reconcile", "ApplyOnce");
            let resource_secret = json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "teams" },
                "type": "addons.cluster.x-k8s.io/resource-set", "stringData": { "a": secret.to_string() },
            });
            format!(
                "{}---\n{resource_secret}\n",
                set.replace("kind: ConfigMap", "kind: Secret")
            )
        };
        run_up(&build_manifest(PROVIDERS[0], "v1.34.3", 0)).assert_success();
        management
            .run("label cluster v1beta2 add-ons=base")
            .assert_success();
        run_up(&format!(
            "{}---\n{RESOURCE_SET}",
            build_apply_once_set("first")
        ))
        .assert_success();
        let get_applied_values = || {
            (
                cluster.get("resourcequota/limits -n shop")["spec"]["hard"]["pods"].take(),
                cluster.get("secret/login")["data"]["password"].take(),
            )
        };
        assert_eq!(get_applied_values(), (json!("20"), json!("Zmlyc3Q=")));

        run_up(&format!(
            "{}---\n{}",
            build_apply_once_set("second"),
            RESOURCE_SET.replace("\"20\"", "\"30\"")
        ))
        .assert_success();
        assert_eq!(get_applied_values(), (json!("30"), json!("Zmlyc3Q=")));
        wait_until("ResourcesApplied is True", || {
            management.get_condition("clusterresourceset/base", "ResourcesApplied")["status"]
                == "True"
        });

        let refused = run_up(&RESOURCE_SET.replace("pods: \"20\"", "pods: \"-1\""));
        let expected_message = "ConfigMap teams of ClusterResourceSet base cannot be applied to cluster v1beta2: the API server rejects ResourceQuota limits";
        assert!(
            refused.status == 1 && refused.stderr.contains("error[resource-refused]"),
            "{refused}"
        );
        let condition = management.get_condition("clusterresourceset/base", "ResourcesApplied");
        assert!(
            condition["status"] == "False"
                && condition["message"]
                    .as_str()
                    .unwrap()
                    .starts_with(expected_message),
            "{condition}"
        );
        run_up(RESOURCE_SET).assert_success();

        management
            .run("delete clusterresourceset base")
            .assert_success();
        assert_eq!(
            management.get("clusterresourcesetbinding/v1beta2")["spec"]["bindings"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
        assert_eq!(
            get_applied_values().0,
            "20",
            "applied resources must outlive their ClusterResourceSet"
        );
        sandbox.run("down --all --yes").assert_success();
        assert_eq!(management.list_names("clusterresourcesetbindings"), [""; 0]);
    }
}
