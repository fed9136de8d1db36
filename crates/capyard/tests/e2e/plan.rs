//! `plan`, and the confirmations that `up` requires. The provider has no controller, so Machines
//! are created but no instances.

use capyard_testkit::{Kubectl, Sandbox, wait_until};
use insta::assert_snapshot;
use serde_json::json;

use crate::third_party::{self, build_machine_deployment};
use crate::{CAPYARD, DEMO, mask_volatile_values};

fn write_manifest(sandbox: &Sandbox, pools: &str) -> String {
    let manifest = third_party::build_cluster("prod", json!({ "ready": true }), true) + pools;
    sandbox.write_file("prod.yaml", &manifest);
    manifest
}

/// Runs `up` with a zero timeout, because nothing becomes ready, and waits for `machine_count`
/// Machines.
#[track_caller]
fn apply_manifest(sandbox: &Sandbox, management: &Kubectl, flags: &str, machine_count: usize) {
    let up = sandbox.run(&format!("up -f prod.yaml --timeout 0s {flags}"));
    assert!(up.stderr.contains("Applied"), "{up}");
    wait_until("the Machine count matches", || {
        management.list_names("machines").len() == machine_count
    });
}

#[test]
fn plans_without_management_cluster() {
    let sandbox = Sandbox::new(CAPYARD);
    sandbox.write_file(
        "demo.yaml",
        DEMO.replace("replicas: 1\n  selector", "replicas: 20\n  selector"),
    );
    assert_snapshot!(sandbox.run("plan -f demo.yaml"));
    assert!(!sandbox.get_path("home").exists());
}

#[test]
fn plan_is_read_only_and_up_requires_confirmation() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    third_party::install(&management);
    management
        .run("create secret generic boot --from-literal=value=data")
        .assert_success();
    let manifest = write_manifest(
        &sandbox,
        &(build_machine_deployment("prod", "web", 2)
            + &build_machine_deployment("prod", "jobs", 1)),
    );
    apply_manifest(&sandbox, &management, "", 3);

    let (machines, mut output) = (
        management.list_metadata_values("machines", "uid"),
        String::new(),
    );
    let mut record_plan = |title: &str, manifest: String, flags: &str| {
        sandbox.write_file("next.yaml", manifest);
        output += &format!(
            "# {title}\n{}\n",
            sandbox.run(&format!("plan -f next.yaml {flags}"))
        );
    };
    record_plan("no change", manifest.clone(), "");
    record_plan(
        "an edited template",
        manifest.replacen("small", "large", 1),
        "",
    );
    record_plan(
        "a renamed template",
        manifest
            .replace("name: web}\nspec: {t", "name: web-2}\nspec: {t")
            .replace("Template, name: web", "Template, name: web-2"),
        "--prune",
    );
    let gated = manifest.replacen(
        "      bootstrap:",
        "      version: v1.34.3\n      readinessGates: [{conditionType: AgentReady}]\n      bootstrap:",
        1,
    );
    record_plan(
        "a gate that only an agent opens, in a paused cluster",
        gated.replace(
            r#""spec":{"controlPlaneRef""#,
            r#""spec":{"paused":true,"controlPlaneRef""#,
        ),
        "",
    );

    record_plan(
        "a label",
        manifest.replace("{labels: {pool: jobs", "{labels: {team: a, pool: jobs"),
        "",
    );
    record_plan(
        "a third party's control plane",
        manifest.replace(
            r#""spec":{"version":"v1.34.3"}"#,
            r#""spec":{"version":"v1.35.0"}"#,
        ),
        "",
    );
    let without_jobs = write_manifest(&sandbox, &build_machine_deployment("prod", "web", 2));
    record_plan("a pool that is gone", without_jobs.clone(), "");
    record_plan("the same, pruned", without_jobs, "--prune");
    assert_snapshot!(mask_volatile_values(&output));

    sandbox.write_file(
        "sealed.yaml",
        manifest.replace(
            "metadata: {name: jobs}",
            "metadata: {name: jobs}\nsops: {version: 3.9.0}",
        ),
    );
    assert_eq!(
        sandbox
            .run("plan -f sealed.yaml --prune --format json")
            .parse_json()["changes"],
        json!([])
    );

    let unconfirmed = sandbox.run("up -f prod.yaml --prune");
    assert!(
        unconfirmed.status == 2 && unconfirmed.stderr.contains("add --yes"),
        "{unconfirmed}"
    );
    assert_eq!(
        sandbox
            .run_on_terminal("up -f prod.yaml --prune", "n\n")
            .status,
        1
    );
    assert_eq!(
        (
            management.list_metadata_values("machines", "uid"),
            management.list_names("machinedeployments").len()
        ),
        (machines, 2)
    );
    apply_manifest(&sandbox, &management, "--prune --yes", 2);

    management
        .run(
            r#"patch machinedeployment web --field-manager=cluster-autoscaler --type=merge -p {"spec":{"replicas":3}}"#,
        )
        .assert_success();
    let refused = sandbox.run("up -f prod.yaml --yes");
    assert!(
        refused.status == 1
            && refused
                .stderr
                .contains("cluster-autoscaler manages `spec.replicas`"),
        "{refused}"
    );
    wait_until("the third Machine is created", || {
        management.list_names("machines").len() == 3
    });
    apply_manifest(&sandbox, &management, "--force-conflicts --yes", 2);
}
