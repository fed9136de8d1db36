//! The MachineSet preflight checks, without which a new worker could fail to join.

use capyard_api::names::annotation;
use capyard_api::{Cluster, KubernetesVersion, MachineSet, Resource};
use capyard_findings::codes::VERSION_SKEW;
use capyard_runtime::{ReconcileContext, ReconcileError};

/// The values that the annotation for skipping preflight checks accepts.
pub(crate) const CHECK_NAMES: [&str; 5] = [
    "All",
    CONTROL_PLANE_IS_STABLE,
    KUBERNETES_SKEW,
    KUBEADM_SKEW,
    "ControlPlaneVersionSkew",
];
const CONTROL_PLANE_IS_STABLE: &str = "ControlPlaneIsStable";
const KUBERNETES_SKEW: &str = "KubernetesVersionSkew";
const KUBEADM_SKEW: &str = "KubeadmVersionSkew";

/// How many minor versions a kubelet may be behind its API server.
const MAX_KUBELET_MINOR_SKEW: u64 = 3;

/// If the versions violate Kubernetes' skew policy, returns how `workers` relates to
/// `control_plane`, such as "newer than", and the fix.
pub(crate) fn find_version_skew(
    workers: &KubernetesVersion,
    control_plane: &KubernetesVersion,
) -> Option<(String, &'static str)> {
    let (major, minor) = control_plane.major_minor();
    match workers.major_minor() {
        release if release > (major, minor) => {
            Some(("newer than".into(), "upgrade the control plane first"))
        }
        release if release < (major, minor.saturating_sub(MAX_KUBELET_MINOR_SKEW)) => Some((
            format!("more than {MAX_KUBELET_MINOR_SKEW} minor versions behind"),
            "upgrade the workers",
        )),
        _ => None,
    }
}

/// Waits or blocks unless `set` may create Machines.
pub(crate) fn run_checks(
    set: &MachineSet,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let spec = &set.spec.template.spec;
    let bootstrap = spec.bootstrap.config_ref.as_ref();
    let template = bootstrap
        .map(|reference| cx.get_provider_object(set.namespace(), reference))
        .transpose()?
        .flatten();
    let skip_lists = [Some(set.meta()), template.as_deref().map(Resource::meta)]
        .map(|metadata| metadata?.annotation(annotation::SKIP_PREFLIGHT_CHECKS));
    let is_enabled = |check| {
        !skip_lists
            .iter()
            .flatten()
            .flat_map(|list| list.split(','))
            .any(|name| [check, "All"].contains(&name.trim()))
    };

    let Some(reference) = cluster
        .spec
        .control_plane_ref
        .as_ref()
        .filter(|_| is_enabled("All"))
    else {
        return Ok(());
    };
    let Some(control_plane) = cx.get_provider_object(cluster.namespace(), reference)? else {
        return Err(ReconcileError::waiting(reference));
    };
    let parse_version = |text: Option<&str>| text?.parse::<KubernetesVersion>().ok();
    let Some(control_plane_version) = parse_version(control_plane.version()) else {
        return Ok(());
    };
    if is_enabled(CONTROL_PLANE_IS_STABLE) {
        match control_plane.running_version() {
            None => {
                return Err(ReconcileError::waiting(format_args!(
                    "{reference} to be initialised"
                )));
            }
            running
                if parse_version(running)
                    .is_some_and(|running| !running.has_reached(&control_plane_version)) =>
            {
                return Err(ReconcileError::waiting(format_args!(
                    "{reference} to finish its upgrade to {control_plane_version}"
                )));
            }
            _ => {}
        }
    }

    let Some(worker_version) = parse_version(spec.version.as_deref()) else {
        return Ok(());
    };
    let uses_kubeadm = bootstrap.is_some_and(|reference| reference.kind == "KubeadmConfigTemplate");
    let (cause, fix) = match find_version_skew(&worker_version, &control_plane_version)
        .filter(|_| is_enabled(KUBERNETES_SKEW))
    {
        Some((relation, fix)) => (
            format!(
                "workers on {worker_version} would be {relation} the control plane's {control_plane_version}"
            ),
            fix,
        ),
        None if uses_kubeadm
            && is_enabled(KUBEADM_SKEW)
            && worker_version.major_minor() != control_plane_version.major_minor() =>
        {
            (
                format!(
                    "kubeadm {worker_version} cannot join a control plane on {control_plane_version}"
                ),
                "set the workers' version to the control plane's version",
            )
        }
        None => return Ok(()),
    };
    Err(ReconcileError::blocked(VERSION_SKEW, cause, fix))
}
