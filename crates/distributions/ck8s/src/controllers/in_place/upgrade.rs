//! Upgrades one machine in place by refreshing its snap.

use std::time::Duration;

use capyard_api::{Machine, Resource};
use capyard_findings::{Failure, redact_secrets};
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{Action, ActionKey, ActionState, Query, ReconcileContext, ReconcileError};
use jiff::Timestamp;
use jiff::fmt::rfc2822::{DateTimeParser, to_string};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::json;

use super::scope::{DONE, FAILED, IN_PROGRESS, InPlaceScope, set_annotations};
use crate::client::K8sdClient;
use crate::codes::UPGRADE_FAILED;
use crate::snap::Source;

pub(crate) const UPGRADE_TO_ANNOTATION: &str = "v1beta2.k8sd.io/in-place-upgrade-to";
pub(super) const STATUS_ANNOTATION: &str = "v1beta2.k8sd.io/in-place-upgrade-status";
pub(crate) const RELEASE_ANNOTATION: &str = "v1beta2.k8sd.io/in-place-upgrade-release";
const CHANGE_ID_ANNOTATION: &str = "v1beta2.k8sd.io/in-place-upgrade-change-id";
const FAILED_AT_ANNOTATION: &str = "v1beta2.k8sd.io/in-place-upgrade-last-failed-attempt-at";
/// The release of the last attempt, which can differ from the one that is now requested.
const ATTEMPTED_ANNOTATION: &str = "capyard.io/upgrade-attempted";
pub(super) const UPGRADED_AT_ANNOTATION: &str = "capyard.io/upgraded-at";
const ERROR_ANNOTATION: &str = "capyard.io/upgrade-error";

const RETRY_DELAY_SECONDS: i64 = 300;

pub(super) fn is_in_progress(machine: &Machine) -> bool {
    machine.metadata.annotation(STATUS_ANNOTATION) == Some(IN_PROGRESS)
        && machine.metadata.annotation(CHANGE_ID_ANNOTATION).is_some()
}

pub(super) fn parse_release(owner: &impl Resource, text: &str) -> Result<Source, ReconcileError> {
    Source::parse(text).ok_or_else(|| {
        ReconcileError::blocked(
            INVALID_VALUE,
            format!(
                "the in-place upgrade of {} does not specify a valid release",
                owner.display_name()
            ),
            Source::FORMAT_HELP,
        )
    })
}

pub(super) fn reconcile_upgrade(
    scope: &InPlaceScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let machine = scope.machine;
    let meta = &machine.metadata;
    let desired = meta.annotation(UPGRADE_TO_ANNOTATION).unwrap_or_default();
    let attempted_release = meta.annotation(ATTEMPTED_ANNOTATION).unwrap_or(desired);
    if let Some(id) = meta
        .annotation(CHANGE_ID_ANNOTATION)
        .filter(|_| is_in_progress(machine))
    {
        let change = ChangeStatusQuery {
            key: scope.build_key(&format!("change/{id}")),
            k8sd: scope.create_client(cx)?,
            id: id.into(),
        };
        return match cx.run_query(change)? {
            Ok(ChangeStatus {
                completed: true,
                status,
                ..
            }) if status == "Done" => record_success(machine, attempted_release, cx),
            Ok(ChangeStatus {
                completed: true,
                error_message,
                ..
            }) => record_failure(
                machine,
                attempted_release,
                &redact_secrets(&error_message),
                cx,
            ),
            Ok(ChangeStatus { status, .. }) if status.is_empty() => record_failure(
                machine,
                attempted_release,
                "snapd has no record of the change",
                cx,
            ),
            Ok(_) => Err(ReconcileError::waiting("snapd to refresh the snap")),
            Err(failure) => Err(failure.into()),
        };
    }

    let failed_at = meta
        .annotation(FAILED_AT_ANNOTATION)
        .and_then(|text| DateTimeParser::new().parse_timestamp(text).ok());
    let previous_failure = meta.annotation(ERROR_ANNOTATION).filter(|_| attempted_release == desired).map(|error| {
        let cause = format!("{} cannot be upgraded to {desired}: {error}", machine.display_name());
        ReconcileError::blocked(UPGRADE_FAILED, cause, "correct or remove the annotation in-place-upgrade-to where you set it; capyard retries every five minutes")
    });
    if let Some(blocker) = previous_failure.filter(|_| {
        failed_at
            .is_some_and(|failed_at| !cx.has_elapsed_or_requeue(failed_at, RETRY_DELAY_SECONDS))
    }) {
        return Err(blocker);
    }
    let refresh = RefreshSnap {
        k8sd: scope.create_client(cx)?,
        source: parse_release(machine, desired)?,
    };
    match cx.start_action(
        ActionKey::new(scope.build_key(&format!(
            "upgrade/{desired}/{}",
            failed_at.unwrap_or(Timestamp::UNIX_EPOCH)
        ))),
        refresh,
    ) {
        // An empty change ID means that the release is already installed.
        ActionState::Done(id) if id.is_empty() => record_success(machine, desired, cx),
        ActionState::Done(id) => {
            set_annotations(
                machine,
                &[
                    (STATUS_ANNOTATION, Some(IN_PROGRESS)),
                    (CHANGE_ID_ANNOTATION, Some(&id)),
                    (ATTEMPTED_ANNOTATION, Some(desired)),
                ],
                cx,
            );
            Ok(())
        }
        // For example, the channel does not exist. The runtime retries the action with backoff.
        ActionState::Failed(failure) => {
            set_annotations(machine, &[(STATUS_ANNOTATION, Some(FAILED))], cx);
            Err(failure.into())
        }
        ActionState::Pending => Err(ReconcileError::waiting("k8sd to begin the upgrade")),
    }
}

fn record_success(
    machine: &Machine,
    release: &str,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let next = machine
        .metadata
        .annotation(UPGRADE_TO_ANNOTATION)
        .filter(|desired| *desired != release);
    let now = cx.now().to_string();
    let result = [
        (STATUS_ANNOTATION, Some(DONE)),
        (RELEASE_ANNOTATION, Some(release)),
        (UPGRADED_AT_ANNOTATION, Some(&now)),
        (UPGRADE_TO_ANNOTATION, next),
    ];
    set_annotations(
        machine,
        &[
            result,
            [
                CHANGE_ID_ANNOTATION,
                FAILED_AT_ANNOTATION,
                ATTEMPTED_ANNOTATION,
                ERROR_ANNOTATION,
            ]
            .map(|key| (key, None)),
        ]
        .concat(),
        cx,
    );
    Ok(())
}

fn record_failure(
    machine: &Machine,
    attempted_release: &str,
    error: &str,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let now = to_string(&cx.now().to_zoned(TimeZone::UTC)).map_err(Failure::from)?;
    set_annotations(
        machine,
        &[
            (STATUS_ANNOTATION, Some(FAILED)),
            (FAILED_AT_ANNOTATION, Some(&now)),
            (CHANGE_ID_ANNOTATION, None),
            (ATTEMPTED_ANNOTATION, Some(attempted_release)),
            (ERROR_ANNOTATION, Some(error)),
        ],
        cx,
    );
    Ok(())
}

/// Starts a snap refresh. It is safe to repeat: snapd rejects a second request while the first is
/// in progress, and does nothing after it has completed.
struct RefreshSnap {
    k8sd: K8sdClient,
    source: Source,
}

impl Action for RefreshSnap {
    /// The ID of snapd's change.
    type Output = String;

    async fn run(self) -> Result<String, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Response {
            change_id: String,
        }
        Ok(self
            .k8sd
            .call::<Response>(
                "snap/refresh",
                json!({ self.source.kind: self.source.value }),
            )
            .await?
            .change_id)
    }
}

struct ChangeStatusQuery {
    key: String,
    k8sd: K8sdClient,
    id: String,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ChangeStatus {
    status: String,
    completed: bool,
    error_message: String,
}

impl Query for ChangeStatusQuery {
    type Output = ChangeStatus;

    const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);

    fn format_id(&self) -> String {
        format!("{}/{:?}", self.key, self.k8sd.api)
    }

    fn get_refresh_interval(&self, _: &ChangeStatus) -> Option<Duration> {
        Some(Duration::from_secs(2))
    }

    async fn fetch(&self) -> Result<ChangeStatus, Failure> {
        self.k8sd
            .call("snap/refresh-status", json!({ "changeId": self.id }))
            .await
    }
}
