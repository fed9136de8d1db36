//! Records the expiry date of a machine's certificates, and refreshes them on request.

use std::ops::RangeInclusive;
use std::time::Duration;

use capyard_api::names::annotation::CERTIFICATES_EXPIRY;
use capyard_api::{Machine, Resource};
use capyard_controller_util::cluster::get_endpoint;
use capyard_findings::Failure;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_pki::ServingNames;
use capyard_runtime::{Action, ActionKey, ActionState, ReconcileContext, ReconcileError};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::scope::{DONE, FAILED, IN_PROGRESS, InPlaceScope, set_annotations};
use crate::client::{ControlPlaneClients, K8sdClient, Token};
use crate::controllers::secrets::Tokens;
use crate::controllers::user_config::load_user_config;
use crate::snap::build_serving_names;

pub(crate) const REFRESH_ANNOTATION: &str = "v1beta2.k8sd.io/refresh-certificates";
const STATUS_ANNOTATION: &str = "v1beta2.k8sd.io/refresh-certificates-status";

pub(crate) const LIFETIME_FORMAT_HELP: &str =
    "set the annotation to an integer with the unit y, mo, d, h, m or s, such as 1y";

/// Parses a certificate lifetime such as `1y` into seconds. Returns `None` for zero, overflow or
/// invalid syntax.
pub(crate) fn parse_lifetime(text: &str) -> Option<u32> {
    let (count, unit) = text.split_at(text.find(|character: char| !character.is_ascii_digit())?);
    let units = [
        ("y", 365 * 86400),
        ("mo", 30 * 86400),
        ("d", 86400),
        ("h", 3600),
        ("m", 60),
        ("s", 1),
    ];
    count
        .parse::<u32>()
        .ok()?
        .checked_mul(units.into_iter().find(|(name, _)| *name == unit)?.1)
        .filter(|seconds| *seconds > 0)
}

/// Sets the expiry annotation if it is missing. A failure to read the date is ignored, because
/// nothing depends on it.
pub(super) fn record_expiry(
    scope: &InPlaceScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if scope
        .machine
        .metadata
        .annotation(CERTIFICATES_EXPIRY)
        .is_none()
        && let Ok(k8sd) = scope.create_client(cx)
        && let ActionState::Done(expires_at) =
            cx.start_action(ActionKey::new(scope.build_key("expiry")), ReadExpiry(k8sd))
    {
        set_annotations(
            scope.machine,
            &[(CERTIFICATES_EXPIRY, Some(&expires_at.to_string()))],
            cx,
        );
    }
    Ok(())
}

/// Refreshes the certificates. A refresh that a manager crash interrupted restarts from the
/// beginning.
pub(super) fn refresh_certificates(
    scope: &InPlaceScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let InPlaceScope {
        config,
        machine,
        cluster,
        transport,
    } = *scope;
    let seconds = machine
        .metadata
        .annotation(REFRESH_ANNOTATION)
        .and_then(parse_lifetime)
        .ok_or_else(|| {
            ReconcileError::blocked(
                INVALID_VALUE,
                format!(
                    "the annotation refresh-certificates of {} is not a valid lifetime",
                    machine.display_name()
                ),
                LIFETIME_FORMAT_HELP,
            )
        })?;
    let k8sd = scope.create_client(cx)?;
    let role = if machine.is_control_plane() {
        // k8sd replaces the whole SAN list, so every existing name must be included.
        Role::Server(build_serving_names(
            &get_endpoint(cluster)?,
            &config.spec,
            &load_user_config(config, machine, cx)?,
        ))
    } else {
        let token = Token::for_cluster(Tokens::load(cluster, cx)?.get_cluster_token()?);
        let machines = cx.list_by_cluster::<Machine>(cluster)?;
        Role::Worker(ControlPlaneClients::from_machines(
            transport, &k8sd.api, &token, &machines, cx,
        )?)
    };
    let key = scope.build_key(&format!(
        "certificates/{seconds}/{}",
        machine
            .metadata
            .annotation(CERTIFICATES_EXPIRY)
            .unwrap_or_default()
    ));
    let progress = cx.start_action(
        ActionKey::new(key),
        RefreshCertificates {
            k8sd,
            seconds,
            role,
        },
    );
    match &progress {
        ActionState::Pending => {
            set_annotations(machine, &[(STATUS_ANNOTATION, Some(IN_PROGRESS))], cx)
        }
        ActionState::Failed(_) => {
            set_annotations(machine, &[(STATUS_ANNOTATION, Some(FAILED))], cx)
        }
        ActionState::Done(expires_at) => set_annotations(
            machine,
            &[
                (STATUS_ANNOTATION, Some(DONE)),
                (REFRESH_ANNOTATION, None),
                (CERTIFICATES_EXPIRY, Some(&expires_at.to_string())),
            ],
            cx,
        ),
    }
    progress.or_wait("new certificates").map(drop)
}

struct ReadExpiry(K8sdClient);

impl Action for ReadExpiry {
    type Output = Timestamp;

    const RETRY_DELAY: RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(300);

    async fn run(self) -> Result<Timestamp, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Response {
            expiry_date: Timestamp,
        }
        Ok(self
            .0
            .call::<Response>("x/capi/certificates-expiry", json!({}))
            .await?
            .expiry_date)
    }
}

struct RefreshCertificates {
    k8sd: K8sdClient,
    seconds: u32,
    role: Role,
}

enum Role {
    Server(ServingNames),
    /// Holds the control-plane clients that can approve the worker's certificate requests.
    Worker(ControlPlaneClients),
}

impl Action for RefreshCertificates {
    type Output = Timestamp;

    const TIMEOUT: Duration = Duration::from_secs(180);
    /// Each attempt may restart the machine's services.
    const RETRY_DELAY: RangeInclusive<Duration> =
        Duration::from_secs(10)..=Duration::from_secs(300);

    async fn run(self) -> Result<Timestamp, Failure> {
        #[derive(Deserialize)]
        struct PlanResponse {
            #[serde(rename = "seconds")]
            seed: u64,
        }
        #[derive(Deserialize)]
        struct RunResponse {
            #[serde(rename = "expiration-seconds")]
            unix_time: i64,
        }
        let PlanResponse { seed } = self
            .k8sd
            .call("x/capi/refresh-certs/plan", json!({}))
            .await?;
        let names = if let Role::Server(names) = &self.role {
            names.to_vec()
        } else {
            Vec::new()
        };
        let run = self.k8sd.call::<RunResponse>(
            "x/capi/refresh-certs/run",
            json!({ "seed": seed, "expiration-seconds": self.seconds, "extra-sans": names }),
        );
        // On a worker, `run` blocks until its certificate requests are approved, so both run
        // concurrently.
        let approve = async {
            match &self.role {
                Role::Worker(servers) => servers
                    .find_reachable()
                    .await?
                    .call::<Value>("x/capi/refresh-certs/approve", json!({ "seed": seed }))
                    .await
                    .map(drop),
                Role::Server(_) => Ok(()),
            }
        };
        Ok(Timestamp::from_second(
            futures::future::try_join(run, approve).await?.0.unix_time,
        )?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_lifetime_into_seconds() {
        assert_eq!(
            ["1y", "2mo", "90m"].map(parse_lifetime),
            [31_536_000, 5_184_000, 5400].map(Some)
        );
    }

    #[test]
    fn rejects_invalid_lifetime() {
        assert_eq!(
            ["", "1", "y", "0d", "1.5y", "1y2d", "-1d", "9999999y"].map(parse_lifetime),
            [None; 8]
        );
    }
}
