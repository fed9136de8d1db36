//! Rejects the deletion of a served CRD whose objects are in use. The API server would delete those
//! objects without calling admission.

use capyard_api::conditions::format_name_list;
use capyard_api::contract::ContractObject;
use capyard_api::{Kind, Resource};
use capyard_kube_client::{KubeClient, ListParams};
use capyard_manifest::Scheme;
use serde_json::{Value, json};

use crate::review::build_denial;

pub(crate) const CRD_GROUP: &str = "apiextensions.k8s.io";

fn format_crd_name(kind: &Kind) -> String {
    format!("{}.{}", kind.plural, kind.group)
}

/// `client_config` is how the API server reaches the manager.
pub(crate) fn build_webhook(scheme: &Scheme, client_config: &Value) -> Value {
    let crd_names = Value::from_iter(
        scheme
            .definitions()
            .map(|definition| format_crd_name(&definition.kind)),
    );
    json!({
        "name": "crds.capyard.io",
        "clientConfig": client_config,
        "rules": [{ "apiGroups": [CRD_GROUP], "apiVersions": ["*"], "resources": ["customresourcedefinitions"], "operations": ["DELETE"] }],
        "matchConditions": [{ "name": "is-served", "expression": format!("oldObject.metadata.name in {crd_names}") }],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        // `uninstall` and `install --give-back` delete unused CRDs while no manager runs.
        "failurePolicy": "Ignore",
    })
}

/// Returns the admission response for the deletion of the CRD `crd_name`.
pub(crate) async fn review_deletion(api: &KubeClient, scheme: &Scheme, crd_name: &str) -> Value {
    let mut kinds = scheme.definitions().map(|definition| &definition.kind);
    let Some(kind) = kinds.find(|kind| format_crd_name(kind) == crd_name) else {
        return json!({ "allowed": true });
    };
    // A finalizer marks an object whose deletion destroys something outside the API server.
    let has_finalizers = |object: &ContractObject| !object.metadata.finalizers.is_empty();
    match api
        .list_as::<ContractObject>(&ListParams {
            metadata_only: true,
            ..ListParams::all(kind.clone())
        })
        .await
    {
        Ok(objects) if !objects.iter().any(has_finalizers) => json!({ "allowed": true }),
        Ok(mut objects) => {
            objects.retain(has_finalizers);
            let names = format_name_list(
                objects
                    .iter()
                    .map(|object| format!("{}/{}", object.namespace(), object.name())),
            );
            build_denial(format!(
                "deleting the CRD {crd_name} would delete {kind} {names}; delete the clusters first"
            ))
        }
        // The manager has no permission on the kind, or the version is not served, so another
        // controller owns it.
        Err(error) if matches!(error.code(), Some(403 | 404)) => json!({ "allowed": true }),
        Err(error) => build_denial(format!(
            "cannot list the objects of the CRD {crd_name}: {error}; try again"
        )),
    }
}
