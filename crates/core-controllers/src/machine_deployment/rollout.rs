//! Computes the replica count of each MachineSet for the next step of a rollout.

use capyard_api::{DeploymentStrategyKind, IntOrString, MachineDeployment};
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::ReconcileError;

/// The replica counts of one MachineSet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ReplicaCounts {
    /// The MachineSet's `spec.replicas`.
    pub desired: i32,
    /// All of its Machines, including those being deleted.
    pub existing: i32,
    /// The Machines that are not being deleted.
    pub active: i32,
    /// The active Machines that are available.
    pub available: i32,
}

impl ReplicaCounts {
    /// Counts the Machines that exist or are about to be created.
    fn count_reserved_machines(self) -> i32 {
        self.desired.max(self.existing)
    }

    /// Counts the available Machines that are not about to be deleted.
    fn count_retained_available_machines(self) -> i32 {
        self.available.min(self.desired)
    }
}

/// The desired replica count of a MachineDeployment, and its resolved rollout strategy.
#[derive(Clone, Copy, Debug)]
pub(super) struct RolloutLimits {
    pub replicas: i32,
    max_surge: i32,
    max_unavailable: i32,
    pub is_on_delete: bool,
}

impl RolloutLimits {
    pub(super) fn from_deployment(deployment: &MachineDeployment) -> Result<Self, ReconcileError> {
        let (replicas, strategy) = (
            deployment.replicas(),
            deployment.spec.rollout.strategy.clone().unwrap_or_default(),
        );
        if strategy.kind == Some(DeploymentStrategyKind::OnDelete) {
            return Ok(Self {
                replicas,
                max_surge: 0,
                max_unavailable: 0,
                is_on_delete: true,
            });
        }
        let resolve_limit =
            |name,
             value: Option<IntOrString>,
             default,
             scale: fn(&IntOrString, i32) -> Option<i32>| {
                let limit = value.map_or(Some(default), |value| scale(&value, replicas));
                limit.filter(|limit| *limit >= 0).ok_or_else(|| {
                let cause = format!("spec.rollout.strategy.rollingUpdate.{name} is neither a count nor a percentage");
                ReconcileError::blocked(INVALID_VALUE, cause, "set a count such as 1 or a percentage such as 25%")
            })
            };
        let max_surge = resolve_limit(
            "maxSurge",
            strategy.rolling_update.max_surge,
            1,
            IntOrString::scale_rounding_up,
        )?;
        let max_unavailable = resolve_limit(
            "maxUnavailable",
            strategy.rolling_update.max_unavailable,
            0,
            IntOrString::scale_rounding_down,
        )?;
        // If both limits round to 0, no Machine could ever be replaced.
        let max_unavailable = if max_surge == 0 && max_unavailable == 0 {
            1
        } else {
            max_unavailable
        };
        Ok(Self {
            replicas,
            max_surge,
            max_unavailable,
            is_on_delete: false,
        })
    }

    /// Returns the maximum number of Machines that may exist.
    pub(super) fn max_replicas(self) -> i32 {
        self.replicas.saturating_add(self.max_surge)
    }

    /// Returns the minimum number of Machines that must be available.
    pub(super) fn min_available(self) -> i32 {
        (self.replicas - self.max_unavailable).max(0)
    }

    /// Sets the desired counts for the next rollout step. `old` is sorted from oldest to newest.
    pub(super) fn plan_rollout_step(self, new: &mut ReplicaCounts, old: &mut [ReplicaCounts]) {
        let surge_capacity = self
            .max_replicas()
            .saturating_sub(sum_counts(old, ReplicaCounts::count_reserved_machines));
        new.desired = new.desired.max(surge_capacity).min(self.replicas);
        if self.is_on_delete {
            for counts in old.iter_mut() {
                counts.desired = counts.desired.min(counts.active);
            }
            return self.remove_surplus_replicas(new, old);
        }
        // Remove unavailable old Machines first, but only as many as the available new Machines
        // allow, because the new template may be broken.
        let removable_count = sum_counts(old, |counts| counts.desired)
            .saturating_add(new.count_retained_available_machines())
            - self.min_available();
        scale_down(old, removable_count, |counts| {
            counts.desired - counts.count_retained_available_machines()
        });
        let removable_count = sum_counts(old, ReplicaCounts::count_retained_available_machines)
            .saturating_add(new.count_retained_available_machines())
            - self.min_available();
        if old
            .iter()
            .all(|counts| counts.desired == counts.count_retained_available_machines())
        {
            scale_down(old, removable_count, |counts| counts.desired);
        }
    }

    /// Scales a paused deployment to its replica count without replacing any Machine.
    pub(super) fn plan_paused_scaling(
        self,
        newest_set: &mut ReplicaCounts,
        old: &mut [ReplicaCounts],
    ) {
        let old_total = sum_counts(old, |counts| counts.desired);
        newest_set.desired = newest_set
            .desired
            .max(self.replicas - old_total)
            .min(self.replicas);
        if old_total.saturating_add(newest_set.desired) > self.max_replicas() {
            self.remove_surplus_replicas(newest_set, old);
        }
    }

    fn remove_surplus_replicas(self, new: &ReplicaCounts, old: &mut [ReplicaCounts]) {
        scale_down(
            old,
            sum_counts(old, |counts| counts.desired).saturating_add(new.desired) - self.replicas,
            |counts| counts.desired,
        );
    }
}

fn sum_counts(sets: &[ReplicaCounts], measure: impl Fn(ReplicaCounts) -> i32) -> i32 {
    sets.iter()
        .copied()
        .map(measure)
        .fold(0, i32::saturating_add)
}

/// Removes up to `amount` replicas from `sets` in order, and at most `limit` from each.
fn scale_down(sets: &mut [ReplicaCounts], mut amount: i32, limit: impl Fn(ReplicaCounts) -> i32) {
    for counts in sets {
        let removed_count = amount.min(limit(*counts)).max(0);
        counts.desired -= removed_count;
        amount -= removed_count;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn create_available_set(replicas: i32) -> ReplicaCounts {
        ReplicaCounts {
            desired: replicas,
            existing: replicas,
            active: replicas,
            available: replicas,
        }
    }

    /// Simulates one asynchronous step: a Machine is created, becomes available, starts deleting or
    /// is removed.
    fn apply_event(counts: &mut ReplicaCounts, event: u8) {
        match event % 4 {
            0 if counts.existing < counts.desired => {
                counts.existing += 1;
                counts.active += 1;
            }
            1 if counts.available < counts.active => counts.available += 1,
            2 if counts.active > counts.desired => {
                counts.active -= 1;
                counts.available = counts.available.min(counts.active);
            }
            3 if counts.existing > counts.active => counts.existing -= 1,
            _ => {}
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn rolling_update_terminates_within_limits(
            sizes in [0..5, 0..5], max_surge in 0..3, max_unavailable in 0..3, events in prop::collection::vec(any::<u8>(), 200),
        ) {
            prop_assume!(max_surge + max_unavailable > 0);
            let limits = RolloutLimits { replicas: sizes[0] + sizes[1], max_surge, max_unavailable, is_on_delete: false };
            let mut sets = [ReplicaCounts::default(), create_available_set(sizes[0]), create_available_set(sizes[1])];
            for event in events.into_iter().chain((0..12).cycle().take(600)) {
                let [new, old @ ..] = &mut sets;
                limits.plan_rollout_step(new, old);
                apply_event(&mut sets[usize::from(event / 4 % 3)], event);
                prop_assert!(sum_counts(&sets, |counts| counts.existing) <= limits.max_replicas(), "{sets:?}");
                prop_assert!(sum_counts(&sets, |counts| counts.available) >= limits.min_available(), "{sets:?}");
            }
            prop_assert_eq!(sets, [create_available_set(limits.replicas), ReplicaCounts::default(), ReplicaCounts::default()]);
        }
    }

    #[test]
    fn broken_template_keeps_available_machines() {
        let limits = RolloutLimits {
            replicas: 3,
            max_surge: 1,
            max_unavailable: 0,
            is_on_delete: false,
        };
        let broken_set = ReplicaCounts {
            available: 0,
            ..create_available_set(1)
        };
        let (mut new, mut old) = (broken_set, [create_available_set(3)]);
        limits.plan_rollout_step(&mut new, &mut old);
        assert_eq!((new.desired, old[0].desired), (1, 3));
    }

    #[test]
    fn scales_down_broken_set_first() {
        let limits = RolloutLimits {
            replicas: 3,
            max_surge: 1,
            max_unavailable: 0,
            is_on_delete: false,
        };
        let broken_set = ReplicaCounts {
            available: 0,
            ..create_available_set(1)
        };
        let (mut new, mut old) = (
            ReplicaCounts::default(),
            [create_available_set(3), broken_set],
        );
        limits.plan_rollout_step(&mut new, &mut old);
        assert_eq!((old[0].desired, old[1].desired), (3, 0));
    }

    #[test]
    fn on_delete_replaces_only_deleted_machines() {
        let limits = RolloutLimits {
            replicas: 3,
            max_surge: 0,
            max_unavailable: 0,
            is_on_delete: true,
        };
        let (mut new, mut old) = (
            ReplicaCounts::default(),
            [ReplicaCounts {
                desired: 3,
                ..create_available_set(2)
            }],
        );
        limits.plan_rollout_step(&mut new, &mut old);
        limits.plan_rollout_step(&mut new, &mut old);
        assert_eq!((new.desired, old[0].desired), (1, 2));
    }
}
