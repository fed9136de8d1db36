//! Runs diagnostic checks on the host, the management cluster and each workload cluster.

mod bundle;
mod management;
mod permissions;
mod report;
mod workload;

use anyhow::Result;
use capyard_embedded_cluster::EmbeddedCluster;
use capyard_findings::codes::PLANE_UNREADY;
use capyard_findings::{Blocker, format_error_chain};
use capyard_kube_client::KubeClient;
use capyard_runtime::{CheckResult, CheckStatus, Registry};
use futures::{StreamExt, stream};

pub use self::bundle::build_bundle;
pub use self::report::{CheckSubject, DoctorReport, ReportSection};
use crate::builtins::Builtins;
use crate::connection::Connection;
use crate::fleet::{ClusterId, Fleet};
use crate::status::build_trees;

/// The maximum number of clusters that are checked concurrently.
const MAX_CONCURRENCY: usize = 8;

/// The management cluster to check.
pub enum ManagementCluster<'a> {
    /// The one that capyard runs on this host.
    Embedded(&'a EmbeddedCluster),
    /// One from a kubeconfig.
    Remote(Connection),
}

/// Selects the checks to run.
pub struct DoctorOptions<'a> {
    /// The cluster to check, or `None` for all.
    pub cluster_name: Option<&'a str>,
    /// The namespace to search, or `None` for all.
    pub namespace: Option<&'a str>,
    /// A ServiceAccount whose RBAC permissions are checked too, as `NAMESPACE/NAME`.
    pub service_account: Option<&'a str>,
    /// The controllers that `service_account` runs.
    pub controllers: &'a [String],
}

/// Runs the checks that `options` selects. A failed check is part of the report, and not an error.
pub async fn run_checks(
    management: ManagementCluster<'_>,
    builtins: &Builtins,
    options: &DoctorOptions<'_>,
) -> Result<DoctorReport> {
    let registry = builtins.build_registry();
    let is_embedded = matches!(management, ManagementCluster::Embedded(_));
    let mut results = Vec::new();
    let api = match management {
        ManagementCluster::Embedded(cluster) => {
            management::check_embedded_cluster(cluster, builtins, &registry, &mut results).await?
        }
        ManagementCluster::Remote(connection) => {
            management::check_remote_cluster(connection, builtins, &mut results).await
        }
    };
    let mut fleet = Fleet::default();
    if let Some(api) = &api {
        for diagnostics in &registry.diagnostics {
            results.extend(
                diagnostics
                    .check_management_cluster(api, options.service_account)
                    .await,
            );
        }
        if let Some(account) = options.service_account {
            let namespace = options.namespace.unwrap_or_default();
            results.push(
                permissions::check_service_account(
                    api,
                    builtins,
                    account,
                    options.controllers,
                    namespace,
                )
                .await?,
            );
        }
        fleet = read_fleet(api, &mut results).await;
    }
    let mut cluster_ids = fleet.list_cluster_ids();
    // If the fleet cannot be read, report the failed check instead of an unknown cluster name.
    if !cluster_ids.is_empty() || results.iter().all(|result| result.get_failure().is_none()) {
        cluster_ids = ClusterId::select(&cluster_ids, options.cluster_name, options.namespace)?;
    }

    let mut sections = Vec::new();
    if is_embedded {
        sections.push(ReportSection {
            subject: CheckSubject::Host,
            results: check_host(builtins, &registry, &fleet).await,
        });
        sections.push(ReportSection {
            subject: CheckSubject::EmbeddedCluster,
            results,
        });
    } else {
        sections.push(ReportSection {
            subject: CheckSubject::RemoteCluster,
            results,
        });
    }
    if let Some(api) = &api {
        let trees = build_trees(&fleet, &cluster_ids);
        let members = fleet.group_by_cluster();
        let checks = stream::iter(&trees).map(async |tree| ReportSection {
            subject: CheckSubject::WorkloadCluster(tree.id.clone()),
            results: workload::check_cluster(
                api,
                builtins,
                &registry,
                &fleet,
                &members[&tree.id],
                tree,
            )
            .await,
        });
        sections.extend(checks.buffered(MAX_CONCURRENCY).collect::<Vec<_>>().await);
    }
    Ok(DoctorReport {
        sections,
        fleet,
        cluster_ids,
    })
}

/// Reads the fleet. On failure it appends a failed check to `results`, and returns an empty fleet.
async fn read_fleet(api: &KubeClient, results: &mut Vec<CheckResult>) -> Fleet {
    Fleet::read(api).await.unwrap_or_else(|error| {
        let cause = format!(
            "cannot read Cluster API's objects: {}",
            format_error_chain(error.as_ref())
        );
        let blocker = Blocker::new(
            PLANE_UNREADY,
            cause,
            "grant the permission or start the webhook that the error names",
        );
        results.push(CheckResult::required("objects", Err(blocker)));
        Fleet::default()
    })
}

/// Checks the host's prerequisites. A failure is only a warning unless a local cluster exists.
async fn check_host(builtins: &Builtins, registry: &Registry, fleet: &Fleet) -> Vec<CheckResult> {
    let has_local_cluster = fleet.iter().any(|object| builtins.is_local_cluster(object));
    let mut results = Vec::new();
    for diagnostics in &registry.diagnostics {
        results.extend(diagnostics.check_host().await.into_iter().map(
            |result| match result.status {
                CheckStatus::Failed(blocker) if !has_local_cluster => {
                    CheckResult::optional(result.name, Err(blocker))
                }
                _ => result,
            },
        ));
    }
    results
}
