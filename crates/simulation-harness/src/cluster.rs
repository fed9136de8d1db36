//! The simulated cluster: its manifest, its size, and accessors for its objects.

use std::sync::Arc;

use capyard_api::builtin::Node;
use capyard_api::json::iter_items;
use capyard_api::names::label;
use capyard_api::{Kind, Machine, MachineDeployment, Resource};
use capyard_findings::Source;
use capyard_kubeadm::api::KubeadmControlPlane;
use capyard_manifest::{Scheme, parse_values};
use capyard_runtime::Registry;
use capyard_simulation::{ObjectKey, PropagationPolicy, SimulationState};
use serde_json::{Value, json};

/// The host of the cluster's control-plane endpoint, and its key among the workload clusters.
pub const ENDPOINT_HOST: &str = "demo.default.model";
/// The Kubernetes version at which each cluster starts.
pub const OLD_VERSION: &str = "v1.33.4";
/// The Kubernetes version of the examples, and the target of an upgrade.
pub const NEW_VERSION: &str = "v1.34.3";

/// In [`get_by_kind`] and [`patch_spec`], selects the control plane of any distribution.
pub const CONTROL_PLANE_KIND: Kind = KubeadmControlPlane::KIND;
/// The kind that owns the worker Machines.
pub const WORKERS_KIND: Kind = MachineDeployment::KIND;

/// The base64 `tls.crt` of the Secrets that the user supplies for external etcd.
pub(crate) const EXTERNAL_ETCD_CERTIFICATE: &str = "eA==";

const HEALTH_CHECK_YAML: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: demo}
spec:
  clusterName: demo
  selector: {matchLabels: {cluster.x-k8s.io/cluster-name: demo}}
  checks:
    nodeStartupTimeoutSeconds: 400
    unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 60}]
";

/// Parses `example`, sets its version to [`OLD_VERSION`] and adds a MachineHealthCheck.
pub fn parse_manifest(example: &str) -> Vec<Value> {
    let yaml = format!(
        "{}---{HEALTH_CHECK_YAML}",
        example.replace(NEW_VERSION, OLD_VERSION)
    );
    let mut objects = parse_values(&Source::new("", yaml)).unwrap();
    for object in &mut objects {
        object["metadata"]["namespace"] = "default".into();
    }
    objects
}

/// Deletes each Node that has no Machine. A deleting Machine abandons its Node if the cluster is
/// unreachable for longer than `nodeDeletionTimeoutSeconds`.
pub(crate) fn delete_abandoned_nodes(state: &mut SimulationState) {
    let machines = list_machines(state);
    for cluster in state.workload_clusters.values_mut() {
        let abandoned_keys: Vec<_> = cluster
            .store
            .list_by_kind(&Node::KIND)
            .filter(|node| {
                !machines
                    .iter()
                    .any(|machine| node["metadata"]["name"] == machine.name())
            })
            .map(ObjectKey::from_object)
            .collect();
        for key in abandoned_keys {
            cluster
                .store
                .delete(&key, None, PropagationPolicy::Background)
                .unwrap();
        }
    }
}

/// Like [`parse_manifest`], for a provider's `example`, whose cluster is renamed to `demo`. Each of
/// `patches` is a kind, and a merge patch for the objects of that kind.
///
/// Disables the workers' Node deletion timeout, which a network partition during a Machine's
/// deletion would exceed.
pub fn parse_provider_example(example: &str, patches: &[(&str, Value)]) -> Vec<Value> {
    let no_timeout = json!({ "spec": { "deletion": { "nodeDeletionTimeoutSeconds": 0 } } });
    let workers_patch = (
        "MachineDeployment",
        json!({ "spec": { "template": no_timeout } }),
    );
    let mut objects = parse_manifest(&example.replace("my-cluster", "demo"));
    for (kind, patch) in patches.iter().chain([&workers_patch]) {
        for object in objects.iter_mut().filter(|object| object["kind"] == *kind) {
            json_patch::merge(object, patch);
        }
    }
    objects
}

/// Returns the core, kubeadm and `local` kinds, and those that `register_providers` adds.
pub fn build_scheme(register_providers: impl FnOnce(&mut Registry)) -> Arc<Scheme> {
    let mut registry = Registry::default();
    capyard_core_controllers::register(&mut registry);
    capyard_topology::register(&mut registry);
    capyard_kubeadm::register(&mut registry);
    register_providers(&mut registry);
    registry.scheme.add_kinds(capyard_local::api::definitions());
    registry.scheme.into()
}

/// The initial replica counts and the etcd topology of a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterSize {
    pub control_plane_count: u8,
    pub worker_count: u8,
    /// Supported only with kubeadm.
    pub is_etcd_external: bool,
}

impl ClusterSize {
    /// Returns a size with stacked etcd.
    pub fn new(control_plane_count: u8, worker_count: u8) -> Self {
        Self {
            control_plane_count,
            worker_count,
            is_etcd_external: false,
        }
    }

    /// Patches the applied manifest in `state` to this size.
    pub(crate) fn apply(self, state: &mut SimulationState) {
        patch_spec(
            state,
            &CONTROL_PLANE_KIND,
            json!({ "replicas": self.control_plane_count }),
        );
        patch_spec(
            state,
            &WORKERS_KIND,
            json!({ "replicas": self.worker_count }),
        );
        if self.is_etcd_external {
            let external_etcd = json!({ "endpoints": ["https://etcd.model"], "caFile": "/ca", "certFile": "/crt", "keyFile": "/key" });
            let etcd = json!({ "etcd": { "local": null, "external": external_etcd } });
            patch_spec(
                state,
                &CONTROL_PLANE_KIND,
                json!({ "kubeadmConfigSpec": { "clusterConfiguration": etcd } }),
            );
            for name in ["demo-etcd", "demo-apiserver-etcd-client"] {
                let metadata = json!({ "namespace": "default", "name": name });
                let data = json!({ "tls.crt": EXTERNAL_ETCD_CERTIFICATE });
                let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data });
                state.management.put(secret);
            }
        }
    }
}

/// Returns the first object of `kind` in the management cluster, or null.
pub fn get_by_kind<'a>(state: &'a SimulationState, kind: &Kind) -> &'a Value {
    // Named here, so that the harness does not depend on these distributions.
    const OTHER_CONTROL_PLANE_KINDS: [Kind; 2] = [
        Kind::new(
            "controlplane.cluster.x-k8s.io",
            "",
            "TalosControlPlane",
            "taloscontrolplanes",
        ),
        Kind::new(
            "controlplane.cluster.x-k8s.io",
            "",
            "CK8sControlPlane",
            "ck8scontrolplanes",
        ),
    ];
    let find_first_object = |kind: &Kind| state.management.list_by_kind(kind).next();
    match find_first_object(kind) {
        Some(object) => object,
        None if *kind == CONTROL_PLANE_KIND => OTHER_CONTROL_PLANE_KINDS
            .iter()
            .find_map(find_first_object)
            .unwrap_or(&Value::Null),
        None => &Value::Null,
    }
}

/// Merges `spec` into the spec of the first object of `kind`. Does nothing if there is none.
pub fn patch_spec(state: &mut SimulationState, kind: &Kind, spec: Value) {
    let key = ObjectKey::from_object(get_by_kind(state, kind));
    let _ = state
        .management
        .merge_patch(&key, false, json!({ "spec": spec }));
}

/// Returns all Machines, sorted by name.
pub fn list_machines(state: &SimulationState) -> Vec<Machine> {
    state
        .management
        .list_by_kind(&Machine::KIND)
        .map(|object| serde_json::from_value(object.clone()).unwrap())
        .collect()
}

pub(crate) fn is_control_plane(machine: &Value) -> bool {
    machine["metadata"]["labels"]
        .get(label::CONTROL_PLANE)
        .is_some()
}

/// Returns whether `object` has a deletionTimestamp.
pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Formats every condition message, the etcd members and the instances, for a failure report.
pub(crate) fn format_conditions(state: &SimulationState) -> String {
    let mut report = String::new();
    for object in state.management.list_all() {
        let status = object["status"].get("v1beta2").unwrap_or(&object["status"]);
        for condition in
            iter_items(&status["conditions"]).filter(|condition| condition["message"] != "")
        {
            report += &format!(
                "{} {} {}: {}\n",
                object["kind"], object["metadata"]["name"], condition["type"], condition["message"]
            );
        }
    }
    let members = state
        .workload_clusters
        .values()
        .flat_map(|cluster| &cluster.members)
        .map(|member| (&member.name, member.is_learner));
    let instances = state
        .instances
        .values()
        .map(|instance| (&instance.name, instance.state, instance.is_attached));
    format!(
        "{report}members {:?}\ninstances {:?}",
        Vec::from_iter(members),
        Vec::from_iter(instances)
    )
}
