//! Aggregates several conditions into one summary condition.

use super::list_message::BULLET;
use super::{Condition, ConditionStatus, Conditions, Reasons};

/// Starts the message of a wait. Such a message needs no subject in
/// [`ConditionSummary::decode_first_issue`].
pub const WAITING_PREFIX: &str = "Waiting";

/// Collects the conditions that do not have their healthy status. The summary is unhealthy if any
/// has the opposite status, and otherwise `Unknown` if any is unknown or missing.
#[derive(Default)]
pub struct ConditionSummary {
    issues: Vec<MessageGroup>,
    unknowns: Vec<MessageGroup>,
}

/// The subjects whose conditions have the same message.
struct MessageGroup {
    subjects: Vec<String>,
    message: String,
}

impl ConditionSummary {
    /// Limits the message, which would otherwise be unreadable and change with every Machine of a
    /// large cluster.
    const MAX_GROUP_COUNT: usize = 5;

    /// Adds `condition`, whose healthy status is `True`. `subject` labels it in the message.
    pub fn add_condition(&mut self, subject: &str, condition: Option<&Condition>) {
        self.add_with_healthy_status(subject, condition, ConditionStatus::True);
    }

    /// Adds `condition`, whose healthy status is `healthy_status`. `None` counts as `Unknown`.
    pub fn add_with_healthy_status(
        &mut self,
        subject: &str,
        condition: Option<&Condition>,
        healthy_status: ConditionStatus,
    ) {
        let (groups, message) = match condition {
            Some(condition) if condition.status == healthy_status => return,
            Some(condition) if condition.status == ConditionStatus::Unknown => {
                (&mut self.unknowns, condition.message_or_reason())
            }
            Some(condition) => (&mut self.issues, condition.message_or_reason()),
            None => (&mut self.unknowns, "Not yet reported"),
        };
        match groups.iter_mut().find(|group| group.message == message) {
            Some(group) => group.subjects.push(subject.into()),
            None => groups.push(MessageGroup {
                subjects: vec![subject.into()],
                message: message.into(),
            }),
        }
    }

    /// Adds the entries of `conditions` whose types are in `names`. Each should be `True`.
    pub fn add_conditions(&mut self, conditions: &Conditions, names: &[&str]) {
        for name in names {
            self.add_condition(name, conditions.get(name));
        }
    }

    /// Builds a condition that is `True` if every added condition is healthy.
    pub fn into_condition(self, name: &str, reasons: Reasons) -> Condition {
        self.build_condition(name, reasons, ConditionStatus::True, ConditionStatus::False)
    }

    /// Builds a negative-polarity condition such as `ScalingUp`, which is `False` if every added
    /// condition is healthy.
    pub fn into_negative_condition(self, name: &str, reasons: Reasons) -> Condition {
        self.build_condition(name, reasons, ConditionStatus::False, ConditionStatus::True)
    }

    /// Decodes the first issue from the `message` of a summary, as one line. The message is a
    /// nested list whose headings end with a colon. For any other message, returns its first line
    /// that is not a heading.
    pub fn decode_first_issue(message: &str) -> &str {
        let issue = message
            .lines()
            .map(|line| line.trim_start_matches(|character: char| BULLET.contains(character)))
            .find(|line| !line.is_empty() && !line.ends_with(':'))
            .unwrap_or_default();
        match issue.split_once(": ") {
            Some((subject, text)) if !subject.contains(' ') && text.starts_with(WAITING_PREFIX) => {
                text
            }
            _ => issue,
        }
    }

    fn build_condition(
        self,
        name: &str,
        reasons: Reasons,
        healthy_status: ConditionStatus,
        unhealthy_status: ConditionStatus,
    ) -> Condition {
        let status = match (self.issues.is_empty(), self.unknowns.is_empty()) {
            (true, true) => healthy_status,
            (true, false) => ConditionStatus::Unknown,
            (false, _) => unhealthy_status,
        };
        let groups = self.issues.iter().chain(&self.unknowns);
        let mut lines: Vec<String> = groups.map(MessageGroup::to_bullet).collect();
        if lines.len() > Self::MAX_GROUP_COUNT {
            let omitted_count = lines.split_off(Self::MAX_GROUP_COUNT).len();
            lines.push(format!("And {omitted_count} more"));
        }
        Condition::new(name, status, reasons.for_status(status)).with_message(lines.join("\n"))
    }
}

impl MessageGroup {
    fn to_bullet(&self) -> String {
        let separator = if self.message.starts_with(BULLET) {
            "\n  "
        } else {
            " "
        };
        format!(
            "{BULLET}{}:{separator}{}",
            format_name_list(&self.subjects),
            self.message.replace('\n', "\n  ")
        )
    }
}

/// Joins the first three `names` and counts the rest, as in `a, b, c and 4 more`.
pub fn format_name_list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let listed_names = names
        .by_ref()
        .take(3)
        .map(|name| name.as_ref().to_owned())
        .collect::<Vec<_>>()
        .join(", ");
    match names.count() {
        0 => listed_names,
        remaining_count => format!("{listed_names} and {remaining_count} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conditions::names::reason;

    #[test]
    fn lists_issues_before_unknowns_and_groups_equal_messages() {
        let waiting_condition =
            Condition::new("Ready", false, "NotReady").with_message("* NodeHealthy: No Node yet");
        let mut summary = ConditionSummary::default();
        summary.add_condition("Machine new", None);
        summary.add_condition(
            "Machine fine",
            Some(&Condition::new("Ready", true, "Ready")),
        );
        for name in ["a", "b", "c", "d", "e"] {
            summary.add_condition(name, Some(&waiting_condition));
        }
        let condition = summary.into_condition("MachinesReady", reason::READY);
        assert_eq!(
            (condition.status, condition.reason.as_str()),
            (ConditionStatus::False, "NotReady")
        );
        assert_eq!(
            condition.message,
            "* a, b, c and 2 more:\n  * NodeHealthy: No Node yet\n* Machine new: Not yet reported"
        );
    }

    /// Returns the message of a summary that has `message` as its only issue.
    fn summarize_issue(subject: &str, message: &str) -> String {
        let issue = Condition::new("Ready", false, "NotReady").with_message(message);
        let mut summary = ConditionSummary::default();
        summary.add_condition(subject, Some(&issue));
        summary.into_condition("Ready", reason::READY).message
    }

    #[test]
    fn round_trips_first_issue_through_nested_summaries() {
        let message = summarize_issue("Machine a", &summarize_issue("NodeHealthy", "No Node"));
        assert_eq!(
            ConditionSummary::decode_first_issue(&message),
            "NodeHealthy: No Node"
        );
    }

    #[test]
    fn decodes_wait_without_condition_type() {
        let wait = format!("{WAITING_PREFIX} for a Node");
        let message = summarize_issue("NodeHealthy", &wait);
        assert_eq!(ConditionSummary::decode_first_issue(&message), wait);
    }

    #[test]
    fn treats_missing_condition_as_unknown() {
        let mut summary = ConditionSummary::default();
        summary.add_condition("Gate", None);
        assert_eq!(
            summary.into_condition("Ready", reason::READY).status,
            ConditionStatus::Unknown
        );
    }

    #[test]
    fn empty_summary_is_true() {
        assert!(
            ConditionSummary::default()
                .into_condition("Ready", reason::READY)
                .is_true()
        );
    }
}
