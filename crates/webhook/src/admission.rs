//! The mutating webhook, which defaults and validates an object in the API version of the request.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::crd::CrdDefinition;
use capyard_api::json::iter_items;
use capyard_api::names::{annotation, group};
use capyard_api::{Cluster, ClusterClass, Resource};
use capyard_findings::{Finding, Severity, to_printable};
use capyard_kube_client::raw_json::RawResource;
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_manifest::{Document, Object, ObjectKey, ObjectSet, Scheme};
use capyard_runtime::run_blocking;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::online_validation::{ContractVersions, validate_online};
use crate::review::{Request, build_denial};

/// Limits how long fetching other objects for validation may delay a request.
const LIVE_VALIDATION_TIMEOUT: Duration = Duration::from_secs(3);
/// The fields that hold user input. An update that changes none of them is not validated.
const USER_FIELD_POINTERS: [&str; 3] = ["/spec", "/metadata/labels", "/metadata/annotations"];

/// Builds the MutatingWebhookConfiguration for the kinds of `scheme`. `client_config` tells the
/// API server how to reach the manager.
pub fn build_admission_configuration(scheme: &Scheme, client_config: &Value) -> Value {
    let build_rule = |definition: &CrdDefinition| {
        let kind = &definition.kind;
        let mut resources = vec![kind.plural.to_string()];
        // Any replica count is valid for a core kind, but not for a control plane.
        if definition.is_scalable() && kind.group != group::CORE {
            resources.push(format!("{}/scale", kind.plural));
        }
        let operations = ["CREATE", "UPDATE"];
        json!({ "apiGroups": [kind.group], "apiVersions": ["*"], "resources": resources, "operations": operations })
    };
    let mut webhooks = vec![json!({
        "name": "admission.capyard.io",
        "clientConfig": client_config,
        "rules": scheme.definitions().map(build_rule).collect::<Vec<_>>(),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        // Also validate the changes that other webhooks make.
        "reinvocationPolicy": "IfNeeded",
    })];
    if scheme.find_definition(group::CORE, "Cluster").is_some() {
        webhooks.extend([
            crate::deletion_protection::build_webhook(client_config),
            crate::deletion_protection::build_custom_group_webhook(client_config),
            crate::namespace_protection::build_webhook(client_config),
        ]);
    }
    webhooks.push(crate::crd_protection::build_webhook(scheme, client_config));
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": { "name": "capyard" },
        "webhooks": webhooks,
    })
}

/// Returns the admission response for a create or an update, or `None` if `request` is malformed.
pub(crate) async fn review_write(
    api: &KubeClient,
    scheme: &Scheme,
    contracts: &ContractVersions,
    request: Request<'_>,
) -> Option<Value> {
    let Request {
        resource,
        sub_resource,
        namespace,
        name,
        object,
        old_object,
        ..
    } = request;
    // Allow an update that changes only, for example, finalizers or owner references.
    if object.as_ref().map(get_user_fields) == old_object.as_ref().map(get_user_fields) {
        return object.map(|_| json!({ "allowed": true }));
    }
    let mut object = object?.to_value().ok()?;
    let mut old_object = old_object.map(|old| old.to_value()).transpose().ok()?;
    let is_requested = |definition: &&CrdDefinition| {
        resource["group"] == *definition.kind.group
            && resource["resource"] == *definition.kind.plural
    };
    let definition = scheme.definitions().find(is_requested)?;
    let is_scale = sub_resource == "scale";
    if is_scale {
        let scaled = api
            .get(&ObjectRef::new(definition.kind.clone(), &namespace, &name))
            .await
            .ok()??;
        let replicas = object["spec"]["replicas"].as_i64().unwrap_or(0);
        object = old_object.insert(scaled).clone();
        json_patch::merge(&mut object, &json!({ "spec": { "replicas": replicas } }));
    }

    let load = |value: &Value, previous: Option<&Object>| {
        scheme.load_object(Document::from_value(value.clone()), previous)
    };
    let previous = old_object.as_ref().map(|old| load(old, None).0);
    let (subject, mut findings) = load(&object, previous.as_ref());
    // Store the object as it will be read back, so that reapplying the same manifest is a no-op.
    let get_contract_version = |group: &str, kind: &str| contracts.get_version(group, kind);
    let admitted = definition.convert_to_version(
        subject.value.clone(),
        subject.document.api_version(),
        &get_contract_version,
    );

    if previous
        .as_ref()
        .is_none_or(|previous| !has_same_user_fields(&previous.value, &subject.value))
    {
        findings.extend(scheme.validate_schema(&subject));
        let Some(rule_findings) = validate_object(api, scheme, contracts, subject, previous).await
        else {
            return Some(build_denial(
                "listing the Clusters that may use this class failed or timed out; try again"
                    .into(),
            ));
        };
        findings.extend(rule_findings);
    }
    if old_object.is_none() && !object["metadata"]["annotations"][annotation::PAUSE_OWNER].is_null()
    {
        // A restore or a move recreates an object that was already admitted, possibly by an earlier
        // release.
        for finding in &mut findings {
            finding.is_refused = false;
        }
    }
    if let Some(old) = old_object.filter(|_| findings.iter().any(|finding| finding.is_refused)) {
        // An error that the old object already had must not prevent a partial fix or a deletion.
        let old = load(&old, None).0;
        let mut objects = ObjectSet::default();
        let mut existing_findings = scheme.validate_schema(&old);
        objects.add(old);
        existing_findings.extend(run_blocking(|| scheme.validate_objects(&objects)));
        for finding in &mut findings {
            finding.is_refused &= !existing_findings.contains(finding);
        }
    }

    let mut response = build_validation_response(definition, &name, findings);
    let patch = json_patch::diff(&object, &admitted);
    if response["allowed"] == true && !is_scale && !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
    }
    Some(response)
}

/// Returns the JSON text of each user field. The API server serialises equal values identically, so
/// the text can be compared without parsing.
fn get_user_fields<'a>(object: &RawResource<'a>) -> [Option<&'a str>; 3] {
    USER_FIELD_POINTERS.map(|field_path| match field_path.strip_prefix("/metadata/") {
        Some(name) => object.metadata.get_text(name),
        None => object
            .other_fields
            .get_text(field_path.trim_start_matches('/')),
    })
}

fn has_same_user_fields(left: &Value, right: &Value) -> bool {
    USER_FIELD_POINTERS
        .into_iter()
        .all(|field_path| left.pointer(field_path) == right.pointer(field_path))
}

/// Runs the validation rules on `subject`. A missing referenced object is not a finding, because
/// objects are created one at a time and in any order.
///
/// Returns `None` if a rule needs the list of Clusters and that list failed or timed out, as when a
/// ClusterClass update removes something that a Cluster may use.
async fn validate_object(
    api: &KubeClient,
    scheme: &Scheme,
    contracts: &ContractVersions,
    subject: Object,
    previous: Option<Object>,
) -> Option<Vec<Finding>> {
    let needs_live = needs_live_objects(&subject, previous.as_ref());
    let mut objects = ObjectSet::default();
    objects.is_partial = true;
    objects.insert_live_object(subject.document.key(), previous);
    objects.add(subject);
    if needs_live
        && let Ok(Ok(findings)) = timeout(
            LIVE_VALIDATION_TIMEOUT,
            validate_online(api, scheme, contracts, &mut objects),
        )
        .await
    {
        return Some(findings);
    }
    let findings = run_blocking(|| scheme.validate_objects(&objects));
    (!objects
        .take_requested_keys()
        .contains(&ObjectKey::for_kind::<Cluster>()))
    .then_some(findings)
}

/// Whether to fetch other objects to validate `subject`. Only a Cluster or a ClusterClass can be
/// rejected because of them. Other kinds get warnings, which nobody reads if a controller created
/// the object, and which were already returned if only annotations change.
fn needs_live_objects(subject: &Object, previous: Option<&Object>) -> bool {
    let is_controlled = iter_items(subject.get("metadata.ownerReferences"))
        .any(|owner| owner["controller"] == true);
    let is_unchanged = |field_path| {
        previous.is_some_and(|previous| previous.get(field_path) == subject.get(field_path))
    };
    [Cluster::KIND, ClusterClass::KIND]
        .iter()
        .any(|kind| subject.document.has_kind(kind))
        || !(is_controlled || is_unchanged("spec") && is_unchanged("metadata.labels"))
}

fn build_validation_response(
    definition: &CrdDefinition,
    name: &str,
    findings: Vec<Finding>,
) -> Value {
    let format_field = |finding: &Finding| {
        finding
            .path
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default()
    };
    let format_message = |finding: &Finding| {
        let help = finding
            .help
            .as_ref()
            .map(|help| format!("; {help}"))
            .unwrap_or_default();
        to_printable(&format!("{}{help} [{}]", finding.message, finding.code)).replace('\n', " ")
    };
    let format_line = |finding: &Finding| {
        format!(
            "{}: {}",
            to_printable(&format_field(finding)),
            format_message(finding)
        )
    };
    let (errors, other_findings): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|finding| finding.is_refused);
    let warnings: Vec<_> = other_findings
        .iter()
        .filter(|finding| finding.severity != Severity::Note)
        .map(format_line)
        .collect();
    if errors.is_empty() {
        return json!({ "allowed": true, "warnings": warnings });
    }
    let kind = &definition.kind;
    let build_cause = |finding| json!({ "reason": "FieldValueInvalid", "field": format_field(finding), "message": format_message(finding) });
    let status = json!({
        "code": 422,
        "reason": "Invalid",
        "message": errors.iter().map(format_line).collect::<Vec<_>>().join("\n"),
        "details": { "group": kind.group, "kind": kind.name, "name": name, "causes": Vec::from_iter(errors.iter().map(build_cause)) },
    });
    json!({ "allowed": false, "warnings": warnings, "status": status })
}

#[cfg(test)]
mod tests {
    use capyard_kube_client::{ApiError, Body, Transport};
    use futures::future::{BoxFuture, pending};
    use http::Response;
    use tokio::io::DuplexStream;

    use super::*;

    struct UnresponsiveTransport;

    impl Transport for UnresponsiveTransport {
        fn send(
            &self,
            _: http::Request<Vec<u8>>,
        ) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
            Box::pin(pending())
        }

        fn forward_port<'a>(
            &'a self,
            _: &'a str,
            _: &'a str,
            _: u16,
        ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
            Box::pin(pending())
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn rules_do_not_occupy_an_async_worker() {
        let mut scheme = Scheme::default();
        // The rule completes only if another task can run meanwhile.
        scheme.add_contract_validator(|_| {
            let (sender, receiver) = std::sync::mpsc::channel();
            tokio::spawn(async move { sender.send(()) });
            receiver.recv_timeout(Duration::from_secs(30)).unwrap();
        });
        // The first object is validated with live objects, and the second without.
        for metadata in [
            json!({ "name": "a" }),
            json!({ "name": "b", "ownerReferences": [{ "controller": true }] }),
        ] {
            let scheme = scheme.clone();
            let review = tokio::spawn(async move {
                let object = json!({ "apiVersion": "example.com/v1", "kind": "Example", "metadata": metadata });
                let subject = scheme.load_object(Document::from_value(object), None).0;
                validate_object(
                    &KubeClient::new(UnresponsiveTransport),
                    &scheme,
                    &ContractVersions::default(),
                    subject,
                    None,
                )
                .await
            });
            assert_eq!(review.await.unwrap(), Some(Vec::new()));
        }
    }

    /// Validates a ClusterClass with `scheme`, against an API server that never responds.
    async fn validate_class_without_api_server(mut scheme: Scheme) -> Option<Vec<Finding>> {
        scheme.add_kinds([
            CrdDefinition::for_resource::<Cluster>(),
            CrdDefinition::for_resource::<ClusterClass>(),
        ]);
        let api_version = ClusterClass::KIND.api_version();
        let class = json!({ "apiVersion": api_version, "kind": "ClusterClass", "metadata": { "name": "class" } });
        let subject = scheme.load_object(Document::from_value(class), None).0;
        validate_object(
            &KubeClient::new(UnresponsiveTransport),
            &scheme,
            &ContractVersions::default(),
            subject,
            None,
        )
        .await
    }

    #[tokio::test(start_paused = true)]
    async fn validates_without_object_whose_read_times_out() {
        let mut scheme = Scheme::default();
        scheme.add_contract_validator(|context| {
            _ = context
                .objects
                .get_live_object(&ObjectKey::for_resource::<Cluster>("default", "cluster"))
        });
        assert!(validate_class_without_api_server(scheme).await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn fails_when_cluster_list_times_out() {
        let mut scheme = Scheme::default();
        scheme.add_contract_validator(|context| drop(context.objects.list_all::<Cluster>()));
        assert!(validate_class_without_api_server(scheme).await.is_none());
    }

    #[test]
    fn guards_deletion_of_labelled_objects_in_every_api_group() {
        let mut scheme = Scheme::default();
        scheme.add_kinds([CrdDefinition::for_resource::<Cluster>()]);
        let configuration = build_admission_configuration(&scheme, &json!({}));
        let webhook = iter_items(&configuration["webhooks"])
            .find(|webhook| webhook["rules"][0]["apiGroups"] == json!(["*"]))
            .unwrap();
        assert_eq!(webhook["rules"][0]["operations"], json!(["DELETE"]));
        assert_eq!(
            webhook["objectSelector"]["matchExpressions"][0]["key"],
            capyard_api::names::label::CLUSTER_NAME
        );
    }
}
