//! The replica counters and conditions that every owner of Machines reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use capyard_api::conditions::names::{self, reason};
use capyard_api::conditions::{ConditionSummary, ListMessage, Reasons, format_name_list};
use capyard_api::{Condition, HasConditions, KubernetesVersion, Machine, Resource, VersionCount};
use capyard_runtime::ReconcileError;

/// A group of Machines and its desired size.
#[derive(Clone, Copy)]
pub struct Replicas<'a> {
    /// The existing Machines, including those being deleted.
    pub machines: &'a [Arc<Machine>],
    /// The desired number of Machines.
    pub desired: i32,
}

/// Sets the counters that MachineSets, MachineDeployments and control planes have in common.
#[macro_export]
macro_rules! set_counters {
    ($status:expr, $replicas:expr) => {{
        $status.replicas = Some($replicas.count_current_machines());
        $status.ready_replicas = Some($replicas.count_ready());
        $status.available_replicas = Some($replicas.count_available_machines());
        $status.up_to_date_replicas = Some($replicas.count_up_to_date_machines());
        $status.versions = $replicas.count_versions();
    }};
}

/// Counts `items` as the `i32` that replica fields use, saturating at `i32::MAX`.
pub fn count_items<T>(items: impl IntoIterator<Item = T>) -> i32 {
    items.into_iter().count().try_into().unwrap_or(i32::MAX)
}

impl Replicas<'_> {
    /// Counts all Machines.
    pub fn count_current_machines(self) -> i32 {
        count_items(self.machines)
    }

    /// Counts the Machines whose `Ready` condition is true.
    pub fn count_ready(self) -> i32 {
        self.count_machines_with_condition(names::READY)
    }

    /// Counts the Machines whose `Available` condition is true.
    pub fn count_available_machines(self) -> i32 {
        self.count_machines_with_condition(names::AVAILABLE)
    }

    /// Counts the Machines whose `UpToDate` condition is true.
    pub fn count_up_to_date_machines(self) -> i32 {
        self.count_machines_with_condition(names::UP_TO_DATE)
    }

    fn count_machines_with_condition(self, condition: &str) -> i32 {
        count_items(
            self.machines
                .iter()
                .filter(|machine| machine.conditions().is_true(condition)),
        )
    }

    /// Counts the Machines for each `status.version`, from the oldest version to the newest. A
    /// Machine without one counts for its `spec.version`.
    pub fn count_versions(self) -> Vec<VersionCount> {
        sum_versions(self.machines.iter().filter_map(|machine| {
            let version = machine.status.version.as_ref();
            Some((version.or(machine.spec.version.as_ref())?, 1))
        }))
    }

    /// Counts the Machines for each `spec.version`, from the oldest version to the newest.
    pub fn count_spec_versions(self) -> Vec<VersionCount> {
        sum_versions(
            self.machines
                .iter()
                .filter_map(|machine| Some((machine.spec.version.as_ref()?, 1))),
        )
    }

    /// Builds the remediation, scaling, readiness and deletion conditions of `owner`. `error` is
    /// the result of its reconcile, which explains why scaling or deletion has not finished.
    pub fn build_conditions(
        self,
        owner: &impl Resource,
        error: Option<&ReconcileError>,
    ) -> [Condition; 6] {
        let [scaling_down_condition, scaling_up_condition] =
            build_scaling_conditions(owner, self.count_current_machines(), self.desired, error);
        [
            self.build_remediating_condition(),
            scaling_down_condition,
            scaling_up_condition,
            self.aggregate_condition(names::READY, names::MACHINES_READY, reason::READY),
            self.aggregate_condition(
                names::UP_TO_DATE,
                names::MACHINES_UP_TO_DATE,
                reason::UP_TO_DATE,
            ),
            build_deleting_condition(owner, error),
        ]
    }

    /// Builds the condition `name`, which is true if every Machine's condition `source` is true.
    pub fn aggregate_condition(self, source: &str, name: &str, reasons: Reasons) -> Condition {
        if self.machines.is_empty() {
            return Condition::new(name, true, reason::NO_REPLICAS);
        }
        let mut summary = ConditionSummary::default();
        for machine in self.machines {
            summary.add_condition(&machine.display_name(), machine.conditions().get(source));
        }
        summary.into_condition(name, reasons)
    }

    /// Builds `RollingOut`, whose message lists why Machines are not up to date. It omits a Machine
    /// that only has an older kubelet, because no rollout replaces it.
    pub fn build_rolling_out_condition(self) -> Condition {
        let up_to_date_conditions = self
            .machines
            .iter()
            .filter_map(|machine| machine.conditions().get(names::UP_TO_DATE));
        let mut messages: Vec<&str> = up_to_date_conditions
            .filter(|condition| {
                condition.status == false.into() && condition.reason != reason::UPDATING
            })
            .map(|condition| condition.message.as_str())
            .collect();
        let outdated_count = messages.len();
        messages.sort_unstable();
        messages.dedup();
        let condition =
            Condition::from_bool(names::ROLLING_OUT, outdated_count > 0, reason::ROLLING_OUT);
        match outdated_count {
            0 => condition,
            _ => condition.with_message(format!(
                "Rolling out {outdated_count} not up-to-date replicas\n{}",
                messages.join("\n")
            )),
        }
    }

    /// Builds `Remediating`, whose message names the Machines that are being replaced.
    pub fn build_remediating_condition(self) -> Condition {
        let unhealthy_machines = self
            .machines
            .iter()
            .filter(|machine| machine.conditions().is_false(names::OWNER_REMEDIATED));
        match format_name_list(unhealthy_machines.map(|machine| machine.name())).as_str() {
            "" => Condition::from_bool(names::REMEDIATING, false, reason::REMEDIATING),
            machines => Condition::from_bool(names::REMEDIATING, true, reason::REMEDIATING)
                .with_message(format!("Replacing Machine {machines}")),
        }
    }
}

/// Sums the replica counts for each version, from the oldest version to the newest.
pub fn sum_versions<'a>(versions: impl Iterator<Item = (&'a String, i32)>) -> Vec<VersionCount> {
    let mut counts = BTreeMap::<_, i32>::new();
    for (version, replicas) in versions {
        let count = counts
            .entry((version.parse::<KubernetesVersion>().ok(), version))
            .or_default();
        *count = count.saturating_add(replicas);
    }
    counts
        .into_iter()
        .map(|((_, version), replicas)| VersionCount {
            version: version.clone(),
            replicas,
        })
        .collect()
}

/// Builds `ScalingDown` and `ScalingUp`, with `error` as the reason why scaling has not finished.
pub fn build_scaling_conditions(
    owner: &impl Resource,
    current: i32,
    desired: i32,
    error: Option<&ReconcileError>,
) -> [Condition; 2] {
    let desired = if owner.is_deleting() { 0 } else { desired };
    let build_condition = |name, is_true, reasons, direction| {
        let message = ListMessage {
            heading: format!("Scaling {direction} from {current} to {desired} replicas"),
            items: Vec::from_iter(error.map(ReconcileError::to_string)),
        };
        Condition::from_bool(name, is_true, reasons).with_message(if is_true {
            message.to_string()
        } else {
            String::new()
        })
    };
    [
        build_condition(
            names::SCALING_DOWN,
            current > desired,
            reason::SCALING_DOWN,
            "down",
        ),
        build_condition(
            names::SCALING_UP,
            current < desired,
            reason::SCALING_UP,
            "up",
        ),
    ]
}

/// Builds `Deleting`, whose reason and message come from the reconcile's `error`.
pub fn build_deleting_condition(
    object: &impl Resource,
    error: Option<&ReconcileError>,
) -> Condition {
    match (object.is_deleting(), error) {
        (false, _) => Condition::from_bool(names::DELETING, false, reason::DELETING),
        (true, Some(error)) => Condition::new(names::DELETING, true, error.reason_or("Deleting"))
            .with_message(error.to_string()),
        (true, None) => Condition::new(names::DELETING, true, reason::DELETION_COMPLETED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_machine(kubelet_version: Option<&str>) -> Arc<Machine> {
        let mut machine = Machine::default();
        machine.spec.version = Some("v1.34.3".into());
        machine.status.version = kubelet_version.map(Into::into);
        let condition =
            crate::outdated_fields::OutdatedFields::default().to_machine_condition(&machine);
        machine.status.conditions = [condition].into_iter().collect();
        Arc::new(machine)
    }

    #[test]
    fn counts_kubelet_version_instead_of_spec_version() {
        let machines = [None, Some("v1.34.1")].map(create_machine);
        let counts = Replicas {
            machines: &machines,
            desired: 2,
        }
        .count_versions();
        assert_eq!(
            Vec::from_iter(counts.iter().map(|count| count.version.as_str())),
            ["v1.34.1", "v1.34.3"]
        );
    }

    #[test]
    fn older_kubelet_is_not_a_rollout() {
        let machines = [create_machine(Some("v1.34.1"))];
        assert!(
            !Replicas {
                machines: &machines,
                desired: 1
            }
            .build_rolling_out_condition()
            .is_true()
        );
    }
}
