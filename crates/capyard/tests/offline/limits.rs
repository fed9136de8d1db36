//! Input beyond a limit is rejected with a finding.

use capyard_findings::Source;
use capyard_manifest::{InputOrigin, LoadedManifests};
use serde_json::json;

use crate::{DEMO, TestDirectory, apply_edits};

const CLASS: &str = include_str!("../../../../examples/class.yaml");

fn check_manifest(manifest: &str) -> Vec<String> {
    TestDirectory::with_files(&[("a.yaml", manifest)]).list_findings("-f a.yaml")
}

fn build_list_object(item_count: usize) -> String {
    format!(
        "apiVersion: a.b/v1\nkind: A\nmetadata: {{name: a}}\nitems: [{}]\n",
        vec!["1"; item_count].join(",")
    )
}

#[test]
fn oversized_list_is_rejected() {
    assert_eq!(
        check_manifest(&build_list_object(500_001)),
        ["error input-too-large -"]
    );
}

#[test]
fn node_limit_spans_files() {
    let mut loaded_manifests = LoadedManifests::new(None, "default");
    let manifest = format!(
        "{}copy: *a\n",
        build_list_object(450_000).replace("items: ", "items: &a ")
    );
    for _ in 0..5 {
        assert_eq!(loaded_manifests.findings, []);
        loaded_manifests.add_source(Ok(Source::new("a.yaml", &manifest)), InputOrigin::Explicit);
    }
    assert_eq!(
        Vec::from_iter(
            loaded_manifests
                .findings
                .iter()
                .map(|finding| finding.code.name())
        ),
        ["input-too-large"]
    );
}

#[test]
fn every_replica_field_has_a_limit() {
    const CORE: &str = "cluster.x-k8s.io/v1beta2";
    const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io/v1beta2";
    const MIN_SIZE_ANNOTATION: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    let count_rejections = |api_version: &str, kind: &str, mut object: serde_json::Value| {
        json_patch::merge(
            &mut object,
            &json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": "a" } }),
        );
        check_manifest(&object.to_string())
            .iter()
            .filter(|finding| finding.starts_with("error input-too-large"))
            .count()
    };
    for (excess_count, expected) in [(0, 0), (1, 1)] {
        let workers = json!({ "replicas": 10_000 + excess_count });
        let control_plane = json!({ "replicas": 100 + excess_count });
        for kind in ["MachineDeployment", "MachineSet", "MachinePool"] {
            assert_eq!(
                count_rejections(CORE, kind, json!({ "spec": workers })),
                expected,
                "{kind}"
            );
            let annotated_patch = json!({ "metadata": { "annotations": { MIN_SIZE_ANNOTATION: workers["replicas"].to_string() } } });
            assert_eq!(
                count_rejections(CORE, kind, annotated_patch),
                expected,
                "{kind}"
            );
        }
        for kind in [
            "KubeadmControlPlane",
            "CK8sControlPlane",
            "TalosControlPlane",
            "OtherControlPlane",
        ] {
            assert_eq!(
                count_rejections(CONTROL_PLANE, kind, json!({ "spec": control_plane })),
                expected,
                "{kind}"
            );
        }
        let lists = json!({ "machineDeployments": [workers], "machinePools": [workers] });
        let cluster =
            json!({ "spec": { "topology": { "controlPlane": control_plane, "workers": lists } } });
        assert_eq!(count_rejections(CORE, "Cluster", cluster), 3 * expected);
    }
}

#[test]
fn plan_rejects_a_million_replicas() {
    let manifest = apply_edits(
        DEMO,
        &[(
            "clusterName: demo\n  replicas: 1",
            "clusterName: demo\n  replicas: 1000000",
        )],
    );
    let result = TestDirectory::with_files(&[("a.yaml", manifest)]).run("plan -f a.yaml");
    assert!(
        result.status == 1 && result.stderr.contains("exceed the limit of 10000"),
        "{result}"
    );
}

#[test]
fn patches_of_one_cluster_share_a_budget() {
    let check_patches = |patch_count: usize| {
        let mut objects = capyard_manifest::parse_values(&Source::new("", CLASS)).unwrap();
        let class = objects
            .iter_mut()
            .find(|object| object["kind"] == "ClusterClass")
            .unwrap();
        let patches = class["spec"]["patches"].as_array_mut().unwrap();
        for index in 0..patch_count {
            let mut patch = patches[0].clone();
            patch["name"] = format!("slow-{index}").into();
            patch["enabledIf"] =
                "{{ $a := printf `%900000d` 1 }}{{ range 20 }}{{ $b := $a }}{{ end }}false".into();
            patches.push(patch);
        }
        TestDirectory::with_files(&[("a.yaml", capyard_manifest::to_yaml_stream(&objects))])
            .run("check -f a.yaml")
    };
    check_patches(1).assert_success();
    let result = check_patches(20);
    assert!(
        result.status == 1 && result.stdout.contains("together exceed their work budget"),
        "{result}"
    );
}
