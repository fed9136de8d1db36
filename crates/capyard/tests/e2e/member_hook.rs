//! Admission check of the pre-terminate hook that blocks deletion of a control-plane Machine until
//! its etcd member is removed.

use capyard_testkit::Sandbox;
use serde_json::json;

use crate::CAPYARD;

#[test]
fn hook_removal_requires_member_removal() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    for name in ["kcp", "talos", "ck8s"] {
        let hook = format!("pre-terminate.delete.hook.machine.cluster.x-k8s.io/{name}-cleanup");
        let metadata = json!({ "name": name, "annotations": { &hook: "" }, "finalizers": ["example.com/test"] });
        let infrastructure = json!({ "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "LocalMachine", "name": name });
        let spec = json!({ "clusterName": "a", "bootstrap": { "dataSecretName": "a" }, "infrastructureRef": infrastructure });
        let machine = json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": metadata, "spec": spec });
        management.apply(machine).assert_success();
        management
            .run(&format!("delete machine {name} --wait=false"))
            .assert_success();

        let removal = management.run(&format!("annotate machine {name} {hook}-"));
        assert!(
            removal.status == 1 && removal.stderr.contains("can destroy quorum"),
            "{removal}"
        );
        management
            .run(&format!(
                "annotate machine {name} capyard.io/member-removed= {hook}-"
            ))
            .assert_success();
    }
}
