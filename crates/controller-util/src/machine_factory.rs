//! Creates and updates Machines from a template, for MachineSets and control planes.

use std::sync::Arc;

use capyard_api::contract::ContractObject;
use capyard_api::names::{annotation, label, truncate_name};
use capyard_api::{
    Bootstrap, Kind, Machine, MachineNaming, MachineSpec, MachineTemplate, ObjectMeta, ProviderRef,
    Resource, TemplateMeta,
};
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::{Value, json};

use crate::codes::{REFERENCE_KIND, TEMPLATE_INVALID};
use crate::template;

/// The template of a Machine's bootstrap config or infrastructure machine.
#[derive(Clone)]
pub struct ProviderTemplate {
    /// The kind of the object to create.
    pub kind: Kind,
    /// The labels and annotations of the object to create.
    pub metadata: TemplateMeta,
    /// The spec of the object to create.
    pub spec: Value,
}

impl ProviderTemplate {
    /// Reads the template `reference` in `namespace`, and adds the `cloned-from` annotations.
    pub fn load(
        cx: &mut ReconcileContext,
        namespace: &str,
        reference: &ProviderRef,
    ) -> Result<Self, ReconcileError> {
        let (mut metadata, spec) = cx
            .get_required_provider_object(namespace, reference)?
            .template();
        metadata.annotations.extend([
            (annotation::CLONED_FROM_NAME.into(), reference.name.clone()),
            (
                annotation::CLONED_FROM_GROUP_KIND.into(),
                format!("{}.{}", reference.kind, reference.api_group),
            ),
        ]);
        Ok(Self {
            kind: Self::resolve_object_kind(cx, reference)?,
            metadata,
            spec,
        })
    }

    /// Returns the kind of the objects created from `template`. Blocks if its kind does not end in
    /// `Template`.
    pub fn resolve_object_kind(
        cx: &mut ReconcileContext,
        template: &ProviderRef,
    ) -> Result<Kind, ReconcileError> {
        let Some(kind) = template.kind.strip_suffix("Template") else {
            let fix = format!("refer to a {}Template", template.kind);
            return Err(ReconcileError::blocked(
                REFERENCE_KIND,
                format!("{template} is not a template"),
                fix,
            ));
        };
        cx.resolve_provider_kind(&template.api_group, kind)
    }
}

/// Creates and updates the Machines of one owner.
pub struct MachineFactory<'a, Owner> {
    /// The MachineSet or control plane that controls the Machines.
    pub owner: &'a Owner,
    /// Upstream's field manager for this kind of owner, so that either implementation can take
    /// over.
    pub field_manager: &'a str,
    /// The metadata and spec of each Machine.
    pub template: MachineTemplate,
    /// The template for Machine names.
    pub naming: &'a MachineNaming,
    /// A deletion hook annotation, which is set on the Machines but not on their provider objects.
    pub deletion_hook: Option<&'a str>,
}

impl<Owner: Resource> MachineFactory<'_, Owner> {
    /// Creates the bootstrap config, the infrastructure machine and then the Machine. The Machine
    /// is last, so that no provider provisions anything after an interrupted call.
    pub fn create_machine(
        &self,
        cx: &mut ReconcileContext,
        bootstrap: Option<&ProviderTemplate>,
        infrastructure: &ProviderTemplate,
        failure_domain: Option<String>,
    ) -> Result<(), ReconcileError> {
        let name = generate_machine_name(
            self.naming,
            self.owner,
            &self.template.spec.cluster_name,
            cx,
        )?;
        if cx.get::<Machine>(self.owner.namespace(), &name)?.is_some() {
            return Err(ReconcileError::Failed(format!(
                "a Machine named {name} already exists"
            )));
        }
        let config_ref = bootstrap
            .map(|provider_template| self.create_provider_object(cx, &name, provider_template));
        let spec = MachineSpec {
            bootstrap: Bootstrap {
                config_ref,
                ..self.template.spec.bootstrap.clone()
            },
            infrastructure_ref: self.create_provider_object(cx, &name, infrastructure),
            failure_domain,
            provider_id: None,
            ..self.template.spec.clone()
        };
        cx.apply(
            self.field_manager,
            &self.build_machine(ObjectMeta::new(self.owner.namespace(), &name), spec),
        );
        Ok(())
    }

    /// Propagates the fields that change in place to `machine` and its provider objects: labels,
    /// annotations, timeouts, readiness gates and taints.
    pub fn sync_machine(
        &self,
        cx: &mut ReconcileContext,
        machine: &Machine,
    ) -> Result<(), ReconcileError> {
        let current = &machine.spec;
        let data_secret_name = current
            .bootstrap
            .data_secret_name
            .clone()
            .filter(|_| current.bootstrap.config_ref.is_none());
        let spec = MachineSpec {
            bootstrap: Bootstrap {
                config_ref: current.bootstrap.config_ref.clone(),
                data_secret_name,
            },
            infrastructure_ref: current.infrastructure_ref.clone(),
            version: current.version.clone(),
            failure_domain: current.failure_domain.clone(),
            provider_id: None,
            ..self.template.spec.clone()
        };
        if machine.is_deleting() {
            // Propagate the timeouts, because users shorten them to unblock a deletion.
            cx.patch(machine, |machine| {
                let default = machine.spec.deletion.node_deletion_timeout_seconds;
                machine.spec.deletion = spec.deletion;
                machine.spec.deletion.node_deletion_timeout_seconds = machine
                    .spec
                    .deletion
                    .node_deletion_timeout_seconds
                    .or(default);
            });
            return Ok(());
        }
        cx.apply(
            self.field_manager,
            &self.build_machine(copy_identity(machine.meta()), spec),
        );
        for reference in current
            .bootstrap
            .config_ref
            .iter()
            .chain([&current.infrastructure_ref])
        {
            if let Some(object) =
                cx.get_provider_object_with_predicate(machine.namespace(), reference)?
            {
                self.apply_provider_metadata(
                    cx,
                    object.kind.clone(),
                    copy_identity(&object.metadata),
                );
            }
        }
        Ok(())
    }

    /// Deletes the owner's objects of `kind` that none of `machines` references, which an
    /// interrupted [`Self::create_machine`] leaves behind.
    pub fn delete_orphans(
        &self,
        cx: &mut ReconcileContext,
        kind: &Kind,
        machines: &[Arc<Machine>],
    ) -> Result<(), ReconcileError> {
        for object in cx.list_owned_provider_objects(kind, self.owner)? {
            let references_object = |machine: &Arc<Machine>| {
                let mut references = machine
                    .spec
                    .bootstrap
                    .config_ref
                    .iter()
                    .chain([&machine.spec.infrastructure_ref]);
                references.any(|reference| reference.name == object.name())
            };
            if !machines.iter().any(references_object) {
                cx.delete(object.as_ref());
            }
        }
        Ok(())
    }

    /// Creates an object that the owner controls until the Machine controller adopts it.
    fn create_provider_object(
        &self,
        cx: &mut ReconcileContext,
        name: &str,
        provider_template: &ProviderTemplate,
    ) -> ProviderRef {
        let identity = ObjectMeta::new(self.owner.namespace(), name);
        let TemplateMeta {
            labels,
            annotations,
        } = provider_template.metadata.clone();
        let metadata = ObjectMeta {
            labels,
            annotations,
            ..identity.clone()
        }
        .with_label(label::CLUSTER_NAME, &self.template.spec.cluster_name)
        .with_owner(self.owner.to_controller_reference());
        let object = ContractObject {
            kind: provider_template.kind.clone(),
            metadata,
            spec: provider_template.spec.clone(),
            status: Value::Null,
        };
        cx.apply(self.field_manager, &object);
        self.apply_provider_metadata(cx, provider_template.kind.clone(), identity);
        ProviderRef::from_object(&object)
    }

    fn apply_provider_metadata(&self, cx: &mut ReconcileContext, kind: Kind, identity: ObjectMeta) {
        let object = ContractObject {
            kind,
            metadata: self.add_template_metadata(identity),
            ..ContractObject::default()
        };
        cx.apply(&format!("{}-metadata", self.field_manager), &object);
    }

    fn build_machine(&self, identity: ObjectMeta, spec: MachineSpec) -> Machine {
        let mut metadata = ObjectMeta {
            finalizers: vec![Machine::FINALIZER.into()],
            ..self.add_template_metadata(identity)
        };
        metadata
            .annotations
            .extend(self.deletion_hook.map(|hook| (hook.into(), String::new())));
        Machine {
            metadata: metadata.with_owner(self.owner.to_controller_reference()),
            spec,
            ..Machine::default()
        }
    }

    fn add_template_metadata(&self, identity: ObjectMeta) -> ObjectMeta {
        let TemplateMeta {
            labels,
            annotations,
        } = self.template.metadata.clone();
        ObjectMeta {
            labels,
            annotations,
            ..identity
        }
        .with_label(label::CLUSTER_NAME, &self.template.spec.cluster_name)
    }
}

/// Copies the namespace, name and UID. With the UID, a server-side apply to an object that was just
/// deleted fails instead of recreating it.
pub fn copy_identity(metadata: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        uid: metadata.uid.clone(),
        ..ObjectMeta::new(&metadata.namespace, &metadata.name)
    }
}

/// Returns `<prefix>-<suffix>`, truncated to the 63 characters that a host name allows.
pub fn append_suffix(prefix: &str, suffix: &str) -> String {
    truncate_name(format!("{prefix}-{suffix}"), suffix)
}

/// Replaces `.random` while a name template is rendered, so that one render serves all of an
/// owner's Machines. No valid name contains these letters. They are distinct because a template may
/// slice `.random`.
const RANDOM_PLACEHOLDER: &str = "JKQXZ";

fn generate_machine_name(
    naming: &MachineNaming,
    owner: &impl Resource,
    cluster_name: &str,
    cx: &mut ReconcileContext,
) -> Result<String, ReconcileError> {
    if naming.template.is_empty() {
        return Ok(append_suffix(owner.name(), &cx.generate_name_suffix()));
    }
    let variables = build_name_variables(&owner.kind().name, owner.name(), cluster_name);
    let pattern = template::render_in_background(&naming.template, variables, cx)?;
    pattern
        .and_then(|pattern| fill_name_pattern(&pattern, &cx.generate_name_suffix()))
        .map_err(|reason| {
            let cause = format!("spec.machineNaming.template cannot name a Machine: {reason}");
            ReconcileError::blocked(
                TEMPLATE_INVALID,
                cause,
                "use a template such as {{ .cluster.name }}-{{ .random }}",
            )
        })
}

pub(crate) fn render_name(
    template: &str,
    kind: &str,
    owner: &str,
    cluster_name: &str,
    random: &str,
) -> Result<String, String> {
    fill_name_pattern(
        &capyard_go_template::render_template(
            template,
            &build_name_variables(kind, owner, cluster_name),
        )?,
        random,
    )
}

fn build_name_variables(kind: &str, owner: &str, cluster_name: &str) -> Value {
    let owner_key: String = kind
        .chars()
        .take(1)
        .flat_map(char::to_lowercase)
        .chain(kind.chars().skip(1))
        .collect();
    json!({ "cluster": { "name": cluster_name }, owner_key: { "name": owner }, "random": RANDOM_PLACEHOLDER })
}

/// Replaces each letter of [`RANDOM_PLACEHOLDER`] in `pattern` with the letter of `random` at the
/// same index.
fn fill_name_pattern(pattern: &str, random: &str) -> Result<String, String> {
    if !pattern.contains(RANDOM_PLACEHOLDER) {
        return Err("the template lacks {{ .random }}".into());
    }
    let replace_character = |character| {
        RANDOM_PLACEHOLDER
            .find(character)
            .and_then(|index| random.chars().nth(index))
    };
    Ok(truncate_name(
        pattern
            .chars()
            .map(|character| replace_character(character).unwrap_or(character))
            .collect(),
        random,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render_machine_name(template: &str, set: &str) -> Result<String, String> {
        render_name(template, "MachineSet", set, "prod", "x7k2p")
    }

    #[test]
    fn renders_name_template() {
        assert_eq!(append_suffix("pool", "x7k2p"), "pool-x7k2p");
        assert_eq!(
            render_machine_name("{{ slice .random 1 3 }}-{{ .random }}", "pool").unwrap(),
            "7k-x7k2p"
        );
        assert_eq!(
            render_machine_name(
                "{{ .cluster.name }}.{{ .machineSet.name }}.{{ .random }}",
                "pool"
            )
            .unwrap(),
            "prod.pool.x7k2p"
        );
    }

    #[test]
    fn truncates_name_to_host_name_length() {
        let long_prefix = "a".repeat(80);
        for long_name in [
            append_suffix(&long_prefix, "x7k2p"),
            render_machine_name("{{ .random }}-{{ .machineSet.name }}", &long_prefix).unwrap(),
        ] {
            assert!(
                long_name.len() == 63 && long_name.ends_with("x7k2p"),
                "{long_name}"
            );
        }
    }

    #[test]
    fn rejects_template_without_unique_names() {
        for template in [
            "{{ .cluster.name }}",
            "{{ .clustr }}-{{ .random }}",
            "{{ .random",
        ] {
            assert!(render_machine_name(template, "pool").is_err(), "{template}");
        }
    }
}
