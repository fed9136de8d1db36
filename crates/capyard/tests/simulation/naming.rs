//! Machine name templates, which are rendered outside the manager's lock.

use capyard_simulation_harness::{Event, LocalFixture, WORKERS_KIND, patch_spec};
use serde_json::json;

#[test]
fn one_name_template_gives_each_machine_a_distinct_name() {
    let mut simulation = LocalFixture::create_converged(1, 1);
    let spec = json!({ "machineNaming": { "template": "{{ .cluster.name }}-node-{{ .random }}" } });
    patch_spec(&mut simulation.state, &WORKERS_KIND, spec);
    simulation.run_for(60, &[(5, Event::ScaleWorkers(4))]);
    let names = simulation.list_worker_names();
    let is_from_template =
        |name: &&String| name.starts_with("demo-node-") && !name.contains(char::is_uppercase);
    assert_eq!(
        names.iter().filter(is_from_template).count(),
        3,
        "{names:?}"
    );
}
