//! Compares a plan's Machine counts with the result of a run with fault injection.

use std::collections::BTreeSet;

use capyard_api::{Machine, Resource};
use capyard_simulation::dry_run::{ChangeAction, Planner};
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, ClusterSize, Event, LocalFixture, ProviderFixture, Script, WORKERS_KIND,
    list_machines, patch_spec,
};
use fastrand::Rng;
use serde_json::json;

mod long {
    use super::*;

    #[test]
    fn planned_counts_match_actual_changes() {
        let planner = Planner::new(
            LocalFixture.get_scheme(),
            capyard_core_controllers::register,
            Vec::from_iter(capyard_kubeadm::build_descriptor().simulator_adapter),
        );
        let mut covered_actions = BTreeSet::new();
        for seed in 0..60 {
            let rng = &mut Rng::with_seed(seed);
            let (control_plane_count, worker_count) = rng.choice([(1, 0), (1, 2), (3, 1)]).unwrap();
            let size = ClusterSize {
                control_plane_count,
                worker_count,
                is_etcd_external: rng.u8(..4) == 0,
            };
            let mut simulation = LocalFixture::create_converged_with_size(size);
            let state = &mut simulation.state;
            let events = [
                Event::ScaleControlPlane(rng.choice([1, 3, 5]).unwrap()),
                Event::ScaleWorkers(rng.u8(..5)),
                Event::Upgrade,
                Event::RollControlPlane { surge: rng.u8(..2) },
                Event::RollWorkers {
                    surge: rng.u8(..3),
                    unavailable: rng.u8(..2),
                },
            ];
            let events: Vec<_> = events.into_iter().filter(|_| rng.u8(..3) == 0).collect();
            for event in &events {
                event.apply(state);
            }
            let label_patch = json!({ "metadata": { "labels": { "team": "a" } } });
            match rng.u8(..4) {
                0 => patch_spec(state, &WORKERS_KIND, json!({ "template": label_patch })),
                1 => patch_spec(
                    state,
                    &CONTROL_PLANE_KIND,
                    json!({ "machineTemplate": label_patch }),
                ),
                _ => {}
            }

            let plan = planner
                .compute_plan(
                    state.management.list_all().cloned().collect(),
                    &[],
                    state.now(),
                )
                .unwrap();
            let before = list_machines(state);
            let script = Script {
                fault_probability: 0.01,
                kill_count: 2,
                ..Script::without_faults(&[])
            };
            let run = simulation.run_script(&script, seed);
            assert_eq!(run.list_violations(), [""; 0], "seed {seed}");
            let after = list_machines(&run.state);

            for name_prefix in ["demo-control-plane", "demo-workers"] {
                let count_planned = |action| {
                    plan.machine_changes
                        .iter()
                        .filter(|change| {
                            change.action == action && change.name.starts_with(name_prefix)
                        })
                        .count()
                };
                let filter_by_prefix = |machines: &[Machine]| {
                    Vec::from_iter(
                        machines
                            .iter()
                            .filter(|machine| machine.name().starts_with(name_prefix))
                            .cloned(),
                    )
                };
                let (before, after) = (filter_by_prefix(&before), filter_by_prefix(&after));
                let kept: Vec<_> = before
                    .iter()
                    .filter_map(|old| {
                        Some((
                            old,
                            after.iter().find(|machine| machine.name() == old.name())?,
                        ))
                    })
                    .collect();
                let updated_count = kept
                    .iter()
                    .filter(|(old, new)| old.metadata.labels != new.metadata.labels)
                    .count();
                let (deleted_count, created_count) =
                    (before.len() - kept.len(), after.len() - kept.len());
                let actual_counts = [
                    created_count.saturating_sub(deleted_count),
                    updated_count,
                    deleted_count.min(created_count),
                    deleted_count.saturating_sub(created_count),
                ];
                let actions = [
                    ChangeAction::Create,
                    ChangeAction::Update,
                    ChangeAction::Replace,
                    ChangeAction::Delete,
                ];
                assert_eq!(
                    actions.map(count_planned),
                    actual_counts,
                    "seed {seed}, {name_prefix}: {events:?}\n{plan:#?}"
                );
            }
            assert!(
                !plan.is_partial
                    && plan.blockers.is_empty()
                    && plan
                        .machine_changes
                        .iter()
                        .all(|change| !change.changed_fields.is_empty()),
                "seed {seed}: {plan:#?}"
            );
            covered_actions.extend(plan.machine_changes.iter().map(|change| change.action));
        }
        assert_eq!(covered_actions.len(), 4, "the seeds must cover each action");
    }
}
