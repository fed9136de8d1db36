//! Resolves the references between objects by the provider contract, for any provider's kinds.

use capyard_api::json::iter_items;
use capyard_api::names::group;
use capyard_api::{Cluster, Resource};
use capyard_manifest::{Object, ObjectKey, Scheme, ValidationContext};

/// The role of the object that a reference must point to.
#[derive(Clone, Copy, PartialEq)]
pub enum ReferenceRole {
    /// An infrastructure cluster.
    ClusterInfrastructure,
    /// A control plane.
    ControlPlane,
    /// A bootstrap config, or its template.
    Bootstrap { is_template: bool },
    /// An infrastructure machine or machine pool, or its template.
    Machine { is_template: bool },
    /// The template of an external remediation request.
    Remediation,
}

/// Lists the paths at which `object` may have a reference, each with its role.
pub fn list_references(object: &Object, scheme: &Scheme) -> Vec<(&'static str, ReferenceRole)> {
    let list_machine_references = |bootstrap, infrastructure, is_template| {
        vec![
            (bootstrap, ReferenceRole::Bootstrap { is_template }),
            (infrastructure, ReferenceRole::Machine { is_template }),
        ]
    };
    let list_template_references = |is_template| {
        list_machine_references(
            "spec.template.spec.bootstrap.configRef",
            "spec.template.spec.infrastructureRef",
            is_template,
        )
    };
    match (object.document.group(), object.document.kind()) {
        (group::CORE, "Cluster") => {
            vec![
                (
                    "spec.infrastructureRef",
                    ReferenceRole::ClusterInfrastructure,
                ),
                ("spec.controlPlaneRef", ReferenceRole::ControlPlane),
            ]
        }
        (group::CORE, "Machine") => {
            list_machine_references("spec.bootstrap.configRef", "spec.infrastructureRef", false)
        }
        (group::CORE, "MachineSet" | "MachineDeployment") => list_template_references(true),
        (group::CORE, "MachinePool") => list_template_references(false),
        (group::CORE, "MachineHealthCheck") => {
            vec![("spec.remediation.templateRef", ReferenceRole::Remediation)]
        }
        (group::CONTROL_PLANE, _) => scheme
            .extensions
            .iter_machine_template_paths()
            // Some third-party control planes use the same path as a Machine.
            .chain(["spec.infrastructureRef"])
            .map(|path| (path, ReferenceRole::Machine { is_template: true }))
            .collect(),
        _ => Vec::new(),
    }
}

/// Returns the path and key of the infrastructure machine template that a worker group or control
/// plane references. Returns `None` if a controller manages `object`.
pub fn find_machine_template(
    object: &Object,
    scheme: &Scheme,
) -> Option<(&'static str, ObjectKey)> {
    let mut paths = list_references(object, scheme)
        .into_iter()
        .filter(|(_, role)| *role == ReferenceRole::Machine { is_template: true });
    paths
        .find_map(|(path, _)| Some((path, object.get_reference(path)?)))
        .filter(|_| !is_controlled(object))
}

/// Returns the key of a MachineDeployment's bootstrap config template, or of a MachinePool's
/// bootstrap config, if its kind is `T`.
pub fn find_config_template<T: Resource>(deployment: &Object) -> Option<ObjectKey> {
    deployment
        .get_reference("spec.template.spec.bootstrap.configRef")
        .filter(|key| key.has_kind(&T::KIND))
}

/// Finds the Cluster that the validated object names in `spec.clusterName` or is referenced by.
pub fn find_cluster<'a>(context: &ValidationContext<'a>) -> Option<&'a Object> {
    let named_cluster = get_cluster_key(context.subject).and_then(|key| context.objects.find(&key));
    named_cluster.or_else(|| {
        context
            .objects
            .find_referring_cluster(&context.subject.document.key())
    })
}

/// Returns whether a controller other than a Cluster manages `object`, and so is responsible for
/// its references.
pub fn is_controlled(object: &Object) -> bool {
    let mut owners = iter_items(object.get("metadata.ownerReferences"));
    owners.any(|owner| owner["controller"] == true && owner["kind"] != "Cluster")
}

/// Returns the key of the Cluster in `spec.clusterName`, if `object` has a core kind.
pub fn get_cluster_key(object: &Object) -> Option<ObjectKey> {
    let name = object
        .get_str("spec.clusterName")
        .filter(|_| object.document.group() == group::CORE)?;
    Some(ObjectKey::for_resource::<Cluster>(
        object.document.namespace(),
        name,
    ))
}
