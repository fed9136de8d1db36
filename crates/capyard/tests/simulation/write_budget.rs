//! Limits the number of writes to the management cluster over one cluster's lifecycle.

use capyard_api::{Cluster, Resource};
use capyard_hetzner_simulation::HetznerFixture;
use capyard_maas_simulation::MaasFixture;
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{Event, LocalFixture, Script, list_machines};

/// Uses three control-plane machines and three workers, as the fleet benchmark does. The counts
/// include the simulated provider's writes.
#[test]
fn cluster_lifecycle_stays_within_write_budget() {
    let object = ObjectKey::new(&Cluster::KIND, "default", "demo");
    let phases = [
        ("create", None, 6, 240),
        ("upgrade", Some(Event::Upgrade), 6, 320),
        // The provider verifies its network again, and reports that in the status.
        ("restart", None, 6, 2),
        (
            "delete",
            Some(Event::DeleteObject {
                object,
                is_foreground: false,
            }),
            0,
            70,
        ),
    ];
    let mut simulation = LocalFixture::create_applied(3, 3);
    for (phase, event, expected_machine_count, max_write_count) in phases {
        let events = Vec::from_iter(event.map(|event| (0, event)));
        let run = simulation.run_script(&Script::without_faults(&events), 0);
        let mut writes = run.get_event_log();
        writes.retain(|line| {
            matches!(
                line.split(' ').nth(1),
                Some("create" | "write" | "delete" | "finish")
            )
        });
        assert_eq!(
            list_machines(&run.state).len(),
            expected_machine_count,
            "{phase}"
        );
        assert_eq!(run.list_violations(), [""; 0], "{phase}");
        println!("{phase}: {} of {max_write_count} writes", writes.len());
        assert!(
            writes.len() <= max_write_count,
            "{phase} made {} writes:\n{}",
            writes.len(),
            writes.join("\n")
        );
        simulation.state = run.state;
    }
}

#[test]
fn converged_control_plane_does_not_write_to_machines() {
    for mut simulation in [
        LocalFixture::create_converged(1, 1),
        HetznerFixture::create_converged(1, 1),
        MaasFixture::create_converged(1, 1),
    ] {
        simulation.run_for(60, &[]);
        assert_eq!(
            simulation
                .event_log
                .iter()
                .find(|line| line.contains(" write machines ")),
            None
        );
    }
}
