//! Validates the versions in a topology: the cluster's, and those that worker groups are pinned to.

use capyard_api::conditions::names::TOPOLOGY_RECONCILED;
use capyard_api::names::annotation;
use capyard_api::{Cluster, ClusterClass, KubernetesVersion, Resource, Topology};
use capyard_controller_util::codes::VERSION_INVALID;
use capyard_findings::codes::VERSION_SKEW;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::{Object, ValidationContext};

use crate::cluster::{parse_class_versions, parse_running_version};
use crate::error::{FieldLocation, TopologyError};
use crate::pinning::{exceeds_kubelet_skew, parse_pinned_version};
use crate::upgrade::{
    DEFERRED_UPGRADE_REASONS, UPGRADING_REASON, is_revert, plan_control_plane_versions,
};
use crate::worker_groups::WorkerGroup;

const WAIT_FIX: &str = "wait until the current upgrade has finished";

fn locate_topology_version() -> FieldLocation {
    FieldLocation::Cluster("spec.topology.version".into())
}

/// Reports each version in `topology` that the `kubernetesVersions` of `class` do not contain.
pub(super) fn check_versions_are_listed(
    topology: &Topology,
    class: &ClusterClass,
) -> Vec<TopologyError> {
    let listed_versions = parse_class_versions(class);
    let pinned_versions = WorkerGroup::list(topology)
        .into_iter()
        .filter_map(|group| Some((group.pinned_version?, group.locate_version())));
    let find_error = |(text, location): (&str, FieldLocation)| {
        let version = text.parse::<KubernetesVersion>().ok()?;
        if listed_versions.is_empty() || listed_versions.contains(&version) {
            return None;
        }
        let cause = format!(
            "{} does not list {version} in spec.kubernetesVersions",
            class.display_name()
        );
        let fix = format!("use one of {}", class.spec.kubernetes_versions.join(", "));
        let error = TopologyError::new(VERSION_INVALID, location, cause, fix);
        Some(error.with_related(
            FieldLocation::Class("spec.kubernetesVersions".into()),
            "the class's versions",
        ))
    };
    std::iter::once((topology.version.as_str(), locate_topology_version()))
        .chain(pinned_versions)
        .filter_map(find_error)
        .collect()
}

/// Validates the pinned versions of `topology`, independently of its class and its previous state.
pub(super) fn check_pinned_versions(topology: &Topology) -> Vec<TopologyError> {
    let Ok(topology_version) = topology.version.parse::<KubernetesVersion>() else {
        return Vec::new();
    };
    let find_error = |group: &WorkerGroup| {
        if let Err(error) = parse_pinned_version(group, &topology_version) {
            return Some(error);
        }
        let key = [annotation::DEFER_UPGRADE, annotation::HOLD_UPGRADE]
            .into_iter()
            .find(|key| group.metadata.annotations.contains_key(*key))
            .filter(|_| group.pinned_version.is_some())?;
        Some(TopologyError::new(
            INVALID_VALUE,
            group.locate_version(),
            format!(
                "the worker group {} has both a pinned version and the annotation {key}",
                group.name
            ),
            "remove the annotation: a pinned worker group is not part of the upgrade sequence",
        ))
    };
    WorkerGroup::list(topology)
        .iter()
        .filter_map(find_error)
        .collect()
}

/// Validates the changes to versions between `previous` and `cluster`.
pub(super) fn check_version_changes(
    context: &ValidationContext,
    previous: &Cluster,
    cluster: &Cluster,
    class: &ClusterClass,
) -> Vec<TopologyError> {
    let (Some(old_topology), Some(new_topology)) =
        (&previous.spec.topology, &cluster.spec.topology)
    else {
        return Vec::new();
    };
    let (Ok(old_version), Ok(new_version), None) = (
        old_topology.version.parse(),
        new_topology.version.parse(),
        cluster.metadata.annotation(annotation::SKIP_VERSION_CHECK),
    ) else {
        return Vec::new();
    };
    let update = VersionUpdate {
        context,
        previous,
        old_groups: WorkerGroup::list(old_topology),
        old_version,
        new_version,
    };
    WorkerGroup::list(new_topology)
        .iter()
        .filter_map(|group| update.check_pinned_version(group))
        .chain(update.check_topology_version(class))
        .collect()
}

/// An update of a Cluster whose `spec.topology.version` goes from `old_version` to `new_version`.
struct VersionUpdate<'a, 'objects> {
    context: &'a ValidationContext<'objects>,
    previous: &'a Cluster,
    old_groups: Vec<WorkerGroup<'a>>,
    old_version: KubernetesVersion,
    new_version: KubernetesVersion,
}

impl VersionUpdate<'_, '_> {
    fn check_topology_version(&self, class: &ClusterClass) -> Option<TopologyError> {
        let (old, new) = (&self.old_version, &self.new_version);
        if old == new
            || self
                .get_running_version()
                .is_some_and(|running| is_revert(old, new, &running))
        {
            return None;
        }
        let mut error = plan_control_plane_versions(old, new, &parse_class_versions(class))
            .err()
            .or_else(|| self.check_skew_of_previous_pins())
            .or_else(|| {
                let cause = format!(
                    "spec.topology.version cannot be changed until the whole cluster runs {old}"
                );
                self.has_pending_upgrade().then(|| {
                    TopologyError::new(VERSION_SKEW, locate_topology_version(), cause, WAIT_FIX)
                })
            })?;
        if new.major_minor() <= old.major_minor()
            && let Some(help) = &mut error.finding.help
        {
            *help += &format!(
                ". To revert a version that never ran, annotate the Cluster with {}",
                annotation::SKIP_VERSION_CHECK
            );
        }
        Some(error)
    }

    /// Checks `new_version` against the previous pinned versions, which the Machines still run.
    fn check_skew_of_previous_pins(&self) -> Option<TopologyError> {
        self.old_groups.iter().find_map(|group| {
            let version = group.pinned_version?.parse().ok()?;
            exceeds_kubelet_skew(&version, &self.new_version).then(|| {
                let cause = format!(
                    "the worker group {} runs {version}, which a control plane on {} does not support",
                    group.name, self.new_version
                );
                let fix = "first raise the pinned version of the worker group, in a separate update";
                TopologyError::new(VERSION_SKEW, locate_topology_version(), cause, fix)
            })
        })
    }

    fn check_pinned_version(&self, group: &WorkerGroup) -> Option<TopologyError> {
        let old_group = self
            .old_groups
            .iter()
            .find(|old| (old.kind, old.name) == (group.kind, group.name));
        let old_pin = old_group
            .and_then(|old| old.pinned_version)
            .and_then(|text| text.parse::<KubernetesVersion>().ok());
        // `check_pinned_versions` reports an invalid version.
        let new_pin = parse_pinned_version(group, &self.new_version).ok()?;
        if old_pin == new_pin {
            return None;
        }
        let (name, old_version, new_version) = (group.name, &self.old_version, &self.new_version);
        let build_error = |cause: String, fix: String| {
            TopologyError::new(VERSION_SKEW, group.locate_version(), cause, fix)
        };
        let Some(new_pin) = new_pin else {
            let old_pin = old_pin.filter(|old_pin| old_pin != new_version)?;
            return Some(TopologyError::new(
                VERSION_SKEW,
                FieldLocation::Cluster(group.path.clone()),
                format!(
                    "the worker group {name} cannot be unpinned, because its {old_pin} is not the cluster's {new_version}"
                ),
                format!("first raise its version to {new_version}, and then remove the field"),
            ));
        };
        let is_upgrading = self.has_pending_upgrade() || self.is_reported_as_upgrading();
        if is_upgrading && old_pin.as_ref() > Some(&new_pin) && self.has_worker_on(&new_pin) {
            // This reverts an unfinished upgrade of the worker group.
            return None;
        }
        let current_version = old_group.map(|_| old_pin.as_ref().unwrap_or(old_version));
        if is_upgrading {
            Some(build_error(
                format!(
                    "the version of the worker group {name} cannot be changed during an upgrade"
                ),
                WAIT_FIX.into(),
            ))
        } else if let Some(current) = current_version.filter(|current| new_pin < **current) {
            Some(build_error(
                format!("the worker group {name} on {current} cannot be downgraded to {new_pin}"),
                format!("use {current} or a later version"),
            ))
        } else if new_pin > *old_version {
            Some(build_error(
                format!(
                    "the worker group {name} cannot be pinned to {new_pin} while the control plane runs {old_version}"
                ),
                "first upgrade spec.topology.version, in a separate update".into(),
            ))
        } else {
            None
        }
    }

    fn find_control_plane(&self) -> Option<&Object> {
        let key = self
            .context
            .previous()?
            .get_reference("spec.controlPlaneRef")?;
        self.context.objects.find(&key)
    }

    /// Returns the oldest version on a control-plane Machine.
    fn get_running_version(&self) -> Option<KubernetesVersion> {
        let control_plane = self.find_control_plane()?;
        control_plane
            .get_str("status.versions[0].version")
            .or(control_plane.get_str("status.version"))
            .and_then(parse_running_version)
    }

    /// Returns whether the control plane does not run `old_version` yet, or an unpinned worker
    /// group has not started its upgrade to it.
    fn has_pending_upgrade(&self) -> bool {
        let workers = self.previous.status.workers.as_ref();
        self.find_control_plane().is_some()
            && (workers.is_some_and(|summary| !summary.upgrade_plan.is_empty())
                || self
                    .get_running_version()
                    .is_none_or(|running| !running.has_reached(&self.old_version)))
    }

    /// Returns whether `TopologyReconciled` reports an upgrade, which includes the rollout of a
    /// worker group.
    fn is_reported_as_upgrading(&self) -> bool {
        let condition = self.previous.status.conditions.get(TOPOLOGY_RECONCILED);
        condition.is_some_and(|condition| {
            condition.reason == UPGRADING_REASON
                || DEFERRED_UPGRADE_REASONS.contains(&condition.reason.as_str())
        })
    }

    fn has_worker_on(&self, version: &KubernetesVersion) -> bool {
        let workers = self.previous.status.workers.iter();
        workers
            .flat_map(|summary| &summary.versions)
            .any(|entry| parse_running_version(&entry.version).as_ref() == Some(version))
    }
}
