//! Records when a cluster's certificates expire, and when a Machine must be replaced for that.

use capyard_api::builtin::Secret;
use capyard_api::names::annotation::{CA_EXPIRY, CERTIFICATES_EXPIRY};
use capyard_api::names::secret;
use capyard_api::{Machine, Resource};
use capyard_pki::Certificate;
use capyard_runtime::{ReconcileContext, ReconcileError};
use jiff::{SignedDuration, Timestamp};

use crate::{ControlPlaneScope, Distribution};

/// Annotates the control plane with the CA's expiry date, and each Machine's bootstrap config with
/// the expiry date of that Machine's certificates, as upstream does.
pub(crate) fn record_expiry_dates<D: Distribution>(
    distribution: &D,
    scope: &ControlPlaneScope<D::ControlPlane>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let parse_expiry = |ca: &Secret| {
        Some(
            Certificate::from_pem(ca.get_str(secret::CERTIFICATE)?)
                .ok()?
                .expiry(),
        )
    };
    if let Some(ca) = cx.get::<Secret>(
        scope.cluster.namespace(),
        &secret::format_ca_name(scope.cluster.name()),
    )? && let Some(date) = cx.parse_secret(&ca, "ca-expiry", parse_expiry)?
    {
        cx.patch_metadata(scope.control_plane, |meta| {
            meta.set_annotation(CA_EXPIRY, Some(date.to_string()))
        });
        cx.record_certificate_expiry(scope.cluster, "ca", date);
    }
    if let Some(earliest_expiry) = scope
        .machines
        .iter()
        .filter_map(|machine| machine.status.certificates_expiry_date)
        .min()
    {
        cx.record_certificate_expiry(scope.cluster, "control-plane", earliest_expiry);
    }
    let lacks_expiry_date = |machine: &Machine| {
        machine.status.certificates_expiry_date.is_none()
            && machine.node_name().is_some()
            && !machine.is_deleting()
    };
    for machine in scope
        .machines
        .iter()
        .filter(|machine| lacks_expiry_date(machine))
    {
        if let Some(config_ref) = &machine.spec.bootstrap.config_ref
            && let Some(config) =
                cx.get_provider_object_with_predicate(machine.namespace(), config_ref)?
            && config.metadata.annotation(CERTIFICATES_EXPIRY).is_none()
            && let Some(date) = distribution.get_certificates_expiry(scope, machine, cx)
        {
            cx.set_annotation(config.as_ref(), CERTIFICATES_EXPIRY, date.to_string());
        }
    }
    Ok(())
}

/// Returns the time `days` before the certificates of `machine` expire. Returns `None` if that is
/// at most one hour after its creation, because each replacement would then be replaced
/// immediately.
pub(crate) fn get_replacement_time(machine: &Machine, days: i32) -> Option<Timestamp> {
    let replacement_time = machine
        .status
        .certificates_expiry_date?
        .checked_sub(SignedDuration::from_hours(24 * i64::from(days)))
        .ok()?;
    (replacement_time.duration_since(machine.metadata.creation_timestamp?)
        > SignedDuration::from_hours(1))
    .then_some(replacement_time)
}
