//! Tracks k8sd's version check, which rejects a joining control-plane machine whose patch version
//! differs from that of any Node.
//!
//! The cluster annotation [`SKIP_VERSION_CHECK_KEY`] disables the check. Only a command on a
//! control-plane machine can read or set it, so the manager records which bootstrap data sets it.

use std::collections::BTreeMap;
use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::conditions::names::NODE_READY;
use capyard_api::{HasConditions, KubernetesVersion, Machine, ObjectMeta, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::CK8sControlPlane;
use crate::codes::K8SD_VERSION_CHECK;
use crate::snap::{SKIP_VERSION_CHECK_KEY, Source};

/// On a bootstrap data Secret: the check is disabled once that machine has joined. On a
/// CK8sControlPlane: the user has disabled the check.
const STATE_ANNOTATION: &str = "capyard.io/k8sd-version-check";
const DISABLED: &str = "disabled";

/// The time after an instance starts at which a missing Node is attributed to the check. It equals
/// the control-plane reconciler's join timeout.
const JOIN_TIMEOUT_SECONDS: i64 = 600;

/// Records on a bootstrap data Secret that the check is disabled once its machine has joined.
pub(super) fn mark_disabled(metadata: &mut ObjectMeta) {
    metadata
        .annotations
        .insert(STATE_ANNOTATION.into(), DISABLED.into());
}

/// Returns whether the check is known to be disabled. Only a Ready Node counts as joined, because a
/// rejected machine briefly has a Node too.
pub(super) fn is_disabled(
    control_plane: Option<&CK8sControlPlane>,
    machines: &[Arc<Machine>],
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    let is_marked = |metadata: &ObjectMeta| metadata.annotation(STATE_ANNOTATION) == Some(DISABLED);
    if control_plane.is_some_and(|control_plane| is_marked(&control_plane.metadata)) {
        return Ok(true);
    }
    for machine in machines {
        if machine.is_control_plane()
            && machine.conditions().is_true(NODE_READY)
            && let Some(name) = &machine.spec.bootstrap.data_secret_name
            && let Some(secret) = cx.get::<Secret>(machine.namespace(), name)?
            && is_marked(&secret.metadata)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Blocks if an enabled check would reject the next machine of `control_plane`. `node_versions`
/// maps each Node's name to its kubelet version.
pub(super) fn check_join(
    control_plane: &CK8sControlPlane,
    machines: &[Arc<Machine>],
    node_versions: &BTreeMap<String, KubernetesVersion>,
) -> Result<(), ReconcileError> {
    let joining_version = predict_joining_version(control_plane, machines);
    match describe_mismatch(node_versions, joining_version.as_ref()) {
        Some(mismatch) => Err(ReconcileError::blocked(
            K8SD_VERSION_CHECK,
            format!("k8sd would reject a new control-plane machine, because {mismatch}"),
            format_fix(control_plane),
        )),
        None => Ok(()),
    }
}

/// Returns the likely cause and its fix if `machine` has no Node after the join timeout, and the
/// check may be enabled. This covers a channel that has moved, which the manager cannot predict.
pub(super) fn describe_join_timeout(
    control_plane: &CK8sControlPlane,
    machines: &[Arc<Machine>],
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Option<String> {
    if is_disabled(Some(control_plane), machines, cx).ok()?
        || !cx.has_elapsed_or_requeue(machine.running_since()?, JOIN_TIMEOUT_SECONDS)
    {
        return None;
    }
    Some(format!(
        "it has no Node {} minutes after it started, and k8sd's version check may have rejected it\n\
         if its /var/log/cloud-init-output.log contains `rollout-upgrade`, {}\n\
         then run `capyard replace {}`",
        JOIN_TIMEOUT_SECONDS / 60,
        format_fix(control_plane),
        machine.name()
    ))
}

fn format_fix(control_plane: &CK8sControlPlane) -> String {
    format!(
        "run `sudo k8s set annotations={SKIP_VERSION_CHECK_KEY}=true` on a control-plane Node, and \
         `kubectl annotate ck8scontrolplane -n {} {} {STATE_ANNOTATION}={DISABLED}`",
        control_plane.namespace(),
        control_plane.name()
    )
}

/// Returns `spec.version` if it is the target of a rollout and the snap is pinned. Otherwise the
/// version is unknown: a channel determines the patch version itself.
fn predict_joining_version(
    CK8sControlPlane { spec, .. }: &CK8sControlPlane,
    machines: &[Arc<Machine>],
) -> Option<KubernetesVersion> {
    let is_pinned = spec.spec.air_gapped
        || Source::list_from_spec(&spec.spec)
            .iter()
            .any(|source| source.kind != "channel");
    let is_version_changed = machines
        .iter()
        .all(|machine| machine.spec.version.as_ref() != Some(&spec.version));
    spec.version
        .parse()
        .ok()
        .filter(|_| is_pinned && is_version_changed)
}

/// Describes two patch versions that k8sd is certain to reject. Nodes of different minor versions
/// are not reported, because k8sd accepts them during a rolling upgrade that it has recorded.
fn describe_mismatch(
    node_versions: &BTreeMap<String, KubernetesVersion>,
    joining_version: Option<&KubernetesVersion>,
) -> Option<String> {
    let (first_node, first_version) = node_versions.first_key_value()?;
    let has_same_minor =
        |version: &KubernetesVersion| version.major_minor() == first_version.major_minor();
    let has_other_patch = |version: &KubernetesVersion| {
        version.is_older_than(first_version) || first_version.is_older_than(version)
    };
    if !node_versions.values().all(has_same_minor) {
        return None;
    }
    let other = match node_versions
        .iter()
        .find(|(_, version)| has_other_patch(version))
    {
        Some((node, version)) => format!("Node {node} runs {version}"),
        None => {
            let version = joining_version
                .filter(|version| has_same_minor(version) && has_other_patch(version))?;
            format!("spec.version is {version}")
        }
    };
    Some(format!(
        "Node {first_node} runs {first_version} and {other}"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns the blocker's cause for a control plane with `spec`, whose Machine requests v1.33.4.
    fn get_blocker_cause(spec: Value, kubelet_versions: &[&str]) -> Option<String> {
        let control_plane = serde_json::from_value(json!({ "spec": spec })).unwrap();
        let mut machine = Machine::default();
        machine.spec.version = Some("v1.33.4".into());
        let node_versions = kubelet_versions
            .iter()
            .enumerate()
            .map(|(index, version)| (format!("node-{index}"), version.parse().unwrap()))
            .collect();
        match check_join(&control_plane, &[Arc::new(machine)], &node_versions) {
            Err(ReconcileError::Blocked(blocker)) => Some(blocker.cause.clone()),
            result => result.map(|()| None).unwrap(),
        }
    }

    fn build_pinned_spec(version: &str) -> Value {
        json!({ "version": version, "spec": { "revision": "4000" } })
    }

    #[test]
    fn blocks_if_nodes_differ_in_patch_version() {
        let cause = get_blocker_cause(json!({ "version": "v1.33.4" }), &["v1.33.4", "v1.33.7"]);
        assert!(
            cause
                .unwrap()
                .ends_with("Node node-0 runs v1.33.4 and Node node-1 runs v1.33.7")
        );
    }

    #[test]
    fn blocks_patch_upgrade_of_pinned_snap() {
        let cause = get_blocker_cause(build_pinned_spec("v1.33.7"), &["v1.33.4"]);
        assert!(cause.unwrap().ends_with("spec.version is v1.33.7"));
    }

    #[test]
    fn allows_minor_upgrade_of_pinned_snap() {
        for kubelet_versions in [&["v1.33.4"][..], &["v1.33.4", "v1.34.1"]] {
            assert_eq!(
                get_blocker_cause(build_pinned_spec("v1.34.1"), kubelet_versions),
                None
            );
        }
    }

    #[test]
    fn allows_scaling_if_spec_version_differs_from_pinned_snap() {
        assert_eq!(
            get_blocker_cause(build_pinned_spec("v1.33.4"), &["v1.33.7"]),
            None
        );
    }

    #[test]
    fn does_not_predict_patch_version_of_channel() {
        assert_eq!(
            get_blocker_cause(json!({ "version": "v1.33.9" }), &["v1.33.7"]),
            None
        );
    }
}
