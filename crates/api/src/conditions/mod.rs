//! Status conditions in the `metav1.Condition` format.

pub mod legacy;
mod list_message;
pub mod names;
mod summary;

use std::borrow::Cow;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub use self::legacy::LegacyCondition;
pub use self::list_message::ListMessage;
pub use self::summary::{ConditionSummary, WAITING_PREFIX, format_name_list};
use crate::{model, patterns};

/// The status of a condition.
#[model]
#[derive(Default)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(is_true: bool) -> Self {
        if is_true { Self::True } else { Self::False }
    }
}

/// The reasons of a condition for the statuses `True`, `False` and `Unknown`, in that order.
#[derive(Clone, Copy)]
pub struct Reasons(pub &'static str, pub &'static str, pub &'static str);

impl Reasons {
    /// Returns the reason for `status`.
    pub fn for_status(self, status: ConditionStatus) -> &'static str {
        match status {
            ConditionStatus::True => self.0,
            ConditionStatus::False => self.1,
            ConditionStatus::Unknown => self.2,
        }
    }
}

/// One aspect of an object's current state.
#[model]
pub struct Condition {
    /// The condition's type, such as Ready.
    #[field(required, rename = "type", len = ..=316, pattern = patterns::CONDITION_TYPE)]
    pub name: String,
    /// The condition's status: True, False or Unknown.
    #[field(required)]
    pub status: ConditionStatus,
    /// The machine-readable reason for the status, in CamelCase.
    #[field(required, len = 1..=1024, pattern = patterns::CONDITION_REASON)]
    pub reason: String,
    /// A human-readable explanation of the status.
    #[field(required, len = ..=32768)]
    pub message: String,
    /// The time at which the status last changed.
    #[field(required)]
    pub last_transition_time: Timestamp,
    /// The metadata.generation that the condition was computed from.
    #[field(range = 0..)]
    pub observed_generation: i64,
}

impl Condition {
    /// The schema's maximum message length, minus space for an ellipsis.
    const MAX_MESSAGE_BYTES: usize = 32_760;

    /// Creates a condition of type `name` with an empty message.
    pub fn new(name: &str, status: impl Into<ConditionStatus>, reason: &str) -> Self {
        Self {
            name: name.into(),
            status: status.into(),
            reason: reason.into(),
            ..Self::default()
        }
    }

    /// Creates a `True` or `False` condition, with the entry of `reasons` for that status.
    pub fn from_bool(name: &str, is_true: bool, reasons: Reasons) -> Self {
        Self::new(name, is_true, reasons.for_status(is_true.into()))
    }

    /// Sets the message, truncated to the maximum length that the schema allows.
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        if self.message.len() > Self::MAX_MESSAGE_BYTES {
            self.message
                .truncate(self.message.floor_char_boundary(Self::MAX_MESSAGE_BYTES));
            self.message.push('…');
        }
        self
    }

    /// Copies the status, reason and message to a condition of type `name`, for an owner that
    /// mirrors a condition of its child.
    pub fn mirror_as_type(&self, name: &str) -> Self {
        Self::new(name, self.status, &self.reason).with_message(&self.message)
    }

    /// Returns whether the status, reason and message are equal. Ignores the type, the transition
    /// time and the generation.
    pub fn has_same_state(&self, other: &Self) -> bool {
        (self.status, &self.reason, &self.message) == (other.status, &other.reason, &other.message)
    }

    /// Returns whether the status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }

    /// Returns the message, or the reason if the message is empty.
    pub fn message_or_reason(&self) -> &str {
        if self.message.is_empty() {
            &self.reason
        } else {
            &self.message
        }
    }
}

/// An object's conditions, at most one of each type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    /// Returns the condition whose type is `name`.
    pub fn get(&self, name: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.name == name)
    }

    /// Returns whether the condition of type `name` exists and is `True`.
    pub fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(Condition::is_true)
    }

    /// Returns whether the condition of type `name` exists and is `False`.
    pub fn is_false(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|condition| condition.status == ConditionStatus::False)
    }

    /// Iterates over the conditions in their stored order.
    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    /// Adds or replaces a condition. Its transition time is set to `now` only if its status
    /// changes.
    pub fn set(&mut self, mut condition: Condition, generation: i64, now: Timestamp) {
        condition.observed_generation = generation;
        condition.last_transition_time = now;
        match self
            .0
            .iter_mut()
            .find(|existing| existing.name == condition.name)
        {
            Some(existing) => {
                if existing.status == condition.status {
                    condition.last_transition_time = existing.last_transition_time;
                }
                *existing = condition;
            }
            None => {
                self.0.push(condition);
                self.0
                    .sort_by_key(|condition| get_sort_priority(&condition.name));
            }
        }
    }

    /// Mirrors conditions under upstream's other types for them. Each entry of `aliases` is the
    /// alias type followed by the source type.
    pub fn set_aliases(&mut self, aliases: &[(&str, &str)]) {
        for (name, source) in aliases {
            if let Some(source) = self.get(source).cloned() {
                self.set(
                    source.mirror_as_type(name),
                    source.observed_generation,
                    source.last_transition_time,
                );
            }
        }
    }

    /// Removes the condition of type `name`, if it exists.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|condition| condition.name != name);
    }
}

/// Sorts summary conditions first and lifecycle conditions last, as upstream does.
fn get_sort_priority(name: &str) -> u8 {
    match name {
        names::AVAILABLE => 0,
        names::READY => 1,
        names::UP_TO_DATE => 2,
        names::PAUSED => 4,
        names::DELETING => 5,
        _ => 3,
    }
}

impl FromIterator<Condition> for Conditions {
    fn from_iter<I: IntoIterator<Item = Condition>>(conditions: I) -> Self {
        Self(conditions.into_iter().collect())
    }
}

impl JsonSchema for Conditions {
    fn schema_name() -> Cow<'static, str> {
        "Conditions".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "The conditions that describe the object's current state.",
            "type": "array",
            "items": generator.subschema_for::<Condition>(),
            "maxItems": 32,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn updates_transition_time_only_when_status_changes() {
        let timestamp = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = Conditions::default();
        conditions.set(Condition::new("Ready", false, "Booting"), 1, timestamp(10));
        conditions.set(Condition::new("Ready", false, "Joining"), 2, timestamp(20));
        let ready_condition = conditions.get("Ready").unwrap();
        assert_eq!(
            (
                ready_condition.last_transition_time,
                ready_condition.reason.as_str(),
                ready_condition.observed_generation
            ),
            (timestamp(10), "Joining", 2)
        );
        conditions.set(Condition::new("Ready", true, "Ready"), 2, timestamp(30));
        assert_eq!(
            conditions.get("Ready").unwrap().last_transition_time,
            timestamp(30)
        );
    }

    #[test]
    fn truncates_long_message_at_character_boundary() {
        let message = Condition::new("Ready", false, "No")
            .with_message(format!("x{}", "é".repeat(40_000)))
            .message;
        assert!(message.len() <= 32_768 && message.ends_with("é…"));
    }
}
