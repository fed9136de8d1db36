//! The Metal3DataTemplate controller. It reports the indexes in use, and delays the template's
//! deletion while a machine uses it.

use capyard_api::{Cluster, Resource};
use capyard_controller_util::ownership::{ensure_cluster_metadata, wait_until_deleted};
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::api::{BareMetalHost, ClaimIndex, Metal3Data, Metal3DataTemplate, Metal3Machine};
use crate::field_index;

const FINALIZER: &str = "metal3datatemplate.infrastructure.cluster.x-k8s.io";

pub(crate) struct DataTemplateReconciler;

impl Controller for DataTemplateReconciler {
    type Object = Metal3DataTemplate;
    type Output = ();

    fn declare_access(&self) -> Access {
        super::build_access()
            .watch_with_predicate::<Cluster>()
            .watch_with_predicate::<Metal3Machine>()
            .read::<BareMetalHost>()
            .adopt::<Metal3DataTemplate>()
    }

    fn reconcile(
        &self,
        template: &Metal3DataTemplate,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let namespace = template.namespace();
        let cluster = cx.get::<Cluster>(namespace, &template.spec.cluster_name)?;
        cx.ensure_not_paused(cluster.as_deref(), template)?;
        let rendered_data =
            cx.list_by_index::<Metal3Data>(namespace, field_index::TEMPLATE, template.name())?;

        // If a user removed a Metal3Machine's finalizer, its data is orphaned. Keep that data while
        // a host is still claimed, because the host may be using the addresses.
        for name in rendered_data
            .iter()
            .filter(|data| data.is_deleting())
            .map(|data| &data.spec.claim.name)
        {
            let is_claimed = !cx
                .list_by_index::<BareMetalHost>(namespace, field_index::CONSUMER, name)?
                .is_empty();
            if !is_claimed && cx.get::<Metal3Machine>(namespace, name)?.is_none() {
                super::delete_machine_data(namespace, name, cx)?;
            }
        }
        if template.is_deleting() {
            wait_until_deleted(&rendered_data, "Deleting")?;
            cx.remove_finalizer(template, FINALIZER);
        } else if let Some(cluster) = cluster {
            ensure_cluster_metadata(cx, template, &cluster, FINALIZER);
        } else if template.spec.cluster_name.is_empty() {
            cx.add_finalizer(template, FINALIZER);
        }
        Ok(())
    }

    fn update_status(
        &self,
        template: &mut Metal3DataTemplate,
        _: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let rendered_data = cx.list_by_index::<Metal3Data>(
            template.namespace(),
            field_index::TEMPLATE,
            template.name(),
        )?;
        let mut indexes: Vec<_> = rendered_data
            .iter()
            .map(|data| ClaimIndex {
                name: data.spec.claim.name.clone(),
                index: data.spec.index.unwrap_or(0),
            })
            .collect();
        indexes.sort_by_key(|entry| entry.index);
        if template.status.indexes != indexes {
            template.status.indexes = indexes;
            template.status.last_updated = Some(cx.now());
        }
        Ok(())
    }
}
