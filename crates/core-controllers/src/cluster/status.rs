//! Computes a Cluster's status from its provider objects, worker groups and Machines.

use std::sync::Arc;

use capyard_api::conditions::names::{self, reason};
use capyard_api::conditions::{ConditionSummary, Reasons};
use capyard_api::contract::ContractObject;
use capyard_api::{
    Cluster, ClusterPhase, Condition, ConditionGate, ConditionStatus, HasConditions, Machine,
    MachineDeployment, MachinePool, MachineSet, ProviderRef, ReplicaSummary, Resource,
};
use capyard_controller_util::replicas::{
    Replicas, build_deleting_condition, count_items, sum_versions,
};
use capyard_controller_util::set_counters;
use capyard_runtime::{ReconcileContext, ReconcileError, ReconcileResult};

use super::connection;
use crate::diagnosis;
use crate::provider_objects::build_missing_object_condition;

/// The objects from which a Cluster's status is computed.
struct ClusterChildren {
    infrastructure: Option<Arc<ContractObject>>,
    control_plane: Option<Arc<ContractObject>>,
    deployments: Vec<Arc<MachineDeployment>>,
    pools: Vec<Arc<MachinePool>>,
    /// The MachineSets that no MachineDeployment controls.
    sets: Vec<Arc<MachineSet>>,
    control_plane_machines: Vec<Arc<Machine>>,
    workers: Vec<Arc<Machine>>,
}

pub(super) fn update_status(
    cluster: &mut Cluster,
    gates: &[ConditionGate],
    outcome: &ReconcileResult,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let children = ClusterChildren::load(cluster, cx)?;
    let connection_failure = connection::update_condition(cluster, cx)?;
    let control_plane = Replicas {
        machines: &children.control_plane_machines,
        desired: children.count_desired_control_plane(),
    };
    let workers = Replicas {
        machines: &children.workers,
        desired: children.count_desired_workers(),
    };
    let all_machines: Vec<_> = control_plane
        .machines
        .iter()
        .chain(workers.machines)
        .cloned()
        .collect();

    record_initialization(cluster, &children);
    cluster.status.control_plane = Some(children.summarize_control_plane(control_plane));
    cluster.status.workers = Some(children.summarize_workers());
    cluster.status.phase = Some(compute_phase(cluster));
    let conditions = [
        build_infrastructure_ready_condition(cluster, &children),
        build_control_plane_initialized_condition(cluster),
        build_control_plane_available_condition(cluster, &children),
        build_workers_available_condition(&children),
        children.aggregate_condition(names::ROLLING_OUT, reason::ROLLING_OUT),
        Replicas {
            machines: &all_machines,
            desired: 0,
        }
        .build_remediating_condition(),
        children.aggregate_condition(names::SCALING_DOWN, reason::SCALING_DOWN),
        children.aggregate_condition(names::SCALING_UP, reason::SCALING_UP),
        control_plane.aggregate_condition(
            names::READY,
            names::CONTROL_PLANE_MACHINES_READY,
            reason::READY,
        ),
        workers.aggregate_condition(names::READY, names::WORKER_MACHINES_READY, reason::READY),
        control_plane.aggregate_condition(
            names::UP_TO_DATE,
            names::CONTROL_PLANE_MACHINES_UP_TO_DATE,
            reason::UP_TO_DATE,
        ),
        Replicas {
            machines: &children.list_workers_outside_pools(),
            ..workers
        }
        .aggregate_condition(
            names::UP_TO_DATE,
            names::WORKER_MACHINES_UP_TO_DATE,
            reason::UP_TO_DATE,
        ),
        build_deleting_condition(cluster, outcome.as_ref().err()),
    ];
    for condition in conditions {
        cx.set_condition(cluster, condition);
    }
    cx.set_condition(cluster, build_available_condition(cluster, gates));

    if cluster.is_deleting() {
        return Ok(());
    }
    let expected_control_plane = children
        .control_plane
        .iter()
        .filter(|_| cluster.is_infrastructure_provisioned());
    for provider_object in children.infrastructure.iter().chain(expected_control_plane) {
        diagnosis::check_provider_object(cluster, provider_object, cx)?;
    }
    connection_failure.map_or(Ok(()), |failure| {
        connection::check_failure(cluster, failure, &children.control_plane_machines, cx)
    })
}

impl ClusterChildren {
    fn load(cluster: &Cluster, cx: &mut ReconcileContext) -> Result<Self, ReconcileError> {
        let mut get_provider_object = |reference: &Option<ProviderRef>| {
            reference.as_ref().map_or(Ok(None), |reference| {
                cx.get_provider_object(cluster.namespace(), reference)
            })
        };
        let (infrastructure, control_plane) = (
            get_provider_object(&cluster.spec.infrastructure_ref)?,
            get_provider_object(&cluster.spec.control_plane_ref)?,
        );
        let (control_plane_machines, workers) = cx
            .list_by_cluster::<Machine>(cluster)?
            .into_iter()
            .partition(|machine| machine.is_control_plane());
        let mut sets = cx.list_by_cluster::<MachineSet>(cluster)?;
        sets.retain(|set| set.metadata.controller().is_none());
        Ok(Self {
            infrastructure,
            control_plane,
            deployments: cx.list_by_cluster(cluster)?,
            pools: cx.list_by_cluster(cluster)?,
            sets,
            control_plane_machines,
            workers,
        })
    }

    fn count_desired_control_plane(&self) -> i32 {
        self.control_plane
            .as_deref()
            .and_then(ContractObject::desired_replicas)
            .unwrap_or(count_items(&self.control_plane_machines))
    }

    fn count_desired_workers(&self) -> i32 {
        let standalone_count = count_items(
            self.workers
                .iter()
                .filter(|machine| machine.metadata.controller().is_none()),
        );
        let deployment_counts = self
            .deployments
            .iter()
            .map(|deployment| deployment.replicas());
        let set_counts = self.sets.iter().map(|set| set.replicas());
        let pool_counts = self.pools.iter().map(|pool| pool.replicas());
        deployment_counts
            .chain(set_counts)
            .chain(pool_counts)
            .fold(standalone_count, i32::saturating_add)
    }

    /// Uses the control plane's own counters if it is hosted: it then has replicas but no Machines.
    fn summarize_control_plane(&self, replicas: Replicas) -> ReplicaSummary {
        let Some(hosted_control_plane) = self.control_plane.as_ref().filter(|control_plane| {
            replicas.machines.is_empty() && control_plane.get_replica_count("replicas") > Some(0)
        }) else {
            return summarize_replicas(replicas);
        };
        ReplicaSummary {
            replicas: hosted_control_plane.get_replica_count("replicas"),
            ready_replicas: hosted_control_plane.get_replica_count("readyReplicas"),
            available_replicas: hosted_control_plane
                .get_replica_count("availableReplicas")
                .or(hosted_control_plane.get_replica_count("readyReplicas")),
            up_to_date_replicas: hosted_control_plane
                .get_replica_count("upToDateReplicas")
                .or(hosted_control_plane.get_replica_count("updatedReplicas")),
            ..summarize_replicas(replicas)
        }
    }

    fn list_workers_outside_pools(&self) -> Vec<Arc<Machine>> {
        self.workers
            .iter()
            .filter(|machine| machine.metadata.find_owner(&MachinePool::KIND).is_none())
            .cloned()
            .collect()
    }

    /// Adds each MachinePool's own counters, because its instances may have no Machines.
    fn summarize_workers(&self) -> ReplicaSummary {
        let mut summary = summarize_replicas(Replicas {
            machines: &self.list_workers_outside_pools(),
            desired: self.count_desired_workers(),
        });
        for status in self.pools.iter().map(|pool| &pool.status) {
            for (total, pool_count) in [
                (&mut summary.replicas, status.replicas),
                (&mut summary.ready_replicas, status.ready_replicas),
                (&mut summary.available_replicas, status.available_replicas),
                (&mut summary.up_to_date_replicas, status.up_to_date_replicas),
            ] {
                *total = total.map(|total| total.saturating_add(pool_count.unwrap_or(0)));
            }
            summary.versions = sum_versions(
                summary
                    .versions
                    .iter()
                    .chain(&status.versions)
                    .map(|entry| (&entry.version, entry.replicas)),
            );
        }
        summary
    }

    /// Builds the condition `name`, which is true if it is true for the control plane or any worker
    /// group.
    fn aggregate_condition(&self, name: &str, reasons: Reasons) -> Condition {
        let control_plane = self
            .control_plane
            .iter()
            .map(|control_plane| (control_plane.display_name(), control_plane.condition(name)));
        let deployments = self.deployments.iter().map(|deployment| {
            (
                deployment.display_name(),
                deployment.conditions().get(name).cloned(),
            )
        });
        let sets = self
            .sets
            .iter()
            .map(|set| (set.display_name(), set.conditions().get(name).cloned()));
        let pools = self
            .pools
            .iter()
            .map(|pool| (pool.display_name(), pool.conditions().get(name).cloned()));
        let mut summary = ConditionSummary::default();
        for (display_name, condition) in control_plane
            .chain(deployments)
            .chain(sets)
            .chain(pools)
            .filter(|(_, condition)| condition.is_some())
        {
            summary.add_with_healthy_status(
                &display_name,
                condition.as_ref(),
                ConditionStatus::False,
            );
        }
        summary.into_negative_condition(name, reasons)
    }
}

fn record_initialization(cluster: &mut Cluster, children: &ClusterChildren) {
    let (spec, status) = (&cluster.spec, &mut cluster.status);
    let needs_no_infrastructure = spec.infrastructure_ref.is_none() && spec.topology.is_none();
    if needs_no_infrastructure
        || children
            .infrastructure
            .as_deref()
            .is_some_and(ContractObject::is_provisioned)
    {
        status.initialization.infrastructure_provisioned = Some(true);
    }
    if let Some(infrastructure) = &children.infrastructure {
        status.failure_domains = infrastructure.failure_domains();
    }
    let is_initialized = match spec.control_plane_ref {
        Some(_) => children
            .control_plane
            .as_deref()
            .is_some_and(ContractObject::is_control_plane_initialized),
        None => children
            .control_plane_machines
            .iter()
            .any(|machine| machine.node_name().is_some()),
    };
    if is_initialized {
        status.initialization.control_plane_initialized = Some(true);
    }
}

fn summarize_replicas(replicas: Replicas) -> ReplicaSummary {
    let mut summary = ReplicaSummary {
        desired_replicas: Some(replicas.desired),
        ..ReplicaSummary::default()
    };
    set_counters!(summary, replicas);
    summary
}

fn compute_phase(cluster: &Cluster) -> ClusterPhase {
    match &cluster.spec {
        _ if cluster.is_deleting() => ClusterPhase::Deleting,
        spec if cluster.is_infrastructure_provisioned() && spec.control_plane_endpoint.is_set() => {
            ClusterPhase::Provisioned
        }
        spec if spec.infrastructure_ref.is_some() || spec.control_plane_ref.is_some() => {
            ClusterPhase::Provisioning
        }
        _ => ClusterPhase::Pending,
    }
}

fn build_infrastructure_ready_condition(
    cluster: &Cluster,
    children: &ClusterChildren,
) -> Condition {
    const CONDITION_TYPE: &str = names::INFRASTRUCTURE_READY;
    match (&children.infrastructure, &cluster.spec.infrastructure_ref) {
        (Some(infrastructure), _) => {
            infrastructure.mirror_ready_as(CONDITION_TYPE, cluster.is_infrastructure_provisioned())
        }
        (None, Some(reference)) => build_missing_object_condition(
            CONDITION_TYPE,
            reference,
            cluster.is_infrastructure_provisioned(),
        ),
        (None, None) => Condition::from_bool(
            CONDITION_TYPE,
            cluster.is_infrastructure_provisioned(),
            reason::READY,
        ),
    }
}

fn build_control_plane_initialized_condition(cluster: &Cluster) -> Condition {
    let condition = Condition::from_bool(
        names::CONTROL_PLANE_INITIALIZED,
        cluster.is_control_plane_initialized(),
        reason::INITIALIZED,
    );
    if condition.is_true() {
        condition
    } else {
        condition.with_message(
            "Waiting for the API server on the first control-plane Machine to respond",
        )
    }
}

fn build_control_plane_available_condition(
    cluster: &Cluster,
    children: &ClusterChildren,
) -> Condition {
    const CONDITION_TYPE: &str = names::CONTROL_PLANE_AVAILABLE;
    match (&children.control_plane, &cluster.spec.control_plane_ref) {
        (Some(control_plane), _) => control_plane
            .mirror_available_as(CONDITION_TYPE, cluster.is_control_plane_initialized()),
        (None, Some(reference)) => build_missing_object_condition(
            CONDITION_TYPE,
            reference,
            cluster.is_control_plane_initialized(),
        ),
        (None, None) => {
            let is_available = children
                .control_plane_machines
                .iter()
                .any(|machine| machine.conditions().is_true(names::AVAILABLE));
            Condition::from_bool(CONDITION_TYPE, is_available, reason::AVAILABLE).with_message(
                if is_available {
                    ""
                } else {
                    "No control-plane Machine is available"
                },
            )
        }
    }
}

fn build_workers_available_condition(children: &ClusterChildren) -> Condition {
    if children.deployments.is_empty() && children.pools.is_empty() {
        return Condition::new(names::WORKERS_AVAILABLE, true, "NoWorkers");
    }
    let mut summary = ConditionSummary::default();
    for deployment in &children.deployments {
        summary.add_condition(
            &deployment.display_name(),
            deployment.conditions().get(names::AVAILABLE),
        );
    }
    for pool in &children.pools {
        summary.add_condition(
            &pool.display_name(),
            pool.conditions().get(names::AVAILABLE),
        );
    }
    summary.into_condition(names::WORKERS_AVAILABLE, reason::AVAILABLE)
}

fn build_available_condition(cluster: &Cluster, gates: &[ConditionGate]) -> Condition {
    let (conditions, mut summary) = (cluster.conditions(), ConditionSummary::default());
    summary.add_with_healthy_status(
        names::DELETING,
        conditions.get(names::DELETING),
        ConditionStatus::False,
    );
    summary.add_conditions(
        conditions,
        &[
            names::INFRASTRUCTURE_READY,
            names::CONTROL_PLANE_AVAILABLE,
            names::REMOTE_CONNECTION_PROBE,
            names::WORKERS_AVAILABLE,
        ],
    );
    // `TopologyReconciled` is also false during an upgrade, which does not affect availability.
    if let Some(failed_condition) = conditions
        .get(names::TOPOLOGY_RECONCILED)
        .filter(|condition| condition.reason == "ReconcileFailed")
    {
        summary.add_condition(names::TOPOLOGY_RECONCILED, Some(failed_condition));
    }
    for gate in gates {
        summary.add_with_healthy_status(
            &gate.condition_type,
            conditions.get(&gate.condition_type),
            gate.healthy_status(),
        );
    }
    summary.into_condition(names::AVAILABLE, reason::AVAILABLE)
}
