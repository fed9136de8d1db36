//! The checks of one workload cluster: its objects, credentials, connectivity, Nodes and
//! certificates.

use std::sync::Arc;

use capyard_api::builtin::{Node, Secret};
use capyard_api::conditions::format_name_list;
use capyard_api::contract::ContractObject;
use capyard_api::names::secret;
use capyard_api::{Cluster, Machine, MachinePool, Resource};
use capyard_core_controllers::diagnosis::find_node_blocker;
use capyard_findings::Blocker;
use capyard_kube_client::codes::{ENDPOINT_CLOSED, NAME_UNRESOLVED, PERMISSION_DENIED};
use capyard_kube_client::{
    KubeClient, KubeconfigSource, ListParams, is_in_cluster, run_connectivity_checks,
};
use capyard_pki::{Certificate, override_server_address};
use capyard_runtime::codes::{NOT_READY, REFERENCE_MISSING};
use capyard_runtime::{CheckResult, DiagnosticContext, Registry, list_api_server_addresses};
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};

use crate::builtins::Builtins;
use crate::codes::{EXPIRY_NEAR, NODE_NOT_READY, NODE_UNKNOWN};
use crate::fleet::{Fleet, has_kind, to_typed};
use crate::status::ClusterTree;

/// A certificate that expires within this period causes a warning.
const EXPIRY_WARNING_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);

pub(super) async fn check_cluster(
    api: &KubeClient,
    builtins: &Builtins,
    registry: &Registry,
    fleet: &Fleet,
    members: &[&ContractObject],
    tree: &ClusterTree,
) -> Vec<CheckResult> {
    let cluster_object = fleet.get_cluster(&tree.id);
    let control_plane = cluster_object.and_then(|cluster| fleet.get_control_plane(cluster));
    let cluster: Cluster = cluster_object.and_then(to_typed).unwrap_or_default();
    let machines: Vec<Arc<Machine>> = members
        .iter()
        .filter_map(|member| to_typed(member))
        .map(Arc::new)
        .collect();
    let is_derived = builtins.cluster_source.find_owner(&cluster).is_some();

    let mut results = Vec::new();
    if let Some(infrastructure) =
        cluster_object.and_then(|cluster| fleet.get_infrastructure(cluster))
    {
        for diagnostics in &registry.diagnostics {
            results.extend(diagnostics.check_credentials(api, infrastructure).await);
        }
    }
    if let Some(workload) =
        check_connectivity(api, &cluster, is_derived, &machines, &mut results).await
    {
        let context = DiagnosticContext {
            management: api,
            workload: &workload,
            cluster: &cluster,
            control_plane,
            machines: &machines,
        };
        for diagnostics in &registry.diagnostics {
            results.extend(diagnostics.check_workload_cluster(&context).await);
        }
        let has_pools = members
            .iter()
            .any(|member| has_kind(member, &MachinePool::KIND));
        results.push(check_nodes(&workload, &machines, has_pools || is_derived).await);
        results.extend(check_certificate_expiry(api, tree).await);
    }
    if let Some(control_plane) = control_plane {
        for diagnostics in &registry.diagnostics {
            for result in &mut results {
                diagnostics.refine_result(control_plane, result);
            }
        }
    }
    // A blocker on an object is usually the cause of the other failures, so it is listed first.
    results.splice(0..0, check_objects(tree, &results));
    results
}

/// Reports the first blocker or wait of `tree` that `other_results` do not already explain.
fn check_objects(tree: &ClusterTree, other_results: &[CheckResult]) -> Option<CheckResult> {
    const CHECK_NAME: &str = "objects";
    let failures: Vec<_> = other_results
        .iter()
        .filter_map(CheckResult::get_failure)
        .collect();
    let mut findings = tree.blockers.iter().map(|cause| &cause.finding);
    if let Some(finding) =
        findings.find(|finding| failures.iter().all(|failure| failure.code != finding.code))
    {
        let blocker = Blocker {
            code: finding.code.clone(),
            cause: finding.message.clone(),
            fix: finding.help.clone().unwrap_or_default(),
        };
        return Some(if finding.is_error() {
            CheckResult::required(CHECK_NAME, Err(blocker))
        } else {
            CheckResult::optional(CHECK_NAME, Err(blocker))
        });
    }
    let Some(unready_node) = tree.find_unready_path().pop() else {
        return Some(CheckResult::required(
            CHECK_NAME,
            Ok("are all ready".into()),
        ));
    };
    if !failures
        .iter()
        .all(|failure| failure.code == REFERENCE_MISSING)
    {
        return None;
    }
    let blocker = Blocker::new(
        NOT_READY,
        unready_node.format_summary(),
        "wait, or check the conditions of that object",
    );
    Some(CheckResult::optional(CHECK_NAME, Err(blocker)))
}

/// Appends the connectivity checks to `results`, and returns a client if they pass. Like the
/// manager, it falls back to the machine addresses if the endpoint's DNS name does not resolve.
async fn check_connectivity(
    api: &KubeClient,
    cluster: &Cluster,
    is_derived: bool,
    machines: &[Arc<Machine>],
    results: &mut Vec<CheckResult>,
) -> Option<KubeClient> {
    let mut kubeconfig = match read_kubeconfig(api, cluster).await {
        Ok(kubeconfig) => kubeconfig,
        Err(blocker) => {
            results.push(CheckResult::required("kubeconfig", Err(blocker)));
            return None;
        }
    };
    if is_derived && is_in_cluster(&kubeconfig) {
        results.push(CheckResult::required(
            "kubeconfig",
            Ok("points to the management cluster itself".into()),
        ));
        return Some(api.restrict_to_nodes());
    }
    let mut endpoint_results = run_connectivity_checks(&kubeconfig, Timestamp::now()).await;

    if let Some(mut dns_failure) = find_failure(&endpoint_results)
        .filter(|failure| failure.code == NAME_UNRESOLVED)
        .cloned()
    {
        let addresses = list_api_server_addresses(cluster, machines).into_iter();
        let candidates = addresses
            .filter_map(|address| Some((address, override_server_address(&kubeconfig, address)?)));
        let attempts = join_all(candidates.map(async |(address, candidate)| {
            (
                run_connectivity_checks(&candidate, Timestamp::now()).await,
                address,
                candidate,
            )
        }))
        .await;
        let best_attempt = attempts
            .into_iter()
            .filter(|(attempt_results, ..)| {
                !find_failure(attempt_results).is_some_and(is_port_closed)
            })
            .max_by_key(|(attempt_results, ..)| attempt_results.len());
        if let Some((attempt_results, address, candidate)) = best_attempt {
            dns_failure.cause += &format!(". The checks below use the machine at {address}");
            let completed_count = endpoint_results.len();
            endpoint_results[completed_count - 1] = CheckResult::optional("name", Err(dns_failure));
            endpoint_results.extend(attempt_results.into_iter().skip(completed_count));
            kubeconfig = candidate;
        }
    }
    let is_reachable = find_failure(&endpoint_results).is_none();
    results.extend(endpoint_results);
    KubeClient::from_kubeconfig(&kubeconfig, KubeconfigSource::Secret)
        .await
        .ok()
        .filter(|_| is_reachable)
}

fn find_failure(results: &[CheckResult]) -> Option<&Blocker> {
    results.iter().find_map(CheckResult::get_failure)
}

fn is_port_closed(failure: &Blocker) -> bool {
    failure.code == ENDPOINT_CLOSED
}

async fn read_kubeconfig(api: &KubeClient, cluster: &Cluster) -> Result<String, Blocker> {
    let name = secret::format_kubeconfig_name(cluster.name());
    let stored = api
        .get_as::<Secret>(cluster.namespace(), &name)
        .await
        .map_err(|error| {
            Blocker::new(
                PERMISSION_DENIED,
                format!("cannot read Secret {name}: {error}"),
                "use credentials with read access to the Secret",
            )
        })?;
    match stored
        .as_ref()
        .and_then(|stored| stored.get_str(secret::VALUE))
    {
        Some(kubeconfig) => Ok(kubeconfig.to_owned()),
        None => Err(Blocker::new(
            REFERENCE_MISSING,
            format!("Secret {name} does not exist"),
            "check the conditions of the control plane, which creates the Secret",
        )),
    }
}

/// Checks that each Machine has a ready Node. Unless `allows_unmanaged_nodes`, it also warns about
/// each Node without a Machine.
async fn check_nodes(
    workload: &KubeClient,
    machines: &[Arc<Machine>],
    allows_unmanaged_nodes: bool,
) -> CheckResult {
    const CHECK_NAME: &str = "nodes";
    let nodes: Vec<Arc<Node>> = match workload.list_as(&ListParams::all(Node::KIND)).await {
        Ok(nodes) => nodes.into_iter().map(Arc::new).collect(),
        Err(error) => {
            return CheckResult::required(
                CHECK_NAME,
                Err(build_node_blocker(format!(
                    "cannot list the Nodes: {error}"
                ))),
            );
        }
    };
    let mut active_machines = machines.iter().filter(|machine| !machine.is_deleting());
    if let Some(blocker) = active_machines.find_map(|machine| diagnose_node(machine, &nodes)) {
        return CheckResult::required(CHECK_NAME, Err(blocker));
    }
    let unmanaged_nodes = nodes.iter().filter(|node| {
        !machines
            .iter()
            .any(|machine| has_same_provider_id(node, machine))
    });
    let unmanaged_names = format_name_list(unmanaged_nodes.map(|node| node.name()));
    let result = if allows_unmanaged_nodes {
        Ok(format!(
            "each Node that has a Machine is Ready ({})",
            machines.len()
        ))
    } else if unmanaged_names.is_empty() {
        Ok(format!(
            "each is Ready, and has its Machine's provider ID ({})",
            nodes.len()
        ))
    } else {
        Err(Blocker::new(
            NODE_UNKNOWN,
            format!("Node {unmanaged_names} belongs to no Machine"),
            "delete the Node if its instance no longer exists",
        ))
    };
    CheckResult::optional(CHECK_NAME, result)
}

fn diagnose_node(machine: &Machine, nodes: &[Arc<Node>]) -> Option<Blocker> {
    if let Some((blocker, _)) = find_node_blocker(machine, nodes) {
        return Some(blocker);
    }
    let cause = match nodes
        .iter()
        .find(|node| has_same_provider_id(node, machine))
    {
        Some(node) if node.is_ready() => return None,
        Some(node) => {
            let message = node
                .condition("Ready")
                .map_or("", |condition| &condition.message);
            format!("Node {} is not Ready: {message}", node.name())
        }
        None => format!(
            "Node {} of {} does not exist",
            machine.node_name()?,
            machine.display_name()
        ),
    };
    Some(build_node_blocker(cause))
}

fn has_same_provider_id(node: &Node, machine: &Machine) -> bool {
    machine.spec.provider_id.as_ref() == Some(&node.spec.provider_id)
}

fn build_node_blocker(cause: String) -> Blocker {
    Blocker::new(
        NODE_NOT_READY,
        cause,
        "check that machine's kubelet, or run `capyard replace` for it",
    )
}

async fn check_certificate_expiry(api: &KubeClient, tree: &ClusterTree) -> Option<CheckResult> {
    let ca_secret = api
        .get_as::<Secret>(&tree.id.namespace, &secret::format_ca_name(&tree.id.name))
        .await
        .ok()
        .flatten();
    let ca_expiry = ca_secret.and_then(|ca| {
        Some(
            Certificate::from_pem(ca.get_str(secret::CERTIFICATE)?)
                .ok()?
                .expiry(),
        )
    });
    let earliest_expiry = tree.certificate_expiry.into_iter().chain(ca_expiry).min()?;
    let message = format!(
        "earliest certificate expiry: {}",
        earliest_expiry.strftime("%Y-%m-%d")
    );
    let result = if earliest_expiry.duration_since(Timestamp::now()) < EXPIRY_WARNING_PERIOD {
        let fix = "set the control plane's rollout.before.certificatesExpiryDays, or rotate the CA if it expires first";
        Err(Blocker::new(EXPIRY_NEAR, message, fix))
    } else {
        Ok(message)
    };
    Some(CheckResult::optional("expiry", result))
}
