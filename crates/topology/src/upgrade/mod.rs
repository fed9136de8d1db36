//! Plans an upgrade: the control plane one minor version at a time, and the workers only as often
//! as the version skew policy requires.

use capyard_api::KubernetesVersion as Version;
use capyard_api::conditions::format_name_list;
use capyard_findings::codes::VERSION_SKEW;

use crate::error::{FieldLocation, TopologyError};

/// How many minor versions a kubelet may be behind its API server.
pub(crate) const MAX_KUBELET_MINOR_SKEW: u64 = 3;

/// The observed state from which an [`UpgradePlan`] is computed.
pub(crate) struct UpgradePlanner {
    pub target_version: Version,
    /// The class's versions, oldest first. If empty, an upgrade may span at most one minor version.
    pub class_versions: Vec<Version>,
    /// `None` until the control plane exists.
    pub control_plane: Option<ControlPlaneState>,
    /// The MachineDeployments in topology order, and then the MachinePools.
    pub workers: Vec<WorkerGroupState>,
    /// The maximum number of MachineDeployments, and separately of MachinePools, that upgrade at
    /// once.
    pub concurrency: usize,
    /// The hook annotations that hold back the control plane's upgrade.
    pub hooks: Vec<String>,
    /// Whether the user has disabled the version checks, which reverting a version that never ran
    /// requires.
    pub is_forced: bool,
}

pub(crate) struct ControlPlaneState {
    pub version: Version,
    /// The oldest version on a control-plane Machine, or `None` until one runs.
    pub running_version: Option<Version>,
}

#[derive(Default)]
pub(crate) struct WorkerGroupState {
    pub name: String,
    pub is_pool: bool,
    /// `None` until the worker group exists.
    pub version: Option<Version>,
    /// The oldest version on one of its Machines, or `None` if that is unknown.
    pub oldest_version: Option<Version>,
    /// Whether some Machines do not run `version` yet.
    pub is_upgrading: bool,
    /// Whether an outdated Machine remains until the user deletes it.
    pub is_on_delete: bool,
    /// Whether an annotation on this or an earlier worker group defers its upgrade.
    pub is_deferred: bool,
    /// The version that the group runs instead of following the cluster's upgrade sequence.
    pub pinned_version: Option<Version>,
}

/// The versions to apply now. A component without a version is left unchanged, so that its other
/// changes wait for its upgrade and its Machines are replaced only once.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct UpgradePlan {
    pub control_plane: Option<Version>,
    pub workers: Vec<Option<Version>>,
    /// The versions that the control plane still has to go through.
    pub control_plane_plan: Vec<Version>,
    /// The versions that the workers still have to go through.
    pub workers_plan: Vec<Version>,
    /// Upstream's condition reason, and a message that says what the upgrade waits for.
    pub wait: Option<(&'static str, String)>,
}

/// The reason of `TopologyReconciled` while an upgrade is in progress.
pub(crate) const UPGRADING_REASON: &str = "ClusterUpgrading";

impl UpgradePlanner {
    pub(crate) fn compute_plan(&self) -> Result<UpgradePlan, TopologyError> {
        let target_version = &self.target_version;
        let Some(ControlPlaneState {
            version,
            running_version,
        }) = &self.control_plane
        else {
            let workers = self
                .workers
                .iter()
                .map(|group| {
                    group
                        .version
                        .is_none()
                        .then(|| self.get_initial_version(group))
                })
                .collect();
            return Ok(UpgradePlan {
                control_plane: Some(target_version.clone()),
                workers,
                ..UpgradePlan::default()
            });
        };
        let is_forced = self.is_forced && target_version.major_minor() <= version.major_minor()
            || running_version
                .as_ref()
                .is_some_and(|running| is_revert(version, target_version, running));
        let mut control_plane_plan = if is_forced {
            if target_version == version {
                Vec::new()
            } else {
                vec![target_version.clone()]
            }
        } else {
            plan_control_plane_versions(version, target_version, &self.class_versions)?
        };
        let workers_plan = self.plan_worker_versions(version, &control_plane_plan);
        let is_upgrading = running_version
            .as_ref()
            .is_some_and(|running| !running.has_reached(version));
        let is_stable = running_version.is_some() && !is_upgrading;
        let should_upgrade_workers = is_stable
            && workers_plan.first() == Some(version)
            && !(is_forced && target_version != version);
        let are_workers_upgrading = self.workers.iter().any(|group| group.is_upgrading);

        let can_advance = is_forced
            || is_stable
                && !should_upgrade_workers
                && !are_workers_upgrading
                && self.hooks.is_empty();
        let next = if can_advance && !control_plane_plan.is_empty() {
            Some(control_plane_plan.remove(0))
        } else {
            None
        };
        // Keep applying to a control plane in mid-upgrade, because it may be stuck without the
        // user's change.
        let control_plane = next
            .clone()
            .or_else(|| (version == target_version || is_upgrading).then(|| version.clone()));
        let workers = self.assign_worker_versions(
            should_upgrade_workers.then_some(version),
            version == target_version && !is_upgrading,
        );

        let mut plan = UpgradePlan {
            control_plane,
            workers,
            control_plane_plan,
            workers_plan,
            wait: None,
        };
        plan.wait = match next.as_ref().or(is_upgrading.then_some(version)) {
            Some(step) => Some((
                UPGRADING_REASON,
                format!("Upgrading the control plane to {step}"),
            )),
            None => self.get_wait_reason(&plan, version, is_stable, should_upgrade_workers),
        };
        Ok(plan)
    }

    /// Returns the wait while the control plane stays at `version`, or `None` if the upgrade is
    /// complete.
    fn get_wait_reason(
        &self,
        plan: &UpgradePlan,
        version: &Version,
        is_stable: bool,
        should_upgrade_workers: bool,
    ) -> Option<(&'static str, String)> {
        let format_names = |workers: &[&WorkerGroupState]| {
            format_name_list(workers.iter().map(|group| &group.name))
        };
        let starts_upgrade = |group: &WorkerGroupState, next: &Option<Version>| {
            group.version.is_some() && next.is_some() && group.version != *next
        };
        let upgrading_groups = self
            .workers
            .iter()
            .zip(&plan.workers)
            .filter(|(group, next)| group.is_upgrading || starts_upgrade(group, next));
        let mut upgrading_groups = Vec::from_iter(upgrading_groups.map(|(group, _)| group));
        let outdated_groups = self.iter_unpinned_groups().filter(|group| {
            group
                .version
                .as_ref()
                .is_some_and(|version| *version != self.target_version)
        });
        let (deferred, queued_groups): (Vec<_>, Vec<_>) =
            outdated_groups.partition(|group| group.is_deferred);
        // Report a deferred reason only if nothing remains but what the user has deferred.
        let is_only_deferred = plan.control_plane_plan.is_empty() && queued_groups.is_empty();
        let build_deferred_wait = |workers: &[&WorkerGroupState], message: String| {
            if is_only_deferred {
                (
                    DEFERRED_UPGRADE_REASONS
                        [usize::from(workers.iter().all(|group| group.is_pool))],
                    message,
                )
            } else {
                (
                    UPGRADING_REASON,
                    format!(
                        "{message}, and the upgrade to {} cannot continue without them",
                        self.target_version
                    ),
                )
            }
        };
        Some(
            if !upgrading_groups.is_empty()
                && upgrading_groups
                    .iter()
                    .all(|group| group.is_upgrading && group.is_on_delete)
            {
                build_deferred_wait(
                    &upgrading_groups,
                    format!(
                        "The workers {} use the OnDelete strategy: their old machines remain until deleted",
                        format_names(&upgrading_groups)
                    ),
                )
            } else if let Some(&first_group) = upgrading_groups.first() {
                upgrading_groups.retain(|group| group.pinned_version == first_group.pinned_version);
                (
                    UPGRADING_REASON,
                    format!(
                        "Upgrading the workers {} to {}",
                        format_names(&upgrading_groups),
                        first_group.pinned_version.as_ref().unwrap_or(version)
                    ),
                )
            } else if plan.control_plane_plan.is_empty() && plan.workers_plan.is_empty() {
                return None;
            } else if !is_stable {
                (
                    UPGRADING_REASON,
                    format!(
                        "Waiting for the control plane to run, before the upgrade to {}",
                        self.target_version
                    ),
                )
            } else if should_upgrade_workers {
                build_deferred_wait(
                    &deferred,
                    format!(
                        "An annotation defers the upgrade of the workers {} to {version}",
                        format_names(&deferred)
                    ),
                )
            } else {
                (
                    UPGRADING_REASON,
                    format!(
                        "Waiting for the annotation {} to be removed by its owner",
                        format_name_list(&self.hooks)
                    ),
                )
            },
        )
    }

    /// Returns the versions for the workers: the target, and each of the control plane's `steps`
    /// beyond which the version skew would be too large.
    fn plan_worker_versions(&self, control_plane: &Version, steps: &[Version]) -> Vec<Version> {
        let outdated_versions = self
            .iter_unpinned_groups()
            .filter_map(|group| group.version.as_ref())
            .filter(|version| **version != self.target_version);
        let Some(mut oldest_version) = outdated_versions.min() else {
            return Vec::new();
        };
        let mut plan = Vec::new();
        for (step, next) in std::iter::once(control_plane).chain(steps).zip(steps) {
            if next.major_minor().1
                > oldest_version
                    .major_minor()
                    .1
                    .saturating_add(MAX_KUBELET_MINOR_SKEW)
            {
                oldest_version = step;
                plan.push(step.clone());
            }
        }
        plan.into_iter()
            .chain([self.target_version.clone()])
            .collect()
    }

    /// Returns the version to apply to each worker group. `step` is the version that they may
    /// upgrade to now.
    fn assign_worker_versions(
        &self,
        step: Option<&Version>,
        may_create: bool,
    ) -> Vec<Option<Version>> {
        let mut upgrading_count = [false, true].map(|are_pools| {
            self.iter_unpinned_groups()
                .filter(|group| group.is_pool == are_pools && group.is_upgrading)
                .count()
        });
        let get_next_version = |workers: &WorkerGroupState| {
            let upgrading_count = &mut upgrading_count[usize::from(workers.is_pool)];
            match (&workers.version, step) {
                (None, _) => may_create.then(|| self.get_initial_version(workers)),
                (Some(version), _) if let Some(pinned) = &workers.pinned_version => {
                    let is_supported = self.has_control_plane_reached(pinned);
                    Some(if is_supported { pinned } else { version }.clone())
                }
                (Some(version), _) if *version == self.target_version => Some(version.clone()),
                (Some(version), Some(step))
                    if version != step
                        && !workers.is_deferred
                        && (workers.is_upgrading || *upgrading_count < self.concurrency) =>
                {
                    *upgrading_count += usize::from(!workers.is_upgrading);
                    Some(step.clone())
                }
                (Some(version), _) => workers.is_upgrading.then(|| version.clone()),
            }
        };
        self.workers.iter().map(get_next_version).collect()
    }

    fn iter_unpinned_groups(&self) -> impl Iterator<Item = &WorkerGroupState> {
        self.workers
            .iter()
            .filter(|group| group.pinned_version.is_none())
    }

    fn get_initial_version(&self, group: &WorkerGroupState) -> Version {
        group
            .pinned_version
            .as_ref()
            .unwrap_or(&self.target_version)
            .clone()
    }

    fn has_control_plane_reached(&self, version: &Version) -> bool {
        self.control_plane.as_ref().is_some_and(|state| {
            state
                .running_version
                .as_ref()
                .unwrap_or(&state.version)
                .has_reached(version)
        })
    }
}

/// The reasons of `TopologyReconciled` when only deferred worker groups remain to be upgraded.
pub const DEFERRED_UPGRADE_REASONS: [&str; 2] = [
    "MachineDeploymentsUpgradeDeferred",
    "MachinePoolsUpgradeDeferred",
];

/// Whether going `from` one version `to` an older one reverts an unfinished upgrade.
/// `running_version` is the oldest version on a control-plane machine.
pub(crate) fn is_revert(from: &Version, to: &Version, running_version: &Version) -> bool {
    to.is_older_than(from) && !to.is_older_than(running_version)
}

/// Returns the newest version in `listed_versions` of each minor release between `from` and `to`,
/// and then `to`.
pub(crate) fn plan_control_plane_versions(
    from: &Version,
    to: &Version,
    listed_versions: &[Version],
) -> Result<Vec<Version>, TopologyError> {
    let build_error = |cause, fix| {
        TopologyError::new(
            VERSION_SKEW,
            FieldLocation::Cluster("spec.topology.version".into()),
            cause,
            fix,
        )
    };
    if from == to {
        return Ok(Vec::new());
    } else if to.is_older_than(from) || from.major_minor().0 != to.major_minor().0 {
        return Err(build_error(
            format!("a cluster on {from} cannot change to {to}"),
            format!("use {from} or a later version"),
        ));
    }
    let (major, minor) = from.major_minor();
    let find_step = |minor| {
        listed_versions.iter().rfind(|version| version.major_minor() == (major, minor)).cloned().ok_or_else(|| {
            let fix =
                format!("upgrade to v{major}.{minor} first, or list a version of it in the class's kubernetesVersions");
            build_error(format!("the upgrade from {from} to {to} would skip v{major}.{minor}"), fix)
        })
    };
    (minor.saturating_add(1)..to.major_minor().1)
        .map(find_step)
        .chain([Ok(to.clone())])
        .collect()
}

#[cfg(test)]
mod tests;
