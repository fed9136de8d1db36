//! Decides whether the simulated cluster matches its spec, or never can.

use std::collections::BTreeSet;

use capyard_api::builtin::Node;
use capyard_api::conditions::names::{AVAILABLE, UP_TO_DATE};
use capyard_api::{Cluster, HasConditions, Kind, Machine, Resource};
use capyard_simulation::{Instance, InstanceState, NodeRole, ObjectKey, SimulationState};
use serde_json::Value;

use crate::cluster::{
    CONTROL_PLANE_KIND, ENDPOINT_HOST, EXTERNAL_ETCD_CERTIFICATE, WORKERS_KIND, get_by_kind,
    is_deleting, list_machines,
};
use crate::fixture::ProviderFixture;
use crate::topology::find_topology_drift;

/// Describes the first difference between `state` and the user's spec. `None` means converged.
pub(crate) fn find_divergence(
    state: &SimulationState,
    fixture: &dyn ProviderFixture,
) -> Option<String> {
    let cluster = get_by_kind(state, &Cluster::KIND);
    if cluster.is_null() || is_deleting(cluster) {
        return find_undeleted_resource(state, fixture)
            .map(|resource| format!("{resource} was not deleted"));
    }
    let Some(workload_cluster) = state.workload_clusters.get(ENDPOINT_HOST) else {
        return Some("the workload cluster is not initialized".into());
    };
    if let Some(drift) = find_topology_drift(state) {
        return Some(drift);
    }
    let machines = list_machines(state);
    for (kind, version_pointer) in [
        (&CONTROL_PLANE_KIND, "/spec/version"),
        (&WORKERS_KIND, "/spec/template/spec/version"),
    ] {
        let owner = get_by_kind(state, kind);
        let owned_machines = machines
            .iter()
            .filter(|machine| machine.is_control_plane() == (*kind == CONTROL_PLANE_KIND));
        let runs_desired_version = |instance: &Instance| {
            instance.state == InstanceState::Running
                && owner.pointer(version_pointer).unwrap() == &instance.version
        };
        let is_converged = |machine: &Machine| {
            state
                .get_instance(machine.name())
                .is_some_and(runs_desired_version)
                && [AVAILABLE, UP_TO_DATE]
                    .iter()
                    .all(|name| machine.conditions().is_true(name))
                && !machine.is_deleting()
        };
        if let Some(machine) = owned_machines
            .clone()
            .find(|machine| !is_converged(machine))
        {
            return Some(format!(
                "{} is not available and up to date",
                machine.display_name()
            ));
        }
        let available_count = owner["status"]
            .get("availableReplicas")
            .unwrap_or(&owner["status"]["readyReplicas"]);
        if owner["spec"]["replicas"] != owned_machines.count()
            || *available_count != owner["spec"]["replicas"]
        {
            return Some(format!(
                "the Machine count or available count of {kind} differs from spec.replicas"
            ));
        }
    }
    let machine_names: BTreeSet<_> = machines.iter().map(Machine::name).collect();
    let instance_names = state
        .instances
        .values()
        .map(|instance| instance.name.as_str());
    let member_names = workload_cluster
        .members
        .iter()
        .map(|member| member.name.as_str());
    let node_names = workload_cluster
        .store
        .list_by_kind(&Node::KIND)
        .map(|node| node["metadata"]["name"].as_str().unwrap());
    if let Some(name) = instance_names
        .chain(member_names)
        .chain(node_names)
        .find(|name| !machine_names.contains(name))
    {
        return Some(format!(
            "the instance, etcd member or Node {name} has no Machine"
        ));
    }
    let kube_proxy_key = ObjectKey::new(
        &Kind::new("apps", "", "", "daemonsets"),
        "kube-system",
        "kube-proxy",
    );
    let kube_proxy = workload_cluster.store.get(&kube_proxy_key)?;
    let version = get_by_kind(state, &CONTROL_PLANE_KIND)["spec"]["version"].as_str()?;
    (!kube_proxy["spec"].to_string().contains(version))
        .then(|| format!("kube-proxy does not run {version}"))
}

/// Names an object, instance or provider resource that the cluster's deletion must remove.
fn find_undeleted_resource(
    state: &SimulationState,
    fixture: &dyn ProviderFixture,
) -> Option<String> {
    let may_remain = |object: &Value| {
        object["kind"] == "CustomResourceDefinition"
            || object["kind"] == "Event"
            || object["data"]["tls.crt"] == EXTERNAL_ETCD_CERTIFICATE
            || fixture.is_user_owned(object)
    };
    let objects = state
        .management
        .list_all()
        .filter(|object| !may_remain(object));
    let object_names =
        objects.map(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
    let instance_names = state
        .instances
        .values()
        .map(|instance| format!("instance {}", instance.name));
    object_names
        .chain(instance_names)
        .chain(state.networks.iter().cloned())
        .next()
}

/// Returns whether an initialized cluster has lost etcd quorum or its last working API server.
pub(crate) fn is_unrecoverable(state: &SimulationState) -> bool {
    let annotations = &get_by_kind(state, &CONTROL_PLANE_KIND)["metadata"]["annotations"];
    let is_initialized = annotations.get("capyard.io/initialized").is_some();
    let has_api_server = state.instances.values().any(|instance| {
        instance.bootstrap.role != NodeRole::Worker
            && instance.state == InstanceState::Running
            && instance.faults.defect.is_none()
    });
    is_initialized && !(state.has_quorum(ENDPOINT_HOST) && has_api_server)
}
