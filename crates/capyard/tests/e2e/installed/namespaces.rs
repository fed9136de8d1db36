//! Deleting namespaces of a shared management cluster.

use capyard_testkit::wait_until;
use serde_json::json;

use super::{Installation, assert_refused};

#[test]
fn protects_namespace_while_manager_is_down() {
    const EXPECTED_MESSAGE: &str = "Cluster prod is protected";
    let installation = Installation::new();
    let kubectl = installation.kubectl();
    installation.install("--controllers core").assert_success();
    let service = installation.create_service();
    let replica = installation.start(&service, "capyard");
    for namespace in ["unrelated", "unprotected", "protected"] {
        kubectl
            .run(&format!("create namespace {namespace}"))
            .assert_success();
    }
    for (namespace, name) in [
        ("unprotected", "test"),
        ("protected", "dev"),
        ("protected", "prod"),
    ] {
        installation
            .add_cluster(namespace, name, json!({}))
            .assert_success();
    }
    kubectl
        .run("annotate cluster prod -n protected capyard.io/protect=")
        .assert_success();
    let delete_namespace =
        |arguments: &str| kubectl.run(&format!("delete namespace --wait=false {arguments}"));
    assert_refused(delete_namespace("protected"), EXPECTED_MESSAGE);

    drop((replica, service));
    assert_refused(
        installation.add_cluster("default", "new", json!({})),
        "webhook",
    );
    wait_until("kube-apiserver has loaded the policy's parameters", || {
        delete_namespace("protected --dry-run=server")
            .stderr
            .contains(EXPECTED_MESSAGE)
    });
    assert_refused(delete_namespace("protected"), EXPECTED_MESSAGE);
    delete_namespace("unrelated").assert_success();
    delete_namespace("unprotected").assert_success();
}
