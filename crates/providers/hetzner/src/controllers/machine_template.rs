//! Reconciles HCloudMachineTemplate: reports the capacity of its server type, which the autoscaler
//! needs to scale from zero.

use capyard_api::builtin::Secret;
use capyard_api::conditions::names::{READY, reason};
use capyard_api::{Cluster, Condition, IntOrString};
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::api::{HCloudMachineTemplate, HetznerCluster};
use crate::client::ClientPool;
use crate::client::resources::ServerType;
use crate::controllers::scope::ClusterScope;
use crate::controllers::server_inputs::get_server_type;

pub(crate) struct MachineTemplateReconciler(pub ClientPool);

impl Controller for MachineTemplateReconciler {
    type Object = HCloudMachineTemplate;
    /// The inner error is reported only as a condition, because an unused template blocks nothing.
    type Output = Result<Option<ServerType>, String>;

    fn declare_access(&self) -> Access {
        Access::default()
            .watch_with_predicate::<Cluster>()
            .watch_with_predicate::<HetznerCluster>()
            .read::<Secret>()
    }

    fn reconcile(
        &self,
        template: &HCloudMachineTemplate,
        cx: &mut ReconcileContext,
    ) -> Result<Self::Output, ReconcileError> {
        let cluster = cx.get_owner::<Cluster>(template)?;
        cx.ensure_not_paused(cluster.as_deref(), template)?;
        if !template.status.capacity.is_empty() {
            return Ok(Ok(None));
        }
        let Some(cluster) = cluster else {
            return Ok(Err("No Cluster owns this template yet".into()));
        };
        match ClusterScope::open_unverified(&self.0, &cluster, cx)
            .and_then(|scope| get_server_type(&scope, &template.spec.template.spec.kind, cx))
        {
            Err(error) if error.is_incomplete() => Err(error),
            result => Ok(result.map(Some).map_err(|error| error.to_string())),
        }
    }

    fn update_status(
        &self,
        template: &mut HCloudMachineTemplate,
        outcome: &ReconcileResult<Self::Output>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Ok(result) = outcome else { return Ok(()) };
        if let Ok(Some(ServerType { cores, memory, .. })) = result {
            let capacity = [("cpu", cores.to_string()), ("memory", format!("{memory}G"))];
            template.status.capacity = capacity
                .map(|(name, amount)| (name.into(), IntOrString::String(amount)))
                .into();
        }
        template.status.owner_type = template
            .metadata
            .owner_references
            .first()
            .map(|owner| owner.kind.clone())
            .unwrap_or_default();
        cx.set_condition(
            template,
            Condition::from_bool(READY, result.is_ok(), reason::READY)
                .with_message(result.as_ref().err().cloned().unwrap_or_default()),
        );
        Ok(())
    }
}
