//! Creates a Machine for each instance of a MachinePool whose provider has per-instance objects.
//! Deleting such a Machine drains its Node.

use capyard_api::contract::ContractObject;
use capyard_api::names::{label, to_label_value};
use capyard_api::{
    Bootstrap, Cluster, Machine, MachinePool, MachineSpec, ObjectMeta, ProviderRef, Resource,
    TemplateMeta,
};
use capyard_controller_util::codes::NAME_TAKEN;
use capyard_controller_util::machine_factory::copy_identity;
use capyard_controller_util::remediation::needs_remediation;
use capyard_runtime::{ReconcileContext, ReconcileError};

const FIELD_MANAGER: &str = "machinepool-controller";

pub(super) fn reconcile_machines(
    pool: &MachinePool,
    cluster: &Cluster,
    infrastructure: &ContractObject,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(kind) = infrastructure.machine_kind() else {
        return Ok(());
    };
    let (kind, pool_label) = (
        cx.resolve_provider_kind(&infrastructure.kind.group, kind)?,
        to_label_value(pool.name()),
    );
    // Select by label, which survives a restore that drops owner references.
    let mut machines = cx.list_by_cluster::<Machine>(cluster)?;
    machines.retain(|machine| machine.metadata.label(label::POOL_NAME) == Some(&pool_label));
    let mut instances = cx.list_provider_objects_by_cluster(&kind, cluster)?;
    instances.retain(|instance| instance.metadata.label(label::POOL_NAME) == Some(&pool_label));

    for instance in instances.iter().filter(|instance| !instance.is_deleting()) {
        let existing_machine = machines
            .iter()
            .find(|machine| machine.spec.infrastructure_ref.name == instance.name());
        if let Some(machine) = existing_machine.filter(|machine| machine.is_deleting()) {
            // Propagate the timeouts, because users shorten them to unblock a deletion.
            cx.patch(machine.as_ref(), |machine| {
                machine.spec.deletion = pool.spec.template.spec.deletion.clone()
            });
            continue;
        } else if existing_machine.is_none()
            && cx
                .get::<Machine>(pool.namespace(), instance.name())?
                .is_some()
        {
            let cause = format!(
                "{} needs a Machine with the same name, but an unrelated Machine has that name",
                instance.display_name()
            );
            return Err(ReconcileError::blocked(
                NAME_TAKEN,
                cause,
                "replace that instance through the provider",
            ));
        }
        let base_metadata = existing_machine.map_or_else(
            || ObjectMeta::new(pool.namespace(), instance.name()),
            |machine| copy_identity(machine.meta()),
        );
        let TemplateMeta {
            labels,
            annotations,
        } = pool.spec.template.metadata.clone();
        let metadata = ObjectMeta {
            labels,
            annotations,
            ..base_metadata
        }
        .with_label(label::POOL_NAME, &pool_label)
        .with_label(label::CLUSTER_NAME, cluster.name())
        .with_owner(pool.to_controller_reference());
        let kubelet_version = existing_machine
            .and_then(|machine| machine.status.node_info.as_ref())
            .map(|node_info| node_info.kubelet_version.clone());
        let spec = MachineSpec {
            cluster_name: cluster.name().into(),
            // The provider reads the bootstrap data from the MachinePool.
            bootstrap: Bootstrap {
                config_ref: None,
                data_secret_name: Some(String::new()),
            },
            infrastructure_ref: ProviderRef::from_object(instance.as_ref()),
            version: kubelet_version
                .filter(|version| !version.is_empty())
                .or_else(|| existing_machine?.spec.version.clone()),
            deletion: pool.spec.template.spec.deletion.clone(),
            ..MachineSpec::default()
        };
        cx.apply(
            FIELD_MANAGER,
            &Machine {
                metadata,
                spec,
                ..Machine::default()
            },
        );
    }
    for machine in &machines {
        // Deleting a Machine that needs remediation makes the provider replace its instance.
        if needs_remediation(machine, cx)
            || cx
                .get_provider_object(pool.namespace(), &machine.spec.infrastructure_ref)?
                .is_none()
        {
            cx.delete(machine.as_ref());
        }
    }
    Ok(())
}
