//! The ClusterClass controller. It owns the class's templates and sets its status. Clusters do not
//! wait for it.

use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::{REF_VERSIONS_UP_TO_DATE, VARIABLES_READY};
use capyard_api::{
    ClassVariable, ClusterClass, Condition, Resource, VariableDefinition, VariableStatus,
};
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::blueprint::{check_external_patches, check_template_sources, read_template};

pub(crate) struct ClusterClassReconciler;

impl Controller for ClusterClassReconciler {
    type Object = ClusterClass;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default().manage_providers()
    }

    fn reconcile(
        &self,
        class: &ClusterClass,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        cx.ensure_not_paused(None, class)?;
        if class.is_deleting() {
            return Ok(());
        }
        // Own the templates, so that they are moved and deleted with the class.
        let mut results = Vec::new();
        for source in class.list_templates() {
            if let Some(reference) = source.reference {
                results.push(
                    read_template(class, &source, &reference.name, cx).map(|template| {
                        cx.patch(template.as_ref(), |template| {
                            template.metadata.set_owner(class.to_owner_reference())
                        });
                    }),
                );
            }
        }
        check_external_patches(class)
            .chain(check_template_sources(class))
            .map(|error| Err(error.into()))
            .chain(results)
            .collect()
    }

    fn update_status(
        &self,
        class: &mut ClusterClass,
        _: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        class.status.variables = class
            .spec
            .variables
            .iter()
            .map(build_variable_status)
            .collect();
        class
            .status
            .variables
            .sort_by(|left, right| left.name.cmp(&right.name));
        let mut external_patches = class
            .spec
            .patches
            .iter()
            .filter_map(|patch| patch.external.as_ref());
        let variables_condition =
            match external_patches.find(|patch| !patch.discover_variables_extension.is_empty()) {
                Some(patch) => Condition::new(VARIABLES_READY, false, "VariableDiscoveryFailed")
                    .with_message(format!(
                        "capyard does not call {}",
                        patch.discover_variables_extension
                    )),
                None => Condition::new(VARIABLES_READY, true, VARIABLES_READY),
            };
        cx.set_condition(class, variables_condition);

        let mut outdated_references = Vec::new();
        let sources = class.list_templates().into_iter();
        for source in sources.filter(|source| source.reference.is_some()) {
            let newest_version = cx
                .resolve_provider_kind(source.group(), source.kind)?
                .version;
            if newest_version != source.version() {
                outdated_references.push(format!("{source} ({newest_version})"));
            }
        }
        outdated_references.dedup();
        let versions_condition = match format_name_list(outdated_references).as_str() {
            "" => Condition::new(REF_VERSIONS_UP_TO_DATE, true, REF_VERSIONS_UP_TO_DATE),
            names => Condition::new(REF_VERSIONS_UP_TO_DATE, false, "RefVersionsNotUpToDate")
                .with_message(format!("There is a newer API version of {names}")),
        };
        cx.set_condition(class, versions_condition);
        Ok(())
    }
}

fn build_variable_status(variable: &ClassVariable) -> VariableStatus {
    let ClassVariable {
        name,
        required,
        deprecated_v1_beta1_metadata,
        schema,
    } = variable.clone();
    let definition = VariableDefinition {
        from: "inline".into(),
        required,
        deprecated_v1_beta1_metadata,
        schema,
    };
    VariableStatus {
        name,
        definitions_conflict: Some(false),
        definitions: vec![definition],
    }
}
