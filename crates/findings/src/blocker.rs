//! Errors on live objects, and their encoding as a `Blocked` condition.

use capyard_api::conditions::names::BLOCKED;
use capyard_api::names::annotation;
use capyard_api::{Condition, ObjectMeta, Resource};

use crate::{Code, Finding};

/// Separates the cause from the fix in a condition's message.
///
/// This is a stored format: upstream's condition type has no other field for the fix.
const FIX_SEPARATOR: &str = "\nFix: ";
/// Separates the reason from the message in the annotation.
const REASON_SEPARATOR: &str = ": ";

/// An error that keeps an object from progressing, with its cause and its fix.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub code: Code,
    /// What is wrong, with the names and values involved.
    pub cause: String,
    /// The action that the user should take.
    pub fix: String,
}

impl Blocker {
    pub fn new(code: Code, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            code,
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// Encodes the blocker as a true `Blocked` condition.
    pub fn to_condition(&self) -> Condition {
        let message = format!("{}{FIX_SEPARATOR}{}", self.cause, self.fix);
        Condition::new(BLOCKED, true, &self.code.to_reason()).with_message(message)
    }

    /// Decodes the output of [`Blocker::to_condition`].
    pub fn from_condition(condition: &Condition) -> Self {
        Self::decode(&condition.reason, &condition.message)
    }

    /// Encodes the blocker as the value of the annotation that replaces the condition on kinds
    /// without conditions.
    pub fn to_annotation(&self) -> String {
        let Condition {
            reason, message, ..
        } = self.to_condition();
        format!("{reason}{REASON_SEPARATOR}{message}")
    }

    /// Decodes the output of [`Blocker::to_annotation`] from `metadata`.
    pub fn from_annotation(metadata: &ObjectMeta) -> Option<Self> {
        let (reason, message) = metadata
            .annotation(annotation::BLOCKED)?
            .split_once(REASON_SEPARATOR)?;
        Some(Self::decode(reason, message))
    }

    fn decode(reason: &str, message: &str) -> Self {
        let (cause, fix) = message.rsplit_once(FIX_SEPARATOR).unwrap_or((message, ""));
        Self::new(Code::from_reason(reason), cause, fix)
    }

    /// Logs a blocker that has no object to be stored on.
    pub fn log(&self) {
        tracing::warn!(code = %self.code, fix = self.fix, "{}", self.cause);
    }

    /// Converts the blocker into an error finding about `object`.
    pub fn to_finding(&self, object: &impl Resource) -> Finding {
        Finding::error(self.code.clone(), &self.cause)
            .help(&self.fix)
            .about(&object.kind().name, object.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codes::KEEPS_FAILING;

    #[test]
    fn round_trips_through_condition() {
        let blocker = Blocker::new(KEEPS_FAILING, "Template a\ndoes not exist", "create it");
        assert_eq!(blocker.to_condition().reason, "KeepsFailing");
        assert_eq!(Blocker::from_condition(&blocker.to_condition()), blocker);
    }

    #[test]
    fn round_trips_through_annotation() {
        let blocker = Blocker::new(KEEPS_FAILING, "Secret a: no data", "add a key");
        let mut metadata = ObjectMeta::default();
        metadata.set_annotation(annotation::BLOCKED, Some(blocker.to_annotation()));
        assert_eq!(Blocker::from_annotation(&metadata), Some(blocker));
    }
}
