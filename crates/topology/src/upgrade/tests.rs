//! Tests of the upgrade planner.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Copy, Debug)]
struct TestGroup {
    is_pool: bool,
    is_deferred: bool,
}

const DEPLOYMENT: TestGroup = TestGroup {
    is_pool: false,
    is_deferred: false,
};
const DEFERRED_DEPLOYMENT: TestGroup = TestGroup {
    is_pool: false,
    is_deferred: true,
};

fn create_version(minor: u64) -> Version {
    Version::new(1, minor, 5)
}

/// Creates a planner for a cluster that runs minor version `from` and targets `to`.
fn create_planner(from: u64, to: u64, workers: &[TestGroup]) -> UpgradePlanner {
    let create_group = |(
        index,
        &TestGroup {
            is_pool,
            is_deferred,
        },
    )| WorkerGroupState {
        name: format!("workers-{index}"),
        is_pool,
        version: Some(create_version(from)),
        is_upgrading: false,
        is_on_delete: false,
        is_deferred,
        pinned_version: None,
    };
    UpgradePlanner {
        target_version: create_version(to),
        class_versions: (20..40)
            .flat_map(|number| [Version::new(1, number, 0), create_version(number)])
            .collect(),
        control_plane: Some(ControlPlaneState {
            version: create_version(from),
            running_version: Some(create_version(from)),
        }),
        workers: workers.iter().enumerate().map(create_group).collect(),
        concurrency: 1,
        hooks: Vec::new(),
        is_forced: false,
    }
}

/// Applies plans until nothing changes, and returns each version change. `choose_index` selects the
/// upgrading worker group that finishes next.
fn simulate_upgrade(
    planner: &mut UpgradePlanner,
    mut choose_index: impl FnMut(usize) -> usize,
) -> Vec<String> {
    let mut events = Vec::new();
    loop {
        let plan = planner.compute_plan().unwrap();
        let control_plane = planner.control_plane.as_mut().unwrap();
        if let Some(next) = plan
            .control_plane
            .filter(|next| *next != control_plane.version)
        {
            assert_eq!(
                next.major_minor().1,
                control_plane
                    .running_version
                    .as_ref()
                    .unwrap()
                    .major_minor()
                    .1
                    + 1
            );
            assert!(planner.workers.iter().all(|group| !group.is_upgrading
                && group.version.as_ref().unwrap().major_minor().1 + 3 >= next.major_minor().1));
            events.push(format!("control-plane {}", next.major_minor().1));
            control_plane.version = next;
        }
        for (workers, next) in planner.workers.iter_mut().zip(plan.workers) {
            if next.is_some() && next != workers.version {
                assert!(
                    next == control_plane.running_version
                        && next.as_ref() == Some(&control_plane.version)
                        && !workers.is_deferred
                );
                events.push(format!(
                    "{} {}",
                    workers.name,
                    control_plane.version.major_minor().1
                ));
                workers.version = next;
                workers.is_upgrading = true;
            }
        }
        for are_pools in [false, true] {
            assert!(
                planner
                    .workers
                    .iter()
                    .filter(|group| group.is_pool == are_pools && group.is_upgrading)
                    .count()
                    <= planner.concurrency
            );
        }
        let mut upgrading_groups = Vec::from_iter(
            planner
                .workers
                .iter_mut()
                .filter(|group| group.is_upgrading),
        );
        if control_plane.running_version.as_ref() != Some(&control_plane.version) {
            control_plane.running_version = Some(control_plane.version.clone());
        } else if upgrading_groups.is_empty() {
            return events;
        } else {
            let index = choose_index(upgrading_groups.len());
            upgrading_groups[index].is_upgrading = false;
        }
        assert!(plan.wait.is_some());
    }
}

#[test]
fn upgrades_workers_only_when_skew_requires() {
    let mut planner = create_planner(29, 34, &[DEPLOYMENT; 2]);
    let plan = planner.compute_plan().unwrap();
    assert_eq!(
        (plan.control_plane_plan, plan.workers_plan),
        (
            (31..=34).map(create_version).collect(),
            vec![create_version(32), create_version(34)]
        )
    );
    let expected = [
        "control-plane 30",
        "control-plane 31",
        "control-plane 32",
        "workers-0 32",
        "workers-1 32",
        "control-plane 33",
        "control-plane 34",
        "workers-0 34",
        "workers-1 34",
    ];
    assert_eq!(simulate_upgrade(&mut planner, |_| 0), expected);
    assert_eq!(planner.compute_plan().unwrap().wait, None);
}

#[test]
fn skips_and_reports_deferred_workers() {
    let mut planner = create_planner(33, 34, &[DEFERRED_DEPLOYMENT, DEPLOYMENT]);
    assert_eq!(
        simulate_upgrade(&mut planner, |_| 0).join(", "),
        "control-plane 34, workers-1 34"
    );
    let plan = planner.compute_plan().unwrap();
    assert_eq!(plan.workers, [None, Some(create_version(34))]);
    assert_eq!(
        plan.wait.unwrap(),
        (
            DEFERRED_UPGRADE_REASONS[0],
            "An annotation defers the upgrade of the workers workers-0 to v1.34.5".into()
        )
    );
}

#[test]
fn hook_blocks_control_plane_and_new_workers() {
    let mut planner = UpgradePlanner {
        hooks: vec!["example-hook".into()],
        ..create_planner(33, 34, &[DEPLOYMENT])
    };
    planner.workers[0].version = None;
    let plan = planner.compute_plan().unwrap();
    assert_eq!((plan.control_plane, plan.workers), (None, vec![None]));
    assert!(plan.wait.unwrap().1.contains("example-hook"));
}

#[test]
fn rejects_skipping_minor_version() {
    let planner = UpgradePlanner {
        class_versions: Vec::new(),
        ..create_planner(32, 34, &[])
    };
    assert_eq!(
        planner.compute_plan().unwrap_err().finding.message,
        "the upgrade from v1.32.5 to v1.34.5 would skip v1.33"
    );
}

#[test]
fn downgrades_only_to_revert_or_when_forced() {
    let mut planner = create_planner(33, 33, &[DEPLOYMENT]);
    planner.control_plane = Some(ControlPlaneState {
        version: Version::new(1, 34, 99),
        running_version: Some(create_version(33)),
    });
    assert_eq!(
        planner.compute_plan().unwrap().control_plane,
        Some(create_version(33))
    );
    planner.control_plane = Some(ControlPlaneState {
        version: Version::new(1, 34, 99),
        running_version: None,
    });
    assert!(planner.compute_plan().is_err());
    assert_eq!(
        UpgradePlanner {
            is_forced: true,
            ..planner
        }
        .compute_plan()
        .unwrap()
        .control_plane,
        Some(create_version(33))
    );
}

/// Creates a planner with two deployments, of which the first is pinned to minor version `pinned`.
fn create_pinned_planner(from: u64, to: u64, pinned: u64) -> UpgradePlanner {
    let mut planner = create_planner(from, to, &[DEPLOYMENT; 2]);
    planner.workers[0].pinned_version = Some(create_version(pinned));
    planner
}

#[test]
fn chained_upgrade_skips_pinned_workers() {
    let mut planner = create_pinned_planner(32, 34, 32);
    assert_eq!(
        simulate_upgrade(&mut planner, |_| 0).join(", "),
        "control-plane 33, control-plane 34, workers-1 34"
    );
    assert_eq!(planner.compute_plan().unwrap().wait, None);
}

#[test]
fn applies_pinned_workers_during_control_plane_upgrade() {
    let plan = create_pinned_planner(33, 34, 33).compute_plan().unwrap();
    assert_eq!(plan.workers, [Some(create_version(33)), None]);
}

#[test]
fn creates_workers_at_pinned_version() {
    let mut planner = create_pinned_planner(34, 34, 32);
    planner.workers[0].version = None;
    assert_eq!(
        planner.compute_plan().unwrap().workers[0],
        Some(create_version(32))
    );
}

#[test]
fn pinned_workers_do_not_overtake_control_plane() {
    let plan = create_pinned_planner(33, 34, 34).compute_plan().unwrap();
    assert_eq!(plan.workers[0], Some(create_version(33)));
}

#[test]
fn reports_upgrade_to_pinned_version() {
    let mut planner = create_pinned_planner(34, 34, 33);
    planner.workers[0].version = Some(create_version(32));
    assert_eq!(
        planner.compute_plan().unwrap().wait.unwrap().1,
        "Upgrading the workers workers-0 to v1.33.5"
    );
}

#[test]
fn pinned_workers_do_not_count_towards_concurrency() {
    let mut planner = create_pinned_planner(34, 34, 34);
    planner.workers[0].is_upgrading = true;
    planner.workers[1].version = Some(create_version(33));
    assert_eq!(
        planner.compute_plan().unwrap().workers[1],
        Some(create_version(34))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn upgrade_terminates_within_skew_and_concurrency(
        minor_count in 0..9_u64,
        concurrency in 1..4_usize,
        workers in prop::collection::vec((any::<bool>(), prop::bool::weighted(0.1)).prop_map(|(is_pool, is_deferred)| TestGroup { is_pool, is_deferred }), 0..6),
        choices in prop::collection::vec(0..60_usize, 1..9),
    ) {
        let (mut planner, mut choices) = (UpgradePlanner { concurrency, ..create_planner(25, 25 + minor_count, &workers) }, choices.iter().cycle());
        simulate_upgrade(&mut planner, |count| choices.next().unwrap() % count);
        let is_deferred = minor_count > 0 && workers.iter().any(|group| group.is_deferred);
        let wait = planner.compute_plan().unwrap().wait;
        prop_assert_eq!(wait.map(|(reason, _)| DEFERRED_UPGRADE_REASONS.contains(&reason)), is_deferred.then_some(minor_count <= 3));
        prop_assert!(is_deferred || planner.workers.iter().all(|group| group.version == Some(create_version(25 + minor_count))));
    }
}
