//! Ensures that only one Machine initializes a cluster. The lock is upstream's ConfigMap.

use capyard_api::builtin::ConfigMap;
use capyard_api::names::label;
use capyard_api::{Cluster, Machine, ObjectMeta, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::{Value, json};

use super::has_bootstrapped_control_plane;

const LOCK_DATA_KEY: &str = "lock-information";

fn get_lock_name(cluster: &Cluster) -> String {
    format!("{}-lock", cluster.name())
}

/// Acquires the lock for `machine`, and succeeds only after the stored lock names it.
///
/// A worker, or a Machine whose config `is_join_only`, always waits. A lock whose holder no longer
/// exists is deleted.
pub fn acquire_lock(
    is_join_only: bool,
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let wait = ReconcileError::waiting("the control plane to be initialised");
    if !machine.is_control_plane() || is_join_only {
        return Err(wait);
    }
    let machines = cx.list_by_cluster::<Machine>(cluster)?;
    if has_bootstrapped_control_plane(&machines) {
        return Err(wait);
    }

    let Some(lock) = cx.get::<ConfigMap>(cluster.namespace(), &get_lock_name(cluster))? else {
        let metadata = ObjectMeta::new(cluster.namespace(), &get_lock_name(cluster))
            .with_label(label::CLUSTER_NAME, cluster.name());
        let data = [(
            LOCK_DATA_KEY.into(),
            json!({ "machineName": machine.name() }).to_string(),
        )]
        .into();
        cx.create(&ConfigMap {
            metadata: metadata.with_owner(cluster.to_owner_reference()),
            data,
        });
        return Err(ReconcileError::Requeue);
    };
    let lock_data: Value = lock
        .data
        .get(LOCK_DATA_KEY)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    match lock_data["machineName"]
        .as_str()
        .filter(|holder| machines.iter().any(|other| other.name() == *holder))
    {
        Some(holder) if holder == machine.name() => Ok(()),
        Some(holder) => Err(ReconcileError::waiting(format_args!(
            "Machine {holder} to initialise the cluster"
        ))),
        None => {
            cx.delete(lock.as_ref());
            Err(ReconcileError::Requeue)
        }
    }
}

/// Deletes the cluster's init lock, if it exists.
pub fn release_lock(cluster: &Cluster, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
    if let Some(lock) = cx
        .get::<ConfigMap>(cluster.namespace(), &get_lock_name(cluster))?
        .filter(|lock| lock.data.contains_key(LOCK_DATA_KEY))
    {
        cx.delete(lock.as_ref());
    }
    Ok(())
}
