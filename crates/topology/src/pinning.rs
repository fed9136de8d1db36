//! Pinned versions: the `version` of a worker group, which overrides that of the topology.

use capyard_api::KubernetesVersion;
use capyard_controller_util::codes::VERSION_INVALID;
use capyard_findings::codes::VERSION_SKEW;

use crate::error::{FieldLocation, TopologyError};
use crate::upgrade::{MAX_KUBELET_MINOR_SKEW, WorkerGroupState};
use crate::worker_groups::WorkerGroup;

/// Returns the pinned version of `group`, if it has one. Fails if it is malformed, or if a control
/// plane on `topology_version` does not support it.
pub(crate) fn parse_pinned_version(
    group: &WorkerGroup,
    topology_version: &KubernetesVersion,
) -> Result<Option<KubernetesVersion>, TopologyError> {
    let Some(text) = group.pinned_version else {
        return Ok(None);
    };
    let build_error = |code, cause: String, fix: String| {
        TopologyError::new(code, group.locate_version(), cause, fix)
    };
    let version = text.parse::<KubernetesVersion>().map_err(|error| {
        let fix = "specify the major, minor and patch version";
        build_error(VERSION_INVALID, error.to_string(), fix.into())
    })?;
    let (relation, fix) = if !text.starts_with('v') {
        return Err(build_error(
            VERSION_INVALID,
            format!("the pinned version {text} does not start with v"),
            format!("write it as {version}"),
        ));
    } else if version > *topology_version {
        (
            "newer than".to_owned(),
            "upgrade spec.topology.version first, and raise the pinned version afterwards",
        )
    } else if exceeds_kubelet_skew(&version, topology_version) {
        (
            format!("more than {MAX_KUBELET_MINOR_SKEW} minor versions behind"),
            "raise the pinned version first, and upgrade spec.topology.version afterwards",
        )
    } else {
        return Ok(Some(version));
    };
    let cause = format!(
        "the worker group {} is pinned to {version}, which is {relation} the cluster's {topology_version}",
        group.name
    );
    Err(build_error(VERSION_SKEW, cause, fix.into()).with_related(
        FieldLocation::Cluster("spec.topology.version".into()),
        "the cluster's version",
    ))
}

/// Fails if the pinned version would downgrade `group` after a completed upgrade. This occurs after
/// a takeover from an upstream controller that upgrades pinned groups with the cluster.
pub(crate) fn check_pinned_downgrade(
    group: &WorkerGroup,
    state: &WorkerGroupState,
) -> Result<(), TopologyError> {
    match (&state.pinned_version, &state.version) {
        (Some(pinned), Some(current)) if pinned.is_older_than(current) && !state.is_upgrading => {
            Err(TopologyError::new(
                VERSION_SKEW,
                group.locate_version(),
                format!(
                    "the worker group {} is pinned to {pinned}, but already runs {current}",
                    group.name
                ),
                format!("raise the pinned version to {current}"),
            ))
        }
        _ => Ok(()),
    }
}

/// Returns whether a kubelet on `workers` is too old for an API server on `control_plane`.
pub(crate) fn exceeds_kubelet_skew(
    workers: &KubernetesVersion,
    control_plane: &KubernetesVersion,
) -> bool {
    let (major, minor) = control_plane.major_minor();
    workers.major_minor() < (major, minor.saturating_sub(MAX_KUBELET_MINOR_SKEW))
}
