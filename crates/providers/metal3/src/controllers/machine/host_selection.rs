//! Selects a BareMetalHost for a Metal3Machine, or explains why none is eligible.

use std::collections::BTreeMap;
use std::sync::Arc;

use capyard_api::conditions::format_name_list;
use capyard_api::names::{fnv32, label, to_label_value};
use capyard_api::{Cluster, Resource};
use capyard_findings::Blocker;
use capyard_provider_sdk::MachineScope;
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::host_blocker::{add_host_name, get_host_blocker};
use crate::api::{BareMetalHost, HostState, Metal3Machine, annotation};
use crate::codes::NO_FREE_HOST;
use crate::controllers::host::root_device;
use crate::controllers::host_claim::NODE_REUSE_LABEL;
use crate::field_index;

/// On a host: the name of its failure domain.
pub(super) const FAILURE_DOMAIN_LABEL: &str = "infrastructure.cluster.x-k8s.io/failure-domain";

/// Returns `spec.failureDomain` of `metal3_machine`, or else that of its Machine.
pub(super) fn get_failure_domain<'a>(
    metal3_machine: &'a Metal3Machine,
    scope: &'a MachineScope,
) -> Option<&'a str> {
    match metal3_machine.spec.failure_domain.as_str() {
        "" => scope.machine.spec.failure_domain.as_deref(),
        name => Some(name),
    }
}

/// Returns the value of [`NODE_REUSE_LABEL`] for the machine's control plane or MachineDeployment.
pub(super) fn get_reuse_group(metal3_machine: &Metal3Machine) -> Option<String> {
    [
        ("cp", label::CONTROL_PLANE_NAME),
        ("md", label::DEPLOYMENT_NAME),
    ]
    .into_iter()
    .find_map(|(prefix, key)| {
        let owner_name = metal3_machine.metadata.label(key)?;
        Some(to_label_value(&format!("{prefix}-{owner_name}")))
    })
}

/// Why a host is not eligible for a machine. Only the first reason that applies is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SkipReason {
    SelectorMismatch,
    OtherFailureDomain,
    Deleting,
    InUse,
    Reserved,
    Paused,
    Unhealthy,
    Failing,
    Unmanaged,
    /// The host will become available without user intervention.
    NotYetAvailable,
    NoRootDevice,
}

impl SkipReason {
    fn as_str(self) -> &'static str {
        match self {
            Self::SelectorMismatch => "not matched by hostSelector",
            Self::OtherFailureDomain => "outside the failure domain of the machine's data template",
            Self::Deleting => "being deleted",
            Self::InUse => "in use",
            Self::Reserved => "reserved for other machines by nodeReuse",
            Self::Paused => "paused or detached",
            Self::Unhealthy => "marked unhealthy",
            Self::Failing => "failing",
            Self::Unmanaged => "without a BMC",
            Self::NotYetAvailable => "not available yet",
            Self::NoRootDevice => "without a disk that matches rootDeviceHints",
        }
    }
}

/// Returns `None` if `metal3_machine` can claim `host` now.
fn find_skip_reason(
    host: &BareMetalHost,
    metal3_machine: &Metal3Machine,
    reuse_group: Option<&str>,
    required_domain: Option<&str>,
) -> Option<SkipReason> {
    let BareMetalHost {
        metadata,
        spec,
        status,
    } = host;
    let has_any_annotation =
        |keys: [&str; 2]| keys.iter().any(|key| metadata.annotation(key).is_some());
    let is_unclaimed =
        spec.consumer_ref.name.is_empty() || spec.consumer_ref.kind == Cluster::KIND.name;
    let is_releasing = metadata.annotation(annotation::RELEASING).is_some();
    let is_reserved_for_other = |reserved_group| {
        Some(reserved_group) != reuse_group
            || metadata
                .cluster_name()
                .is_some_and(|name| Some(name) != metal3_machine.metadata.cluster_name())
    };
    Some(match host.state() {
        _ if !metal3_machine.spec.host_selector.matches(&metadata.labels) => {
            SkipReason::SelectorMismatch
        }
        _ if required_domain.is_some()
            && metadata.label(FAILURE_DOMAIN_LABEL) != required_domain =>
        {
            SkipReason::OtherFailureDomain
        }
        _ if host.is_deleting() => SkipReason::Deleting,
        _ if spec.specifies_os() || spec.externally_provisioned => SkipReason::InUse,
        _ if !is_unclaimed && !is_releasing => SkipReason::InUse,
        _ if metadata
            .label(NODE_REUSE_LABEL)
            .is_some_and(is_reserved_for_other) =>
        {
            SkipReason::Reserved
        }
        _ if has_any_annotation([annotation::PAUSED, annotation::DETACHED]) => SkipReason::Paused,
        _ if has_any_annotation(annotation::UNHEALTHY) => SkipReason::Unhealthy,
        // An error without a blocker means that the failed step is being retried.
        _ if !status.error_message.is_empty() => {
            get_host_blocker(host).map_or(SkipReason::NotYetAvailable, |_| SkipReason::Failing)
        }
        HostState::Unmanaged => SkipReason::Unmanaged,
        HostState::Available if is_unclaimed && root_device::check_hints(host).is_ok() => {
            return None;
        }
        HostState::Available if is_unclaimed => SkipReason::NoRootDevice,
        _ if get_host_blocker(host).is_some() => SkipReason::Failing,
        _ => SkipReason::NotYetAvailable,
    })
}

/// Returns the host for `metal3_machine` to claim. If `nodeReuse` has reserved hosts for its group,
/// it takes or waits for one of those. Hosts in its failure domain are preferred, and
/// `required_domain` excludes the hosts of any other.
pub(super) fn select_host(
    metal3_machine: &Metal3Machine,
    required_domain: Option<&str>,
    scope: &MachineScope,
    cx: &mut ReconcileContext,
) -> Result<Arc<BareMetalHost>, ReconcileError> {
    let namespace = metal3_machine.namespace();
    let reuse_group = get_reuse_group(metal3_machine);
    let get_skip_reason = |host: &BareMetalHost| {
        find_skip_reason(
            host,
            metal3_machine,
            reuse_group.as_deref(),
            required_domain,
        )
    };
    let mut hosts = cx.list_by_cluster::<BareMetalHost>(scope.cluster)?;
    // Upstream removes the cluster-name label from a host that it reserves.
    let reserved_hosts =
        cx.list_by_index::<BareMetalHost>(namespace, field_index::CONSUMER, scope.cluster.name())?;
    hosts.extend(
        reserved_hosts
            .into_iter()
            .filter(|host| host.metadata.cluster_name().is_none()),
    );
    hosts.retain(|host| {
        host.metadata.label(NODE_REUSE_LABEL).is_some()
            && matches!(
                get_skip_reason(host),
                None | Some(SkipReason::NotYetAvailable)
            )
    });
    let is_reusing = !hosts.is_empty();
    if !is_reusing {
        hosts = cx.list_by_index(namespace, field_index::CONSUMER, "")?;
    }

    let failure_domain = get_failure_domain(metal3_machine, scope);
    // The hash gives each machine its own order of hosts, so concurrent claims rarely conflict.
    let rank_host = |host: &&Arc<BareMetalHost>| {
        (
            failure_domain.is_some() && host.metadata.label(FAILURE_DOMAIN_LABEL) == failure_domain,
            fnv32(format!("{}/{}", host.name(), metal3_machine.name()).as_bytes()),
        )
    };
    match hosts
        .iter()
        .filter(|host| get_skip_reason(host).is_none())
        .max_by_key(rank_host)
    {
        Some(host) => Ok(host.clone()),
        None if is_reusing => Err(build_no_host_error(&hosts, get_skip_reason)),
        None => Err(build_no_host_error(
            &cx.list_in_namespace(namespace)?,
            get_skip_reason,
        )),
    }
}

/// Returns `Waiting` if one of `hosts` will become available, and otherwise a blocker.
fn build_no_host_error(
    hosts: &[Arc<BareMetalHost>],
    get_skip_reason: impl Fn(&BareMetalHost) -> Option<SkipReason>,
) -> ReconcileError {
    let mut hosts_by_reason = BTreeMap::<_, Vec<&BareMetalHost>>::new();
    for host in hosts {
        hosts_by_reason
            .entry(get_skip_reason(host).unwrap_or(SkipReason::NotYetAvailable))
            .or_default()
            .push(host);
    }
    if let Some(pending_hosts) = hosts_by_reason.get(&SkipReason::NotYetAvailable) {
        let names = format_name_list(
            pending_hosts
                .iter()
                .map(|host| format!("{} ({})", host.name(), host.state())),
        );
        return ReconcileError::waiting(format_args!("a host to be available: {names}"));
    }

    // Fixing a host that is otherwise eligible is the most likely solution, so report its blocker.
    let get_first_host = |reason| hosts_by_reason.get(&reason).and_then(|hosts| hosts.first());
    let root_device_blocker = get_first_host(SkipReason::NoRootDevice)
        .and_then(|host| Some(add_host_name(host, root_device::check_hints(host).err()?)));
    if let Some(blocker) =
        root_device_blocker.or_else(|| get_host_blocker(get_first_host(SkipReason::Failing)?))
    {
        let cause = format!(
            "{}. No other host is free",
            blocker.cause.trim_end_matches('.')
        );
        return ReconcileError::Blocked(Blocker { cause, ..blocker });
    }

    let summaries = hosts_by_reason.iter().map(|(reason, hosts)| {
        format!(
            "{} {} ({})",
            hosts.len(),
            reason.as_str(),
            format_name_list(hosts.iter().map(|host| host.name()))
        )
    });
    let cause = match hosts.len() {
        0 => "no host is free: this namespace has no BareMetalHost".into(),
        host_count => format!(
            "no host is free; {host_count} skipped: {}",
            Vec::from_iter(summaries).join(", ")
        ),
    };
    ReconcileError::blocked(
        NO_FREE_HOST,
        cause,
        "add a BareMetalHost, release one, or relax the template's hostSelector",
    )
}
