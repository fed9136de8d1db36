//! Updates that would destroy or disconnect a provisioned cluster, for every provider and
//! control-plane kind.

use capyard_api::contract::ContractObject;
use capyard_api::names::{annotation, group};
use capyard_api::{Cluster, KubernetesVersion, Machine};
use capyard_findings::Finding;
use capyard_findings::codes::VERSION_SKEW;
use capyard_manifest::codes::IMMUTABLE_FIELD;
use capyard_manifest::{Object, ValidationContext};

const INFRASTRUCTURE_REF: &str = "spec.infrastructureRef";
const CONTROL_PLANE_REF: &str = "spec.controlPlaneRef";
const ENDPOINT: &str = "spec.controlPlaneEndpoint";
/// Fields that are written into certificates and node configuration when the first machine boots.
const NETWORK_FIELDS: [&str; 4] = [
    "spec.clusterNetwork.pods.cidrBlocks",
    "spec.clusterNetwork.services.cidrBlocks",
    "spec.clusterNetwork.serviceDomain",
    "spec.clusterNetwork.apiServerPort",
];

pub(super) fn check_cluster(cluster: &Cluster, context: &mut ValidationContext) {
    let Some((previous, stored_cluster)) = context
        .previous()
        .and_then(|object| Some((object, object.parse::<Cluster>()?)))
    else {
        return;
    };
    if !stored_cluster.is_provisioned() {
        return;
    }
    for path in [INFRASTRUCTURE_REF, CONTROL_PLANE_REF] {
        let Some(referent) = previous.get_reference(path) else {
            continue;
        };
        if context.subject.get_reference(path).as_ref() == Some(&referent)
            || is_omitted(context.subject, path)
        {
            continue;
        }
        // `cluster::check_cluster` already rejects removing a reference from a Cluster without a
        // topology.
        let is_reported = context.subject.get(path).is_null() && cluster.spec.topology.is_none();
        // A reference to a control plane that never existed is a typo, and must stay correctable.
        let is_dangling = path == CONTROL_PLANE_REF
            && !stored_cluster.is_control_plane_initialized()
            && context.objects.get_live_object(&referent).is_none();
        if !is_reported && !is_dangling {
            let loss = if path == CONTROL_PLANE_REF {
                "its etcd data and its CAs"
            } else {
                "its endpoint and network"
            };
            let message = format!(
                "`{path}` must stay {referent}: the cluster is provisioned, and would lose {loss}"
            );
            let help = format!(
                "restore the reference and the name of {referent}, or create a new cluster"
            );
            context.report(path, Finding::refusal(IMMUTABLE_FIELD, message).help(help));
        }
    }
    if cluster
        .metadata
        .annotation(annotation::ALLOW_NETWORK_CHANGE)
        .is_none()
    {
        // A wrong endpoint stays correctable while the status shows that it has never responded.
        // The Cluster controller restores one that is removed.
        let is_endpoint_fixed = (stored_cluster.is_control_plane_initialized()
            || !stored_cluster.is_infrastructure_provisioned())
            && [cluster, &stored_cluster]
                .iter()
                .all(|version| version.spec.control_plane_endpoint.is_set());
        for path in NETWORK_FIELDS
            .into_iter()
            .chain(is_endpoint_fixed.then_some(ENDPOINT))
        {
            check_network_field(context, previous, path);
        }
    }
    // Without the annotation, the topology rules refuse every downgrade that is not a revert.
    if cluster
        .metadata
        .annotation(annotation::SKIP_VERSION_CHECK)
        .is_some()
        && let Some(control_plane) = previous
            .get_reference(CONTROL_PLANE_REF)
            .and_then(|key| context.objects.get_live_object(&key))
    {
        check_downgrade(context, "spec.topology.version", control_plane);
    }
}

/// Whether `subject` is a manifest without `path`, which another field manager may own. The dry run
/// decides then: admission receives the merged object, which has a UID.
fn is_omitted(subject: &Object, path: &str) -> bool {
    subject.get(path).is_null() && subject.get_str("metadata.uid").is_none()
}

fn check_network_field(context: &mut ValidationContext, previous: &Object, path: &str) {
    let [old_value, new_value] = [previous, context.subject].map(|object| match object.get(path) {
        value if object.is_set(path) => value.to_string(),
        _ if path.ends_with("serviceDomain") => r#""cluster.local""#.into(),
        _ if path.ends_with("apiServerPort") => "6443".into(),
        _ => "unset".into(),
    });
    if old_value != new_value && !is_omitted(context.subject, path) {
        let message = format!(
            "`{path}` cannot change from {old_value} to {new_value}: the cluster is provisioned"
        );
        let help = format!(
            "restore the previous value of `{path}`, or create a new cluster. If you migrate the nodes yourself, annotate the Cluster with {}",
            annotation::ALLOW_NETWORK_CHANGE
        );
        context.report(path, Finding::refusal(IMMUTABLE_FIELD, message).help(help));
    }
}

/// Rejects a new `spec.infrastructureRef`, which would orphan the instance in `spec.providerID`.
pub(super) fn check_machine(_: &Machine, context: &mut ValidationContext) {
    let is_retargeted = |previous: &Object| {
        previous.get_str("spec.providerID").is_some()
            && previous.get_reference(INFRASTRUCTURE_REF)
                != context.subject.get_reference(INFRASTRUCTURE_REF)
    };
    if context.previous().is_some_and(is_retargeted) {
        context.check_immutable(
            INFRASTRUCTURE_REF,
            "restore the previous spec.infrastructureRef; for another instance, create a new Machine",
        );
    }
}

/// Rejects a downgrade of a control plane of any kind, which is read by the provider contract.
pub(super) fn check_control_plane(context: &mut ValidationContext) {
    let document = &context.subject.document;
    let key = document.key();
    let is_referenced =
        |cluster: &Object| cluster.get_reference(CONTROL_PLANE_REF).as_ref() == Some(&key);
    if (document.group() == group::CONTROL_PLANE
        || context
            .objects
            .find_referring_cluster(&key)
            .is_some_and(is_referenced))
        && let Some(previous) = context.previous()
    {
        check_downgrade(context, "spec.version", previous);
    }
}

/// Refuses to lower the minor version at `path` below the oldest that `control_plane` runs. While
/// one machine still runs the older minor version, the change is the revert of an unfinished
/// upgrade.
fn check_downgrade(context: &mut ValidationContext, path: &str, control_plane: &Object) {
    let versions = [context.previous(), Some(context.subject)]
        .map(|object| parse_release(object?.get_str(path)?));
    let ([Some(old_release), Some(new_release)], Some(control_plane)) =
        (versions, control_plane.parse::<ContractObject>())
    else {
        return;
    };
    let is_initialized = control_plane.is_control_plane_initialized()
        || control_plane
            .metadata
            .annotation(annotation::INITIALIZED)
            .is_some();
    let running_release = control_plane
        .running_version()
        .and_then(parse_release)
        .unwrap_or(old_release);
    if is_initialized && new_release < old_release && new_release < running_release {
        let ((major, minor), (new_major, new_minor)) = (running_release, new_release);
        let message = format!(
            "the control plane runs v{major}.{minor}, and Kubernetes does not support a downgrade to v{new_major}.{new_minor}"
        );
        let help = format!("use v{major}.{minor} or later, or create a new cluster");
        context.report(path, Finding::refusal(VERSION_SKEW, message).help(help));
    }
}

/// Returns the major and minor version. A managed service may omit the patch number.
fn parse_release(version: &str) -> Option<(u64, u64)> {
    let parsed_version = version
        .parse::<KubernetesVersion>()
        .or_else(|_| format!("{version}.0").parse());
    parsed_version.ok().map(|version| version.major_minor())
}
