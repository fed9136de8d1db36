//! Conditions in the v1beta1 format. Controllers never set them directly: they are derived from the
//! v1beta2 conditions.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::names::{AVAILABLE, MACHINES_READY, READY, SCALING_DOWN, SCALING_UP};
use super::{Condition, ConditionStatus, Conditions};
use crate::model;

/// A condition in the v1beta1 format.
#[model]
pub struct LegacyCondition {
    /// The condition's type, such as Ready.
    #[field(required, rename = "type", len = 1..=256)]
    pub name: String,
    /// True, False or Unknown.
    #[field(required)]
    pub status: String,
    /// The severity of a False status: Error, Warning or Info.
    #[field(len = ..=32)]
    pub severity: String,
    /// The machine-readable reason for the status, in CamelCase.
    #[field(len = 1..=256)]
    pub reason: String,
    /// A human-readable explanation of the status.
    #[field(len = 1..=10240)]
    pub message: String,
    /// The time at which the status last changed.
    #[field(required)]
    pub last_transition_time: Timestamp,
}

/// The v1beta2 fields in the status of a kind that implements the v1beta1 contract.
#[model]
pub struct V1Beta2Status {
    pub conditions: Conditions,
}

/// The type of a v1beta1 condition, and the types of the v1beta2 conditions it is derived from.
pub type LegacyConditionMapping = (&'static str, &'static [&'static str]);

/// The mappings that MachineSets and control planes share.
pub const MACHINE_OWNER_MAPPINGS: [LegacyConditionMapping; 4] = [
    (
        READY,
        &[SCALING_UP, SCALING_DOWN, MACHINES_READY, AVAILABLE],
    ),
    ("MachinesCreated", &[SCALING_UP]),
    (MACHINES_READY, &[MACHINES_READY]),
    ("Resized", &[SCALING_UP, SCALING_DOWN]),
];

/// The condition types whose healthy status is `False`.
const NEGATIVE_POLARITY_TYPES: [&str; 2] = [SCALING_UP, SCALING_DOWN];
const MAX_REASON_BYTES: usize = 256;
const MAX_MESSAGE_BYTES: usize = 10240;

/// Recomputes each entry of `legacy_conditions` that `mappings` lists from `conditions`. Entries of
/// other types belong to a provider and are preserved.
pub fn update_legacy_conditions(
    legacy_conditions: &mut Vec<LegacyCondition>,
    conditions: &Conditions,
    mappings: &[LegacyConditionMapping],
) {
    for (name, source_types) in mappings {
        let sources: Vec<_> = source_types
            .iter()
            .filter_map(|source_type| conditions.get(source_type))
            .collect();
        let Some(mut transition_time) = sources
            .iter()
            .map(|source| source.last_transition_time)
            .max()
        else {
            legacy_conditions.retain(|condition| condition.name != *name);
            continue;
        };
        let unhealthy_source = sources.iter().find(|source| {
            let is_positive = !NEGATIVE_POLARITY_TYPES.contains(&source.name.as_str());
            source.status != is_positive.into()
        });
        let (status, severity) = match unhealthy_source {
            None => ("True", ""),
            Some(source) if source.status == ConditionStatus::Unknown => ("Unknown", ""),
            Some(_) => ("False", "Info"),
        };
        let index = legacy_conditions
            .iter()
            .position(|condition| condition.name == *name);
        if let Some(index) = index
            && legacy_conditions[index].status == status
        {
            transition_time = legacy_conditions[index].last_transition_time;
        }

        let condition = LegacyCondition {
            name: (*name).into(),
            status: status.into(),
            severity: severity.into(),
            reason: unhealthy_source
                .map(|source| truncate(&source.reason, MAX_REASON_BYTES))
                .unwrap_or_default(),
            message: unhealthy_source
                .map(|source| truncate(&source.message, MAX_MESSAGE_BYTES))
                .unwrap_or_default(),
            last_transition_time: transition_time,
        };
        match index {
            Some(index) => legacy_conditions[index] = condition,
            None => legacy_conditions.push(condition),
        }
    }
}

fn truncate(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].to_owned()
}

/// Converts each of `conditions` to the v1beta1 format, with the same type.
pub fn convert_conditions(conditions: &Conditions) -> Vec<LegacyCondition> {
    let to_legacy = |condition: &Condition| LegacyCondition {
        name: condition.name.clone(),
        status: format!("{:?}", condition.status),
        severity: if condition.status == ConditionStatus::False {
            "Info".into()
        } else {
            String::new()
        },
        reason: truncate(&condition.reason, MAX_REASON_BYTES),
        message: truncate(&condition.message, MAX_MESSAGE_BYTES),
        last_transition_time: condition.last_transition_time,
    };
    conditions.iter().map(to_legacy).collect()
}

/// Serializes `conditions` in the v1beta1 format. Use it through `#[serde(with)]` on a kind that
/// has only that format.
pub fn serialize<S: Serializer>(conditions: &Conditions, serializer: S) -> Result<S::Ok, S::Error> {
    convert_conditions(conditions).serialize(serializer)
}

/// Deserializes conditions from the v1beta1 format. An unrecognized status becomes `Unknown`.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Conditions, D::Error> {
    let from_legacy = |legacy: LegacyCondition| Condition {
        status: serde_json::from_value(legacy.status.into()).unwrap_or_default(),
        name: legacy.name,
        reason: legacy.reason,
        message: legacy.message,
        last_transition_time: legacy.last_transition_time,
        observed_generation: 0,
    };
    Ok(Vec::deserialize(deserializer)?
        .into_iter()
        .map(from_legacy)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Condition;

    #[test]
    fn derives_mapped_conditions_and_preserves_the_others() {
        let mut legacy_conditions = vec![LegacyCondition {
            name: "Unmapped".into(),
            ..LegacyCondition::default()
        }];
        let conditions = [
            Condition::new(SCALING_UP, false, "No"),
            Condition::new(SCALING_DOWN, true, "Shrinking"),
        ];
        let mappings: [LegacyConditionMapping; 3] = [
            ("Resized", &[SCALING_UP, SCALING_DOWN]),
            ("Created", &[SCALING_UP]),
            ("Unreported", &["Absent"]),
        ];
        update_legacy_conditions(
            &mut legacy_conditions,
            &conditions.into_iter().collect(),
            &mappings,
        );
        let actual: Vec<_> = legacy_conditions
            .iter()
            .map(|condition| {
                (
                    condition.name.as_str(),
                    condition.status.as_str(),
                    condition.reason.as_str(),
                )
            })
            .collect();
        assert_eq!(
            actual,
            [
                ("Unmapped", "", ""),
                ("Resized", "False", "Shrinking"),
                ("Created", "True", "")
            ]
        );
    }
}
