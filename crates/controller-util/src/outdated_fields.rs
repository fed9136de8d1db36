//! The format of a Machine's `UpToDate` condition.

use capyard_api::conditions::names::{UP_TO_DATE, reason};
use capyard_api::{Condition, Machine};

const LINE_PREFIX: &str = "* ";
const CHANGED_SUFFIX: &str = " has changed";
const DUE_SUFFIX: &str = " is due";

/// The paths of the fields of a Machine's owner that require the Machine's replacement.
///
/// Its encoding is a stored format, with one line for each path: the condition has no other field
/// for them, and `capyard plan` reads them from the Machine.
#[derive(Debug, Default, PartialEq)]
pub struct OutdatedFields(pub Vec<String>);

impl OutdatedFields {
    /// Encodes the paths as an `UpToDate` condition, which is true if there are none.
    pub fn to_condition(&self) -> Condition {
        let format_line = |path: &String| {
            let suffix = if path.starts_with("spec.rollout.") {
                DUE_SUFFIX
            } else {
                CHANGED_SUFFIX
            };
            format!("{LINE_PREFIX}{path}{suffix}")
        };
        let lines: Vec<String> = self.0.iter().map(format_line).collect();
        Condition::from_bool(UP_TO_DATE, lines.is_empty(), reason::UP_TO_DATE)
            .with_message(lines.join("\n"))
    }

    /// Builds the `UpToDate` condition of `machine`. It is also false while the kubelet is older
    /// than `spec.version`, which causes no replacement.
    pub fn to_machine_condition(&self, machine: &Machine) -> Condition {
        match (&machine.status.version, &machine.spec.version) {
            (Some(running), Some(desired))
                if self.0.is_empty() && machine.is_behind_spec_version() =>
            {
                Condition::new(UP_TO_DATE, false, reason::UPDATING).with_message(format!(
                    "{LINE_PREFIX}The kubelet runs {running}, but spec.version is {desired}"
                ))
            }
            _ => self.to_condition(),
        }
    }

    /// Decodes the `message` of [`Self::to_condition`]. Skips lines in any other format.
    pub fn from_message(message: &str) -> Self {
        let paths = message.lines().filter_map(|line| {
            let item = line.strip_prefix(LINE_PREFIX)?;
            item.strip_suffix(CHANGED_SUFFIX)
                .or(item.strip_suffix(DUE_SUFFIX))
        });
        Self(paths.map(Into::into).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_through_condition() {
        let fields = OutdatedFields(vec!["spec.version".into(), "spec.rollout.after".into()]);
        assert_eq!(
            OutdatedFields::from_message(&fields.to_condition().message),
            fields
        );
    }

    #[test]
    fn only_older_kubelet_is_not_up_to_date() {
        let is_up_to_date = |kubelet_version: Option<&str>| {
            let mut machine = Machine::default();
            machine.spec.version = Some("v1.34.3".into());
            machine.status.version = kubelet_version.map(Into::into);
            OutdatedFields::default()
                .to_machine_condition(&machine)
                .is_true()
        };
        assert_eq!(
            [Some("v1.34.2"), Some("v1.34.3+k3s1"), Some("v1.34.4"), None].map(is_up_to_date),
            [false, true, true, true]
        );
    }

    #[test]
    fn skips_lines_in_upstream_format() {
        let message = "* Version v1.34.0, v1.35.0 required";
        assert_eq!(
            OutdatedFields::from_message(message),
            OutdatedFields::default()
        );
    }
}
