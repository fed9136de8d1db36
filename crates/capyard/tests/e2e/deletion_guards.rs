//! Guards against accidental cluster deletion. No instance is created.

use capyard_testkit::{Kubectl, Sandbox, wait_until};
use insta::assert_snapshot;

use crate::{CAPYARD, third_party};

/// Creates the Cluster `prod` on a third-party provider whose controller is not running.
fn create_remote_cluster(sandbox: &Sandbox) -> Kubectl {
    let management = sandbox.start_management_cluster();
    third_party::install(&management);
    management
        .apply(third_party::build_cluster(
            "prod",
            serde_json::Value::Null,
            false,
        ))
        .assert_success();
    wait_until("the AcmeCluster has an owner", || {
        management.get("acmecluster/prod")["metadata"]["ownerReferences"].is_array()
    });
    management
}

#[test]
fn down_honors_protection_pause_and_confirmation() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = create_remote_cluster(&sandbox);
    management
        .apply(third_party::build_machine_deployment("prod", "workers", 1))
        .assert_success();
    wait_until("a Machine exists", || {
        !management.list_names("machines").is_empty()
    });
    management
        .run("annotate cluster prod capyard.io/protect=")
        .assert_success();
    let mut results = vec![
        management.run("delete cluster prod"),
        management.run("delete acmecluster prod"),
        sandbox.run("down prod -y"),
    ];
    management
        .run("annotate cluster prod capyard.io/protect-")
        .assert_success();
    results.extend(
        [
            "pause prod",
            "down prod -y",
            "resume prod",
            "replace nobody",
        ]
        .map(|arguments| sandbox.run(arguments)),
    );
    assert_snapshot!(
        results
            .iter()
            .map(|result| format!("exit {}: {}{}", result.status, result.stdout, result.stderr))
            .collect::<String>()
    );

    assert_eq!(sandbox.run("down prod").status, 2);
    let prompted = sandbox.run_on_terminal("down prod", "y\n");
    assert!(
        prompted.status == 1 && prompted.stderr.contains("Type prod to delete it"),
        "{prompted}"
    );
    assert_eq!(
        management.list_names("clusters,acmeclusters"),
        ["prod", "prod"]
    );
    sandbox
        .run_on_terminal("down prod", "prod\n")
        .assert_success();
    assert_eq!(management.list_names("clusters,acmeclusters"), [""; 0]);
}

mod long {
    use serde_json::json;

    use super::*;

    #[test]
    fn down_reports_finalizer_and_abandoned_resources() {
        let sandbox = Sandbox::new(CAPYARD);
        let management = create_remote_cluster(&sandbox);
        management
            .patch(
                "acmecluster/prod",
                &json!({ "metadata": { "finalizers": ["acme.example.com/network"] } }),
            )
            .assert_success();
        let timed_out = sandbox.run("down prod --yes --timeout 5s");
        assert!(
            timed_out.status == 1
                && timed_out
                    .stderr
                    .contains("finalizer acme.example.com/network"),
            "{timed_out}"
        );

        let abandoned = sandbox.run("down prod --yes --abandon");
        let expected_line =
            "AcmeCluster prod   prod.example.com:6443   finalizers: acme.example.com/network";
        assert!(
            abandoned.status == 0 && abandoned.stderr.contains(expected_line),
            "{abandoned}"
        );
        assert_eq!(management.list_names("clusters,acmeclusters"), [""; 0]);
    }
}
