//! The etcd check of `capyard doctor`.

use std::sync::Arc;

use capyard_api::{Machine, Resource};
use capyard_findings::Blocker;
use capyard_runtime::CheckResult;

use crate::codes::ETCD_UNHEALTHY;
use crate::{EtcdClient, EtcdHealthQuery};

/// Checks that each control-plane Machine in `machines` has a healthy member, and that each member
/// has a Machine.
pub async fn check_etcd_health(machines: &[Arc<Machine>], client: impl EtcdClient) -> CheckResult {
    let machines: Vec<_> = machines
        .iter()
        .filter(|machine| machine.is_control_plane())
        .cloned()
        .collect();
    let members = match EtcdHealthQuery::new(&machines, 0, client)
        .query_members()
        .await
    {
        Ok(members) => members,
        Err(failure) => {
            return build_unhealthy_result(format!("etcd does not respond: {}", failure.cause()));
        }
    };

    let mut errors = Vec::new();
    for machine in machines
        .iter()
        .filter(|machine| machine.node_name().is_some() && !machine.is_deleting())
    {
        if let Some(error) = members.find_health_error(machine) {
            errors.push(format!("{}: {error}", machine.display_name()));
        }
    }
    for member in members.list_orphaned_members(&machines) {
        errors.push(format!(
            "member {:x} {} has no Machine",
            member.id, member.name
        ));
    }
    if !errors.is_empty() {
        return build_unhealthy_result(format!(
            "etcd has unhealthy or orphaned members:\n{}",
            errors.join("\n")
        ));
    }
    let summary = format!(
        "has one healthy member for each control-plane Machine ({})",
        members.list.len()
    );
    CheckResult::required("etcd", Ok(summary))
}

fn build_unhealthy_result(cause: String) -> CheckResult {
    let fix = "run `capyard replace` for a machine that does not recover, one at a time";
    CheckResult::required("etcd", Err(Blocker::new(ETCD_UNHEALTHY, cause, fix)))
}
