//! Reports which component made kubeadm fail on a machine.
//!
//! A script prints that component's errors to cloud-init's log, or with Ignition to the journal. A
//! joining control-plane machine has an admin kubeconfig by then, so it also stores the errors on
//! its bootstrap token's Secret. The manager can read that on every provider and without a Node,
//! and it expires with the token.

use capyard_api::builtin::Secret;
use capyard_api::{Cluster, Resource};
use capyard_control_plane::diagnosis::{ERROR_LINE_PATTERN, QUOTED_LINE_COUNT};
use capyard_runtime::ReconcileContext;

use super::discovery::{GENERATED_TOKEN_ANNOTATION, NAMESPACE};
use crate::api::KubeadmConfig;

pub(super) const SCRIPT_PATH: &str = "/run/kubeadm/report-failure.sh";
const JOIN_FAILURE_ANNOTATION: &str = "capyard.io/join-failure";

pub(super) fn render_script() -> String {
    include_str!("report-failure.sh")
        .replace("@ERROR_LINE_PATTERN@", ERROR_LINE_PATTERN)
        .replace("@QUOTED_LINE_COUNT@", &QUOTED_LINE_COUNT.to_string())
        .replace("@ANNOTATION@", JOIN_FAILURE_ANNOTATION)
}

/// Returns the ID of the token that only this control-plane machine uses. Returns `None` for a
/// user-supplied token, which may be shared.
pub(super) fn get_token_id(config: &KubeadmConfig) -> Option<&str> {
    let join = &config.spec.join_configuration;
    join.control_plane
        .as_ref()
        .and(config.meta().annotation(GENERATED_TOKEN_ANNOTATION))?;
    let (id, _) = join
        .discovery
        .bootstrap_token
        .token
        .as_deref()?
        .split_once('.')?;
    id.bytes()
        .all(|byte| byte.is_ascii_alphanumeric())
        .then_some(id)
}

pub(crate) fn read_report(
    config: &KubeadmConfig,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Option<String> {
    let name = format!("bootstrap-token-{}", get_token_id(config)?);
    let token = cx
        .get_workload_cluster(cluster)
        .ok()?
        .get::<Secret>(cx, NAMESPACE, &name)
        .ok()??;
    token
        .metadata
        .annotation(JOIN_FAILURE_ANNOTATION)
        .map(Into::into)
}
