//! Warns about fields that have no effect. The same spec type serves the first machine, joining
//! machines, workers and three datastore types.

use capyard_api::{FieldPath, KubernetesVersion};
use capyard_findings::Finding;
use capyard_manifest::codes::IGNORED_FIELD;
use capyard_manifest::{Object, ValidationContext};

use crate::api::CK8sConfigSpec;
use crate::snap::DQLITE;

/// Each field of `controlPlane` that applies to only one datastore type, with that type.
const DATASTORE_FIELDS: [(&str, &str); 5] = [
    ("etcdPort", "etcd"),
    ("etcdPeerPort", "etcd"),
    ("k8sDqlitePort", DQLITE),
    ("ExtraK8sDqliteArgs", DQLITE),
    ("datastoreServersSecretRef", "external"),
];

/// The fields that `k8s bootstrap` accepts and `k8s join-cluster` does not.
const BOOTSTRAP_ONLY_FIELDS: [&str; 7] = [
    "initConfig",
    "controlPlane.cloudProvider",
    "controlPlane.nodeTaints",
    "controlPlane.etcdPort",
    "controlPlane.etcdPeerPort",
    "controlPlane.k8sDqlitePort",
    "controlPlane.datastoreServersSecretRef",
];

/// Reports fields that another field overrides.
pub(super) fn check_overridden_fields(
    context: &mut ValidationContext,
    base_path: &FieldPath,
    spec: &CK8sConfigSpec,
) {
    const CONFLICT_MESSAGE: &str = "content and contentFrom are mutually exclusive";
    for (index, _) in spec
        .files
        .iter()
        .enumerate()
        .filter(|(_, file)| file.content_from.is_some())
    {
        context.warn_if_ignored(
            base_path.key("files").index(index).key("content"),
            CONFLICT_MESSAGE,
            "remove content or contentFrom",
        );
    }
    if !spec.bootstrap_config.content.is_empty() {
        context.warn_if_ignored(
            base_path.join("bootstrapConfig.contentFrom"),
            CONFLICT_MESSAGE,
            "remove content or contentFrom",
        );
    }
    if spec.version.parse::<KubernetesVersion>().is_err() {
        context.warn_if_ignored(
            base_path.key("version"),
            "the value is not a Kubernetes version; the Machine's version is used",
            "remove version",
        );
    }
}

pub(super) fn check_control_plane_fields(context: &mut ValidationContext, base_path: &FieldPath) {
    let message = "only workers run k8s-apiserver-proxy";
    let help = "move ExtraK8sAPIServerProxyArgs to the workers' CK8sConfigTemplate";
    context.warn_if_ignored(base_path.key("ExtraK8sAPIServerProxyArgs"), message, help);

    let Some(previous) = context
        .previous()
        .filter(|previous| previous.get("status.initialized") == true)
    else {
        return;
    };
    let subject = context.subject;
    for path in BOOTSTRAP_ONLY_FIELDS.map(|field| base_path.join(field)) {
        if (subject.is_set(&path) || previous.is_set(&path))
            && subject.get(&path) != previous.get(&path)
        {
            let message = "this field applies only at cluster creation; changing it only replaces the machines";
            let finding = Finding::warning(IGNORED_FIELD, message)
                .help("use `k8s set`, or create a new cluster");
            context.report(path, finding);
        }
    }
}

pub(super) fn check_datastore_fields(
    context: &mut ValidationContext,
    base_path: &FieldPath,
    datastore: &str,
) {
    for (field, field_datastore) in DATASTORE_FIELDS
        .into_iter()
        .filter(|(_, field_datastore)| *field_datastore != datastore)
    {
        let message = format!(
            "this field applies to the datastore {field_datastore}, and the cluster's is {datastore}"
        );
        context.warn_if_ignored(
            base_path.key("controlPlane").key(field),
            &message,
            "remove this field, or set controlPlane.datastoreType",
        );
    }
}

pub(super) fn check_worker_fields(context: &mut ValidationContext, template: &Object) {
    let base_path = FieldPath::from("spec.template.spec");
    let settings = template
        .get(base_path.key("controlPlane"))
        .as_object()
        .into_iter()
        .flat_map(|object| object.keys());
    // The microcluster fields are exempt, because a worker also runs k8sd.
    let settings = settings
        .filter(|field| !field.starts_with("microcluster"))
        .map(|field| base_path.key("controlPlane").key(field));
    for path in settings.chain([
        base_path.key("bootstrapConfig"),
        base_path.key("initConfig"),
    ]) {
        context.warn_if_ignored_in_object(
            template,
            path,
            "a worker does not use this field",
            "set this field in the CK8sControlPlane",
        );
    }
}
