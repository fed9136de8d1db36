//! Renders a large cluster of a third-party provider, whose status is derived only from conditions.

use capyard_api::Kind;
use capyard_api::names::group;
use capyard_operations::fleet::Fleet;
use capyard_operations::status::{ClusterTree, build_trees};
use insta::assert_snapshot;
use serde_json::{Value, json};

use super::*;

const OPTIONS: RenderOptions = RenderOptions {
    use_color: false,
    width: 80,
    show_all: false,
};

fn build_object(
    group: &str,
    kind: &str,
    name: &str,
    owner_kind: Option<&str>,
    spec: Value,
    status: Value,
) -> (Kind, Value) {
    let owners = owner_kind.map(
        |kind| json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "name": "big", "controller": true }),
    );
    let metadata = json!({ "name": name, "namespace": "default", "labels": { "cluster.x-k8s.io/cluster-name": "big" }, "ownerReferences": Vec::from_iter(owners) });
    (
        Kind::new_owned(group, "v1beta2", kind, ""),
        json!({ "metadata": metadata, "spec": spec, "status": status }),
    )
}

/// Builds a cluster with 200 machines, of which 20 are not ready and `failed_count` have a provider
/// failure.
fn build_large_cluster(failed_count: usize) -> Vec<ClusterTree> {
    let mut objects = vec![
        build_object(group::CORE, "Cluster", "big", None, json!({}), json!({})),
        build_object(
            group::CORE,
            "MachineSet",
            "big",
            None,
            json!({ "replicas": 200 }),
            json!({ "replicas": 200, "availableReplicas": 180 }),
        ),
    ];
    for index in 0..200 {
        let name = format!("big-workers-in-a-zone-with-a-long-name-{index:03}");
        let message =
            "Waiting for the instance to pass its checks, which usually takes some minutes";
        let condition_types = [
            "BootstrapConfigReady",
            "InfrastructureReady",
            "NodeHealthy",
            "Ready",
            "Available",
        ];
        let status = |name| {
            if index < 20 && name != condition_types[0] {
                "False"
            } else {
                "True"
            }
        };
        let conditions = condition_types
            .map(|name| json!({ "type": name, "status": status(name), "message": message }));
        let spec = json!({ "infrastructureRef": { "apiGroup": group::INFRASTRUCTURE, "kind": "AcmeMachine", "name": name } });
        objects.push(build_object(
            group::CORE,
            "Machine",
            &name,
            Some("MachineSet"),
            spec,
            json!({ "conditions": conditions }),
        ));
        let status = json!({ "failureMessage": (index < failed_count).then_some("the quota\u{1b}[2J of 180 instances is used up") });
        objects.push(build_object(
            group::INFRASTRUCTURE,
            "AcmeMachine",
            &name,
            None,
            json!({}),
            status,
        ));
    }
    let fleet = Fleet::from_objects(objects);
    build_trees(&fleet, &fleet.list_cluster_ids())
}

#[test]
fn wraps_large_cluster_at_80_columns() {
    let outputs = [0, 10].map(|failed_count| {
        let trees = build_large_cluster(failed_count);
        format!(
            "{}\n\n{}",
            render_fleet_summary(&trees, OPTIONS),
            render_cluster_status(&trees[0], OPTIONS)
        )
    });
    let output = regex::Regex::new(r"for: .*")
        .unwrap()
        .replace_all(&outputs.join("\n\n-----\n"), "for: …")
        .into_owned();
    assert!(
        output
            .lines()
            .all(|line| console::measure_text_width(line) <= 80),
        "{output}"
    );
    assert_snapshot!(output);
}

#[test]
fn lists_every_machine_with_show_all() {
    let output = render_cluster_status(
        &build_large_cluster(10)[0],
        RenderOptions {
            show_all: true,
            ..OPTIONS
        },
    );
    assert!(output.contains("name-199"));
}
