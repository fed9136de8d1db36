//! The Machine controller. It passes bootstrap data to the infrastructure machine, and finds the
//! resulting Node.

mod delete;
mod drain;
mod node;
mod status;

use capyard_api::builtin::Secret;
use capyard_api::contract::ContractObject;
use capyard_api::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet, Resource,
};
use capyard_controller_util::ownership::ensure_cluster_metadata;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::provider_objects::adopt_provider_object;

pub(crate) struct MachineReconciler;

impl Controller for MachineReconciler {
    type Object = Machine;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .adopt::<Machine>()
            .manage_providers()
            .read::<Secret>()
            .watch_with_predicate::<Cluster>()
            .watch_with_predicate::<MachineSet>()
            .watch_with_predicate::<MachineDeployment>()
            .read::<MachineDrainRule>()
            .read::<MachineHealthCheck>()
    }

    fn reconcile(
        &self,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let cluster = cx.get::<Cluster>(machine.namespace(), &machine.spec.cluster_name)?;
        cx.ensure_not_paused(cluster.as_deref(), machine)?;
        if machine.is_deleting() {
            return delete::reconcile_delete(machine, cluster.as_deref(), cx);
        }
        let cluster =
            cx.get_required::<Cluster>(machine.namespace(), &machine.spec.cluster_name)?;
        ensure_cluster_metadata(cx, machine, &cluster, Machine::FINALIZER);

        let mut adopt = |reference| {
            adopt_provider_object(
                cx,
                machine,
                reference,
                cluster.name(),
                machine.to_controller_reference(),
            )
        };
        let config = machine.spec.bootstrap.config_ref.as_ref().map(&mut adopt);
        let infrastructure = adopt(&machine.spec.infrastructure_ref);
        let (config, infrastructure) = (config.transpose()?, infrastructure?);
        cx.patch(machine, |machine| {
            let spec = &mut machine.spec;
            if spec.bootstrap.data_secret_name.is_none() {
                spec.bootstrap.data_secret_name = config
                    .as_deref()
                    .and_then(ContractObject::data_secret_name)
                    .map(Into::into);
            }
            if infrastructure.is_provisioned() {
                spec.provider_id = infrastructure
                    .provider_id()
                    .map(Into::into)
                    .or(spec.provider_id.take());
            }
        });
        node::reconcile_node(
            machine,
            &cluster,
            infrastructure.status["interruptible"] == true,
            cx,
        )
    }

    fn can_defer_status(&self, stored: &Machine, updated: &Machine) -> bool {
        status::is_progress_only(stored, updated)
    }

    fn update_status(
        &self,
        machine: &mut Machine,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        status::update_status(machine, outcome, cx)
    }
}
