//! In-place upgrades and certificate refreshes, which users request with upstream's annotations.
//! Progress is stored on the Machine, so any manager can resume.

mod certificates;
mod pool;
mod scope;
mod upgrade;

use std::sync::Arc;

use capyard_api::{Cluster, Machine};
use capyard_runtime::{ReconcileContext, ReconcileError};

pub(crate) use self::certificates::{LIFETIME_FORMAT_HELP, REFRESH_ANNOTATION, parse_lifetime};
pub(crate) use self::pool::{get_control_plane, inherit_release};
use self::scope::InPlaceScope;
pub(crate) use self::upgrade::{RELEASE_ANNOTATION, UPGRADE_TO_ANNOTATION};
use crate::api::CK8sConfig;
use crate::client::K8sdTransport;

pub(crate) fn reconcile(
    transport: &Arc<dyn K8sdTransport>,
    config: &CK8sConfig,
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if machine.node_name().is_none() {
        return Ok(());
    }
    let scope = InPlaceScope {
        transport,
        config,
        machine,
        cluster,
    };
    // Both operations restart the machine's services, so they never overlap. An upgrade in progress
    // has priority.
    if machine.metadata.annotation(REFRESH_ANNOTATION).is_some()
        && !upgrade::is_in_progress(machine)
    {
        pool::wait_for_refresh_slot(machine, cluster, cx)?;
        return certificates::refresh_certificates(&scope, cx);
    } else if machine.metadata.annotation(UPGRADE_TO_ANNOTATION).is_some()
        || upgrade::is_in_progress(machine)
    {
        pool::update_owner_status(machine, cluster, cx)?;
        return upgrade::reconcile_upgrade(&scope, cx);
    }
    pool::update_owner_status(machine, cluster, cx)?;
    pool::start_upgrade_if_next(machine, cluster, cx)?;
    certificates::record_expiry(&scope, cx)
}
