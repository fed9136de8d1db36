//! Invalid settings in a control plane's spec, and their effect on the instances created from it.

use capyard_simulation::{Defect, InstanceState, NodeRole, ObjectKey, SimulationState};
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE_KIND, ENDPOINT_HOST, get_by_kind};

const MARKER_PREFIX: &str = "bad-setting-";

/// Puts a setting that causes `defect` into the control plane's spec. `None` reverts that.
pub(crate) fn set_invalid_setting(state: &mut SimulationState, defect: Option<Defect>) {
    let control_plane = get_by_kind(state, &CONTROL_PLANE_KIND);
    let marker = defect.map(|defect| format!("{MARKER_PREFIX}{defect:?}"));
    let (pointer, entry) = match control_plane["kind"].as_str() {
        Some("TalosControlPlane") => (
            "/spec/controlPlaneConfig/controlplane/strategicPatches",
            json!(json!({ "machine": { "env": { "BAD": marker } } }).to_string()),
        ),
        Some("CK8sControlPlane") => ("/spec/spec/postRunCommands", json!(marker)),
        _ => (
            "/spec/kubeadmConfigSpec/clusterConfiguration/scheduler/extraArgs",
            json!({ "name": marker, "value": "1" }),
        ),
    };
    let mut entries = control_plane
        .pointer(pointer)
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    entries.retain(|entry| !entry.to_string().contains(MARKER_PREFIX));
    entries.extend(defect.map(|_| entry));
    let list = if entries.is_empty() {
        Value::Null
    } else {
        entries.into()
    };
    let patch = pointer[1..]
        .rsplit('/')
        .fold(list, |value, key| json!({ key: value }));
    let key = ObjectKey::from_object(control_plane);
    let _ = state.management.merge_patch(&key, false, patch);
}

/// Returns the defect whose marker occurs anywhere in `object`.
pub fn find_defect(object: &Value) -> Option<Defect> {
    let text = object.to_string();
    Defect::ALL
        .into_iter()
        .find(|defect| text.contains(&format!("{MARKER_PREFIX}{defect:?}")))
}

/// Gives each joining control-plane machine the defect of its own bootstrap config.
pub(crate) fn apply_defects(state: &mut SimulationState) {
    let has_cluster = state.workload_clusters.contains_key(ENDPOINT_HOST);
    for instance in state.instances.values_mut() {
        if has_cluster
            && instance.state == InstanceState::Booting
            && instance.bootstrap.role == NodeRole::ControlPlane
        {
            let is_instance_config = |object: &&Value| {
                object["metadata"]["name"] == instance.name
                    && object["kind"].as_str().unwrap().ends_with("Config")
            };
            let config = state.management.list_all().find(is_instance_config);
            // Canonical Kubernetes has no static pods, and a kubelet there needs its own API
            // server.
            instance.faults.defect = match config.and_then(|config| find_defect(&config["spec"])) {
                Some(Defect::CrashLoopingApiServer) if config.unwrap()["kind"] == "CK8sConfig" => {
                    Some(Defect::VoterWithoutNode)
                }
                Some(_) if !instance.bootstrap.has_etcd => Some(Defect::CrashLoopingApiServer),
                defect => defect,
            };
        }
    }
}
