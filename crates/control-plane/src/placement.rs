//! Spreads control-plane Machines across failure domains.

use capyard_api::FailureDomain;

use crate::machine_state::ControlPlaneMachine;

pub(crate) fn count_machines_in_domain(
    machines: &[&ControlPlaneMachine],
    domain: Option<&str>,
) -> usize {
    machines
        .iter()
        .filter(|machine| machine.spec.failure_domain.as_deref() == domain)
        .count()
}

/// Selects the control-plane failure domain with the fewest `machines` that need no replacement.
/// Ties go to the domain with the fewest `machines` in total.
pub(crate) fn select_failure_domain(
    domains: &[FailureDomain],
    machines: &[&ControlPlaneMachine],
) -> Option<String> {
    let retained_machines: Vec<_> = machines
        .iter()
        .copied()
        .filter(|machine| !machine.needs_replacement())
        .collect();
    let eligible_domains = domains
        .iter()
        .filter(|domain| domain.control_plane == Some(true));
    let selected_domain = eligible_domains.min_by_key(|domain| {
        let name = Some(domain.name.as_str());
        (
            count_machines_in_domain(&retained_machines, name),
            count_machines_in_domain(machines, name),
        )
    });
    selected_domain.map(|domain| domain.name.clone())
}
