//! The update rules that protect a provisioned cluster, as admission runs them.

use capyard_findings::Source;
use capyard_manifest::{Document, ObjectSet, parse_values};
use serde_json::{Value, json};

use crate::SCHEME;

const CONTROL_PLANE_KINDS: [(&str, &str); 4] = [
    ("v1beta2", "KubeadmControlPlane"),
    ("v1alpha3", "TalosControlPlane"),
    ("v1beta2", "CK8sControlPlane"),
    ("v1", "AcmeControlPlane"),
];

pub(super) fn merge_patch(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// Returns the paths that are refused with `code` when `patch` is applied to `stored`. `others`
/// exist beside it.
pub(super) fn list_refused_paths(
    code: &str,
    stored: &Value,
    patch: &Value,
    others: &[Value],
) -> Vec<String> {
    let load = |value: &Value| {
        SCHEME
            .load_object(Document::from_value(value.clone()), None)
            .0
    };
    let mut objects = ObjectSet::default();
    objects.is_partial = true;
    for object in others.iter().chain([stored]).map(load) {
        objects.insert_live_object(object.document.key(), Some(object));
    }
    objects.add(load(&merge_patch(stored.clone(), patch)));
    let refusals = SCHEME
        .validate_objects(&objects)
        .into_iter()
        .filter(|finding| finding.is_refused && finding.code.name() == code);
    refusals
        .map(|finding| finding.path.as_ref().unwrap().to_string())
        .collect()
}

pub(super) fn build_provisioned_cluster() -> Value {
    json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "metadata": { "name": "demo", "uid": "1", "finalizers": ["cluster.cluster.x-k8s.io"] },
        "spec": {
            "infrastructureRef": { "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "AcmeCluster", "name": "demo" },
            "controlPlaneRef": { "apiGroup": "controlplane.cluster.x-k8s.io", "kind": "AcmeControlPlane", "name": "demo" },
            "controlPlaneEndpoint": { "host": "demo.example.com", "port": 6443 },
            "clusterNetwork": { "pods": { "cidrBlocks": ["10.244.0.0/16"] }, "services": { "cidrBlocks": ["10.96.0.0/16"] } },
        },
        "status": {
            "initialization": { "infrastructureProvisioned": true, "controlPlaneInitialized": true },
            "conditions": [{
                "type": "InfrastructureReady", "status": "True", "reason": "Ready", "message": "",
                "lastTransitionTime": "2030-01-01T00:00:00Z",
            }],
        },
    })
}

/// A control plane with `spec.version` v1.35.0, whose oldest machine runs `running_version`.
pub(super) fn build_control_plane(
    (api_version, kind): (&str, &str),
    running_version: &str,
) -> Value {
    json!({
        "apiVersion": format!("controlplane.cluster.x-k8s.io/{api_version}"),
        "kind": kind,
        "metadata": { "name": "demo", "uid": "2", "annotations": { "capyard.io/initialized": "" } },
        "spec": { "version": "v1.35.0" },
        "status": { "version": running_version },
    })
}

/// Returns pairs of a `spec` patch and the field path that it changes.
fn list_destructive_patches() -> Vec<(Value, &'static str)> {
    let network = |patch: Value| json!({ "clusterNetwork": patch });
    vec![
        (
            json!({ "infrastructureRef": { "name": "renamed" } }),
            "spec.infrastructureRef",
        ),
        (
            json!({ "infrastructureRef": { "kind": "HetznerCluster" } }),
            "spec.infrastructureRef",
        ),
        (
            json!({ "controlPlaneRef": { "name": "renamed" } }),
            "spec.controlPlaneRef",
        ),
        (
            json!({ "controlPlaneRef": { "kind": "TalosControlPlane" } }),
            "spec.controlPlaneRef",
        ),
        (
            json!({ "controlPlaneEndpoint": { "host": "other.example.com" } }),
            "spec.controlPlaneEndpoint",
        ),
        (
            network(json!({ "pods": { "cidrBlocks": ["10.32.0.0/16"] } })),
            "spec.clusterNetwork.pods.cidrBlocks",
        ),
        (
            network(json!({ "services": null })),
            "spec.clusterNetwork.services.cidrBlocks",
        ),
        (
            network(json!({ "serviceDomain": "example.local" })),
            "spec.clusterNetwork.serviceDomain",
        ),
        (
            network(json!({ "apiServerPort": 443 })),
            "spec.clusterNetwork.apiServerPort",
        ),
    ]
}

#[test]
fn refuses_destructive_edits_of_provisioned_cluster() {
    let moved_cluster = merge_patch(build_provisioned_cluster(), &json!({ "status": null }));
    let other_objects = [build_control_plane(CONTROL_PLANE_KINDS[3], "v1.35.0")];
    for (spec, path) in list_destructive_patches() {
        let patch = json!({ "spec": spec });
        assert_eq!(
            list_refused_paths("immutable-field", &build_provisioned_cluster(), &patch, &[]),
            [path]
        );
        assert_eq!(
            list_refused_paths("immutable-field", &moved_cluster, &patch, &other_objects),
            [path],
            "without status"
        );
    }
}

#[test]
fn accepts_same_edits_before_provisioning() {
    let cluster = merge_patch(
        build_provisioned_cluster(),
        &json!({ "status": { "initialization": null } }),
    );
    for (spec, path) in list_destructive_patches() {
        assert_eq!(
            list_refused_paths("immutable-field", &cluster, &json!({ "spec": spec }), &[]),
            [""; 0],
            "{path}"
        );
    }
}

#[test]
fn refuses_removed_reference_of_cluster_with_topology() {
    let topology =
        json!({ "spec": { "topology": { "classRef": { "name": "lab" }, "version": "v1.35.0" } } });
    let cluster = merge_patch(build_provisioned_cluster(), &topology);
    let removal = json!({ "spec": { "controlPlaneRef": null } });
    assert_eq!(
        list_refused_paths("immutable-field", &cluster, &removal, &[]),
        ["spec.controlPlaneRef"]
    );

    let manifest = json!({ "metadata": { "uid": null }, "spec": removal["spec"] });
    assert_eq!(
        list_refused_paths("immutable-field", &cluster, &manifest, &[]),
        [""; 0],
        "a manifest omits it"
    );
}

#[test]
fn accepts_correction_of_dangling_control_plane_reference() {
    let uninitialized_patch =
        json!({ "status": { "initialization": { "controlPlaneInitialized": null } } });
    let cluster = merge_patch(build_provisioned_cluster(), &uninitialized_patch);
    let patch = json!({ "spec": { "controlPlaneRef": { "name": "corrected" } } });
    assert_eq!(
        list_refused_paths("immutable-field", &cluster, &patch, &[]),
        [""; 0]
    );
}

#[test]
fn annotation_allows_network_change_but_not_rename() {
    let patch = json!({
        "metadata": { "annotations": { "capyard.io/allow-network-change": "" } },
        "spec": { "clusterNetwork": { "pods": null }, "infrastructureRef": { "name": "renamed" } },
    });
    assert_eq!(
        list_refused_paths("immutable-field", &build_provisioned_cluster(), &patch, &[]),
        ["spec.infrastructureRef"]
    );
}

#[test]
fn refuses_minor_downgrade_of_every_control_plane_kind() {
    for kind in CONTROL_PLANE_KINDS {
        let stored_object = build_control_plane(kind, "v1.35.0");
        let patch = json!({ "spec": { "version": "v1.34.3" } });
        assert_eq!(
            list_refused_paths("version-skew", &stored_object, &patch, &[]),
            ["spec.version"],
            "{kind:?}"
        );
    }
}

#[test]
fn accepts_revert_of_unfinished_upgrade_but_nothing_older() {
    for kind in CONTROL_PLANE_KINDS {
        let stored_object = build_control_plane(kind, "v1.34.3");
        let refusal_counts = ["v1.34.3", "v1.33.4"].map(|version| {
            list_refused_paths(
                "version-skew",
                &stored_object,
                &json!({ "spec": { "version": version } }),
                &[],
            )
            .len()
        });
        assert_eq!(refusal_counts, [0, 1], "{kind:?}");
    }
}

#[test]
fn topology_version_may_only_revert_unfinished_upgrade() {
    let topology =
        json!({ "spec": { "topology": { "classRef": { "name": "lab" }, "version": "v1.35.0" } } });
    let cluster = merge_patch(build_provisioned_cluster(), &topology);
    let set_namespace =
        |object| merge_patch(object, &json!({ "metadata": { "namespace": "default" } }));
    let cluster = set_namespace(cluster);
    let example = parse_values(&Source::new(
        "",
        include_str!("../../../../examples/class.yaml"),
    ))
    .unwrap();
    let class = example
        .into_iter()
        .find(|object| object["kind"] == "ClusterClass")
        .unwrap();
    for annotations in [
        json!({}),
        json!({ "unsafe.topology.cluster.x-k8s.io/disable-update-version-check": "" }),
    ] {
        let patch = json!({ "metadata": { "annotations": annotations }, "spec": { "topology": { "version": "v1.34.3" } } });
        let refusal_counts = ["v1.34.3", "v1.35.0"].map(|running_version| {
            let other_objects = [
                class.clone(),
                build_control_plane(CONTROL_PLANE_KINDS[3], running_version),
            ]
            .map(set_namespace);
            list_refused_paths("version-skew", &cluster, &patch, &other_objects).len()
        });
        assert_eq!(refusal_counts, [0, 1], "{annotations}");
    }
}

#[test]
fn refuses_new_infrastructure_reference_of_provisioned_machine() {
    let reference = json!({ "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "AcmeMachine", "name": "a" });
    let machine = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": { "name": "a" },
        "spec": { "clusterName": "demo", "providerID": "acme://1", "bootstrap": { "dataSecretName": "a" }, "infrastructureRef": reference },
    });
    let patch = json!({ "spec": { "infrastructureRef": { "name": "b" } } });
    assert_eq!(
        list_refused_paths("immutable-field", &machine, &patch, &[]),
        ["spec.infrastructureRef"]
    );
}
