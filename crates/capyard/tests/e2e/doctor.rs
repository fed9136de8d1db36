//! `doctor` checks of the management cluster. The `troubleshooting` modules cover workload cluster
//! faults.

use capyard_testkit::{Kubectl, Sandbox, wait_until};
use serde_json::json;

use crate::{CAPYARD, third_party};

fn list_finding_codes(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    let report = sandbox
        .run(&format!("doctor --format json {flags}"))
        .parse_json();
    let findings = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["code"].as_str().unwrap().to_owned());
    findings.filter(|code| code != "host-short").collect()
}

#[test]
fn diagnoses_management_cluster() {
    let sandbox = Sandbox::new(CAPYARD);
    assert_eq!(list_finding_codes(&sandbox, ""), [""; 0]);
    let management = sandbox.start_management_cluster();
    assert_eq!(list_finding_codes(&sandbox, ""), [""; 0]);
    assert_bundle_is_redacted(&sandbox, &management);
    assert_read_access_suffices(&sandbox, &management);
    assert_manager_faults_reported(&sandbox, &management);
}

/// Creates the failed Cluster `prod`, which the later steps use.
fn assert_bundle_is_redacted(sandbox: &Sandbox, management: &Kubectl) {
    third_party::install(management);
    let status = json!({ "failureMessage": "the quota is used up, with password=hunter2", "bootstrapData": "hunter2" });
    management
        .apply(third_party::build_cluster("prod", status, false))
        .assert_success();
    management
        .patch(
            "acmecluster/prod",
            &json!({ "metadata": { "annotations": { "a": "hunter2" } }, "spec": { "key": "hunter2" } }),
        )
        .assert_success();
    wait_until("the Cluster reports ProviderFailed", || {
        management.get_condition("cluster/prod", "Blocked")["reason"] == "ProviderFailed"
    });
    sandbox.run("doctor --bundle bundle.json");
    let bundle = std::fs::read_to_string(sandbox.get_path("bundle.json")).unwrap();
    assert!(
        bundle.contains("the quota is used up")
            && bundle.contains("prod.example.com")
            && !bundle.contains("hunter2"),
        "{bundle}"
    );
}

fn assert_read_access_suffices(sandbox: &Sandbox, management: &Kubectl) {
    management
        .run("create clusterrole reader --verb=get,list --resource=*.*")
        .assert_success();
    management
        .run("create clusterrolebinding reader --clusterrole=reader --user=viewer")
        .assert_success();
    let admin_kubeconfig = sandbox.run("plane kubeconfig").assert_success();
    let viewer_kubeconfig = regex::Regex::new("( +)client-key-data")
        .unwrap()
        .replace(&admin_kubeconfig, "${1}as: viewer\n$0");
    assert_eq!(
        sandbox
            .create_kubectl(&sandbox.write_file("viewer", &*viewer_kubeconfig))
            .run("delete cluster prod")
            .status,
        1
    );
    assert_eq!(
        list_finding_codes(sandbox, "--kubeconfig viewer"),
        ["provider-failed", "reference-missing"]
    );
}

fn assert_manager_faults_reported(sandbox: &Sandbox, management: &Kubectl) {
    management.run("delete cluster prod").assert_success();
    let wrong_url_patch =
        r#"[{"op":"replace","path":"/webhooks/0/clientConfig/url","value":"https://127.0.0.1:1"}]"#;
    management
        .run(&format!(
            "patch mutatingwebhookconfiguration capyard --type=json -p {wrong_url_patch}"
        ))
        .assert_success();
    management
        .run("delete clusterrolebinding capyard-manager")
        .assert_success();
    wait_until("doctor reports both faults", || {
        list_finding_codes(sandbox, "") == ["webhook-failing", "permission-denied"]
    });
    sandbox.run("plane stop").assert_success();
    assert_eq!(list_finding_codes(sandbox, ""), ["plane-unready"]);
    sandbox.run("plane start").assert_success();
    assert_eq!(
        list_finding_codes(sandbox, ""),
        [""; 0],
        "the suggested fix must resolve the finding"
    );
}
