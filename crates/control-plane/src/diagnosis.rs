//! Reports why a control plane makes no progress: an etcd alarm, or a failing component or join.

use std::sync::LazyLock;

use capyard_api::conditions::names::{BLOCKED, ETCD_MEMBER_HEALTHY};
use capyard_api::{ConditionStatus, HasConditions, Resource};
use capyard_etcd::Members;
use capyard_findings::codes::{BOOTSTRAP_FAILED, KEEPS_FAILING, NODE_MISSING};
use capyard_findings::redact_secrets;
use capyard_runtime::{ReconcileContext, ReconcileError};
use regex::Regex;

use crate::codes::{ETCD_ALARM, ROLLOUT_FAILED};
use crate::machine_state::{ControlPlaneMachine, JOIN_TIMEOUT_SECONDS, JoinPhase};
use crate::planner::ObservedState;
use crate::{ControlPlaneScope, Distribution, pods};

/// Matches the log lines that report why a component exited. Use it case-insensitively, with the
/// `regex` crate or `grep -E`.
///
/// The last lines of a log are not enough: etcd prints its usage after an unknown flag, and a panic
/// ends in a stack trace. A line that starts with a space never matches, because flag usage text is
/// indented with spaces and contains words such as "error".
pub const ERROR_LINE_PATTERN: &str =
    "^([^ ].*)?(error|fatal|panic|fail|invalid|unknown|not defined)";
/// The maximum number of log lines that a blocker quotes.
pub const QUOTED_LINE_COUNT: usize = 3;
const MAX_LINE_LENGTH: usize = 400;

const REVERT_FIX: &str =
    "correct the control plane's spec, or apply the previous manifest to revert the rollout";

pub(crate) fn check_blockers<D: Distribution>(
    distribution: &D,
    scope: &ControlPlaneScope<D::ControlPlane>,
    state: &ObservedState,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let members = state.get_known_members();
    if let Some(members) = members {
        check_alarms(members)?;
    }
    let is_rolling_out = state.machines.iter().any(|machine| machine.is_outdated);
    // Skip Machines that will be replaced. `JoinPhase::Failed` is reported by the provider.
    for machine in state
        .machines
        .iter()
        .filter(|machine| !machine.needs_replacement() && !machine.is_deleting())
    {
        match machine.phase {
            JoinPhase::Joining | JoinPhase::TimedOut if state.is_initialized => {
                check_join(distribution, scope, machine, members, cx)?;
            }
            JoinPhase::Joined => match describe_failing_component(distribution, scope, machine, cx)
            {
                Some(cause) if is_rolling_out => {
                    return Err(ReconcileError::blocked(ROLLOUT_FAILED, cause, REVERT_FIX));
                }
                // Outside a rollout the component may be recovering from an outage.
                Some(cause) => {
                    let fix = format!(
                        "if the component does not recover, correct its settings or run `capyard replace {}`",
                        machine.name()
                    );
                    return Err(ReconcileError::blocked(KEEPS_FAILING, cause, fix));
                }
                None => {}
            },
            _ => {}
        }
    }
    Ok(())
}

fn check_alarms(members: &Members) -> Result<(), ReconcileError> {
    let alarms: Vec<_> = members
        .list
        .iter()
        .filter_map(|member| {
            Some(format!(
                "{} on member {}",
                members.find_alarm(member)?.get_name(),
                member.name
            ))
        })
        .collect();
    if alarms.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "etcd rejects writes, because it has the alarm {}",
        alarms.join(", ")
    );
    Err(ReconcileError::blocked(
        ETCD_ALARM,
        cause,
        "follow `capyard explain etcd-alarm`",
    ))
}

fn check_join<D: Distribution>(
    distribution: &D,
    scope: &ControlPlaneScope<D::ControlPlane>,
    machine: &ControlPlaneMachine,
    members: Option<&Members>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if let Some(report) = distribution.read_join_failure(scope, machine, cx) {
        let lines: String = report
            .lines()
            .take(QUOTED_LINE_COUNT + 1)
            .map(format_line)
            .collect();
        return Err(ReconcileError::blocked(
            BOOTSTRAP_FAILED,
            format!("{} failed to join:{lines}", machine.display_name()),
            REVERT_FIX,
        ));
    }
    // A provider may be slow to start an instance, or report it ready only when its API server is.
    // So an etcd member also counts as evidence that the instance has started.
    let member = members.and_then(|members| members.find_by_machine(machine));
    let has_started = machine.running_since().is_some() || member.is_some();
    if machine.phase != JoinPhase::TimedOut || !has_started || machine.conditions().is_true(BLOCKED)
    {
        return Ok(());
    }
    let progress = match member {
        Some(member) if member.is_learner => {
            "; its etcd member was added, and has not been promoted"
        }
        Some(_) => "; its etcd member has joined",
        None => "",
    };
    let log = quote_log(
        "kubelet",
        distribution.read_service_log(scope, machine, "kubelet", cx),
    );
    let cause = format!(
        "{} has no Node {} minutes after it started{progress}{log}",
        machine.display_name(),
        JOIN_TIMEOUT_SECONDS / 60
    );
    Err(ReconcileError::blocked(
        NODE_MISSING,
        cause,
        format!("read the instance's console log; then {REVERT_FIX}"),
    ))
}

fn describe_failing_component<D: Distribution>(
    distribution: &D,
    scope: &ControlPlaneScope<D::ControlPlane>,
    machine: &ControlPlaneMachine,
    cx: &mut ReconcileContext,
) -> Option<String> {
    if let Some((component, log)) = pods::find_failing_pod(scope.cluster, machine, cx) {
        return Some(format!(
            "{component} does not start on {}{}",
            machine.display_name(),
            quote_log(component, log)
        ));
    }
    // If etcd does not run as a pod, only the member's health shows its failure.
    let health = machine
        .conditions()
        .get(ETCD_MEMBER_HEALTHY)
        .filter(|health| health.status == ConditionStatus::False)?;
    if !cx.has_elapsed_or_requeue(
        health.last_transition_time.max(cx.observed_since()),
        JOIN_TIMEOUT_SECONDS,
    ) {
        return None;
    }
    let log = quote_log(
        "etcd",
        distribution.read_service_log(scope, machine, "etcd", cx),
    );
    let minutes = JOIN_TIMEOUT_SECONDS / 60;
    Some(format!(
        "etcd on {} has been unhealthy for {minutes} minutes: {}{log}",
        machine.display_name(),
        health.message
    ))
}

/// Quotes the last error lines of `log`, or its last lines if none matches [`ERROR_LINE_PATTERN`].
fn quote_log(component: &str, log: Option<String>) -> String {
    static ERROR_LINE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(&format!("(?i){ERROR_LINE_PATTERN}")).ok());
    let log = log.unwrap_or_default();
    let mut lines = Vec::from_iter(log.lines().filter(|line| !line.trim().is_empty()));
    let is_error = |line: &&str| {
        ERROR_LINE
            .as_ref()
            .is_some_and(|pattern| pattern.is_match(line))
    };
    if lines.iter().any(is_error) {
        lines.retain(is_error);
    }
    lines.dedup();
    let quoted_lines: String = lines[lines.len().saturating_sub(QUOTED_LINE_COUNT)..]
        .iter()
        .copied()
        .map(format_line)
        .collect();
    if quoted_lines.is_empty() {
        quoted_lines
    } else {
        format!("\n{component} reports:{quoted_lines}")
    }
}

/// Redacts and truncates `line`, because more users can read a status than a log.
fn format_line(line: &str) -> String {
    std::iter::once('\n')
        .chain(redact_secrets(line).chars().take(MAX_LINE_LENGTH))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_error_line_before_usage_text() {
        let log = "flag provided but not defined: -x\nUsage:\n\n  etcd [flags]\n  Start an etcd server.\n  etcd --version";
        assert_eq!(
            quote_log("etcd", Some(log.into())),
            "\netcd reports:\nflag provided but not defined: -x"
        );
    }

    #[test]
    fn skips_indented_usage_lines_that_contain_error_words() {
        let log = [
            "Logs flags:",
            "      --log-text-split-stream",
            "                [Alpha] In text format, write error messages to stderr and info messages to stdout.",
            "      --authentication-tolerate-lookup-failure  If true, failures to look up missing authentication",
            "Error: unknown flag: --no-such-flag",
        ];
        let expected = "\nkube-scheduler reports:\nError: unknown flag: --no-such-flag";
        assert_eq!(quote_log("kube-scheduler", Some(log.join("\n"))), expected);
    }

    #[test]
    fn quotes_last_lines_if_none_is_an_error() {
        let log = "one\ntwo\nthree\nfour\n";
        assert_eq!(
            quote_log("kubelet", Some(log.into())),
            "\nkubelet reports:\ntwo\nthree\nfour"
        );
    }

    #[test]
    fn redacts_secrets() {
        let log = "token: abcdef.0123456789abcdef\n";
        assert_eq!(
            quote_log("kubelet", Some(log.into())),
            "\nkubelet reports:\ntoken: <hidden>"
        );
    }

    #[test]
    fn quotes_nothing_without_log() {
        assert_eq!(quote_log("kubelet", None), "");
    }
}
