//! Finds the versions, fields, objects and controller settings of a fleet that capyard does not support.

use std::collections::BTreeMap;

use capyard_api::conditions::format_name_list;
use capyard_api::crd::list_versions_with_flag;
use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_api::names::label::CLUSTER_NAME;
use capyard_findings::Finding;
use capyard_manifest::codes::{IGNORED_FIELD, UNKNOWN_FIELD, UNKNOWN_VERSION, UNSUPPORTED};
use capyard_manifest::{Document, ObjectSet, Scheme};
use serde_json::{Value, json};

use crate::codes::{CONTROLLER_LOST, SETTING_LOST};
use crate::raw_object::{get_display_name, get_label, get_name};

/// Upstream's flags that affect clusters, each with capyard's fixed behaviour.
const UNSUPPORTED_FLAGS: [(&str, &str); 6] = [
    ("--namespace", "reconciles all namespaces"),
    ("--watch-filter", "reconciles all clusters"),
    (
        "--additional-sync-machine-labels",
        "syncs only the default labels to Nodes, and removes the others",
    ),
    (
        "--additional-sync-machine-annotations",
        "syncs only the default annotations to Nodes, and removes the others",
    ),
    (
        "--bootstrap-token-ttl",
        "renews a token until its machine has joined",
    ),
    (
        "--machineset-preflight-checks",
        "runs all preflight checks, unless a MachineSet's annotation skips some",
    ),
];

/// Reports `crd` if its objects may be stored in a version that `scheme` does not serve. The API
/// server rejects a CRD update that removes such a version, even if the CRD has no objects.
pub(super) fn check_stored_versions(scheme: &Scheme, crd: &Value) -> Option<Finding> {
    let storage_kind = list_versions_with_flag(crd, "storage").next()?;
    let definition = scheme.find_definition(&storage_kind.group, &storage_kind.name)?;
    let is_served = |version: &str| definition.versions().any(|served| served == version);
    let (name, storage_version) = (get_name(crd), storage_kind.version.as_ref());
    let served_versions = format_name_list(definition.versions());
    let build_error = |versions: &str| {
        Finding::error(
            UNKNOWN_VERSION,
            format!(
                "CRD {name} has objects stored as {versions}, and capyard serves only {served_versions}"
            ),
        )
    };
    if !is_served(storage_version) {
        return Some(build_error(storage_version).help(
            "update the older of capyard and the provider, or remove the provider from --controllers",
        ));
    }
    let unserved_versions = format_name_list(
        iter_items(&crd["status"]["storedVersions"])
            .map(as_str_or_empty)
            .filter(|version| !is_served(version)),
    );
    if unserved_versions.is_empty() {
        return None;
    }
    let status_patch = json!({ "status": { "storedVersions": [storage_version] } });
    Some(build_error(&unserved_versions).help(format!(
        "rewrite any objects as {storage_version} with `kubectl get {name} -A -o json | kubectl replace -f -`, \
         then run `kubectl patch crd {name} --subresource status --type merge -p '{status_patch}'`"
    )))
}

/// Reports the fields of `managed_objects` that capyard drops, rejects or ignores. `other_objects`
/// are used only to resolve references.
pub(super) fn check_fields<'a>(
    scheme: &Scheme,
    managed_objects: impl Iterator<Item = &'a Value>,
    other_objects: impl Iterator<Item = &'a Value>,
) -> Vec<Finding> {
    let load_object =
        |object: &Value| scheme.load_object(Document::from_value(object.clone()), None);
    let mut objects = ObjectSet::default();
    objects.is_partial = true;
    let (loaded_objects, load_findings): (Vec<_>, Vec<_>) =
        managed_objects.map(load_object).unzip();
    for object in loaded_objects
        .into_iter()
        .chain(other_objects.map(|object| load_object(object).0))
    {
        objects.add(object);
    }
    // Group by message, because a field of a template is repeated in each of its machines.
    let mut groups = BTreeMap::<_, (Finding, Vec<String>)>::new();
    for (object, load_findings) in objects.iter().zip(load_findings) {
        for mut finding in [
            load_findings,
            scheme.validate_schema(object),
            scheme.validate_object(object, &objects),
        ]
        .concat()
        {
            let is_status_field = finding
                .path
                .as_ref()
                .is_some_and(|path| path.overlaps(&"status".into()));
            let is_unknown = finding.code == UNKNOWN_FIELD;
            if is_status_field
                || !(is_unknown || finding.code == UNSUPPORTED || is_ignored_field(&finding))
            {
                continue;
            }
            if is_unknown {
                finding =
                    finding.help("capyard's CRD would prune this field: remove the field, or remove its controller from --controllers");
            }
            let (_, object_names) = groups
                .entry(finding.message.clone())
                .or_insert((finding, Vec::new()));
            object_names.push(get_display_name(&object.document.value));
        }
    }
    let mut findings = Vec::new();
    for (mut finding, object_names) in groups.into_values() {
        finding.message += &format!(", in {}", format_name_list(object_names));
        findings.push(finding);
    }
    findings
}

/// Returns whether `finding` is about a field that both upstream and capyard ignore.
pub(super) fn is_ignored_field(finding: &Finding) -> bool {
    finding.code == IGNORED_FIELD
}

/// Reports `objects` of one kind that capyard does not serve, and whose controller the takeover
/// stops.
pub(super) fn check_unserved_objects(objects: &[Value]) -> Finding {
    let is_extension = |object: &Value| object["kind"] == "ExtensionConfig";
    let is_in_use = |object: &Value| {
        get_label(object, CLUSTER_NAME).is_some()
            || iter_items(&object["metadata"]["finalizers"]).len() > 0
    };
    let message = format!(
        "{} would have no controller",
        format_name_list(objects.iter().map(get_display_name))
    );
    if objects.iter().any(is_extension) {
        Finding::error(CONTROLLER_LOST, message).help(
            "capyard calls no runtime extension: stop using the extension, and delete this object",
        )
    } else if objects.iter().any(is_in_use) {
        Finding::error(CONTROLLER_LOST, message)
            .help("remove the object's provider from --controllers, so that it keeps running")
    } else {
        Finding::warning(CONTROLLER_LOST, message)
            .help("no cluster uses this object, and the takeover does not change it")
    }
}

/// Warns about the flags, environment variables and sidecars of `deployment` that a takeover does
/// not carry over. Variables are not reported if `has_environment_secret`, which means that capyard
/// has its own.
pub(super) fn check_settings(deployment: &Value, has_environment_secret: bool) -> Vec<Finding> {
    let containers = iter_items(&deployment["spec"]["template"]["spec"]["containers"]);
    let build_warning = |setting: &str| {
        Finding::warning(
            SETTING_LOST,
            format!("{} has {setting}", get_display_name(deployment)),
        )
    };
    let mut findings = Vec::new();
    for argument in containers
        .clone()
        .flat_map(|container| {
            iter_items(&container["command"]).chain(iter_items(&container["args"]))
        })
        .map(as_str_or_empty)
    {
        let is_default = argument.ends_with('=') || argument == "--bootstrap-token-ttl=15m";
        if !is_default
            && let Some((flag, behaviour)) = UNSUPPORTED_FLAGS
                .iter()
                .find(|(flag, _)| argument.split('=').next() == Some(flag))
        {
            findings.push(build_warning(flag).help(format!("capyard {behaviour}")));
        }
    }
    if !has_environment_secret && containers.clone().any(has_referenced_variables) {
        let help = "add the variables that capyard needs to the Secret capyard-environment, in the namespace capyard-system";
        findings.push(build_warning("variables from a Secret or a ConfigMap").help(help));
    }
    // Older manifests run Ironic in the Bare Metal Operator's pod.
    for name in containers
        .map(|container| as_str_or_empty(&container["name"]))
        .filter(|name| name.contains("ironic"))
    {
        findings.push(build_warning(&format!("the container {name}")).help(
            "the takeover stops this container too: move the container to its own Deployment",
        ));
    }
    findings
}

/// Returns whether `container` reads environment variables from a Secret or a ConfigMap.
fn has_referenced_variables(container: &Value) -> bool {
    let is_reference = |variable: &Value| {
        ["secretKeyRef", "configMapKeyRef"]
            .iter()
            .any(|key| variable["valueFrom"][key].is_object())
    };
    container["envFrom"].is_array() || iter_items(&container["env"]).any(is_reference)
}

#[cfg(test)]
mod tests {
    use capyard_findings::Severity;

    use super::*;

    fn check_machine_crd(storage_version: &str, stored_versions: &[&str]) -> Option<Finding> {
        let mut scheme = Scheme::default();
        scheme.add_kinds(capyard_api::build_crd_definitions());
        let crd = json!({
            "metadata": { "name": "machines.cluster.x-k8s.io" },
            "spec": {
                "group": "cluster.x-k8s.io",
                "names": { "kind": "Machine", "plural": "machines" },
                "versions": [{ "name": "v1alpha4" }, { "name": storage_version, "storage": true }],
            },
            "status": { "storedVersions": stored_versions },
        });
        check_stored_versions(&scheme, &crd)
    }

    #[test]
    fn rejects_unserved_storage_version() {
        let finding = check_machine_crd("v9", &["v1beta2", "v9"]).unwrap();
        assert!(finding.is_error() && finding.code == UNKNOWN_VERSION);
        assert!(
            finding.message.contains("stored as v9,"),
            "{}",
            finding.message
        );
    }

    #[test]
    fn rejects_unserved_earlier_stored_version() {
        let finding = check_machine_crd("v1beta2", &["v1alpha4", "v1beta2"]).unwrap();
        assert!(
            finding.message.contains("stored as v1alpha4,"),
            "{}",
            finding.message
        );
    }

    #[test]
    fn accepts_unserved_version_that_is_not_stored() {
        assert!(check_machine_crd("v1beta1", &["v1beta1"]).is_none());
    }

    fn get_unserved_severity(kind: &str, metadata: Value) -> Severity {
        check_unserved_objects(&[json!({ "kind": kind, "metadata": metadata })]).severity
    }

    fn list_setting_warnings(container: Value, has_environment_secret: bool) -> Vec<String> {
        let spec = json!({ "template": { "spec": { "containers": [container] } } });
        let deployment =
            json!({ "kind": "Deployment", "metadata": { "name": "capi" }, "spec": spec });
        check_settings(&deployment, has_environment_secret)
            .iter()
            .map(|finding| finding.message.clone())
            .collect()
    }

    #[test]
    fn rejects_runtime_extension() {
        assert_eq!(
            get_unserved_severity("ExtensionConfig", json!({})),
            Severity::Error
        );
    }

    #[test]
    fn rejects_unserved_object_only_if_in_use() {
        assert_eq!(
            get_unserved_severity("AWSMachine", json!({ "finalizers": ["a"] })),
            Severity::Error
        );
        assert_eq!(
            get_unserved_severity("AWSMachine", json!({})),
            Severity::Warning
        );
    }

    #[test]
    fn reports_only_flags_that_change_behaviour() {
        let arguments = [
            "--leader-elect",
            "--namespace=",
            "--bootstrap-token-ttl=15m",
            "--watch-filter=a",
        ];
        assert_eq!(
            list_setting_warnings(json!({ "args": arguments }), false),
            ["Deployment capi has --watch-filter"]
        );
    }

    #[test]
    fn reports_variables_only_without_environment_secret() {
        let expected = ["Deployment capi has variables from a Secret or a ConfigMap"];
        assert_eq!(
            list_setting_warnings(json!({ "envFrom": [] }), false),
            expected
        );
        assert_eq!(
            list_setting_warnings(json!({ "envFrom": [] }), true),
            [""; 0]
        );
    }

    #[test]
    fn reports_ironic_sidecar() {
        assert_eq!(
            list_setting_warnings(json!({ "name": "ironic" }), true),
            ["Deployment capi has the container ironic"]
        );
    }
}
