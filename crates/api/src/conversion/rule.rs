//! The rules of a conversion table.

use serde_json::{Map, Value};

/// Maps a field of the older version to the storage version. Paths are dot-separated and relative
/// to the enclosing rule.
pub struct ConversionRule {
    pub(super) old: &'static str,
    pub(super) new: &'static str,
    pub(super) operation: Operation,
}

/// The operation of a rule. The constructors of the rule document each variant.
pub(super) enum Operation {
    Move(Transform),
    Within(Vec<ConversionRule>),
    Dropped {
        schema: Value,
        advice: Option<&'static str>,
    },
    Added,
    Filled(Value),
    Derived {
        schema: Value,
        compute: fn(&Value) -> Value,
    },
    Copy,
    Optional,
    Keyword(&'static str, Value),
    Atomic,
    Negated,
    Rewritten {
        up: fn(&mut Map<String, Value>),
        down: fn(&mut Map<String, Value>),
    },
    Indivisible,
}

/// The change to a value's representation when it moves between versions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    Identity,
    Seconds,
    Text,
    /// Holds the name of the field that contains each pair's value.
    Pairs(&'static str),
    Named,
    GroupReference,
    TrimmedReference,
    NodeReference,
}

impl ConversionRule {
    fn with_transform(
        old_path: &'static str,
        new_path: &'static str,
        transform: Transform,
    ) -> Self {
        Self {
            old: old_path,
            new: new_path,
            operation: Operation::Move(transform),
        }
    }

    fn for_older_version(old_path: &'static str, operation: Operation) -> Self {
        Self {
            old: old_path,
            new: "",
            operation,
        }
    }

    /// Moves a value unchanged. A rule with a longer path takes precedence for its nested field.
    pub fn moved(old_path: &'static str, new_path: &'static str) -> Self {
        Self::with_transform(old_path, new_path, Transform::Identity)
    }

    /// Converts a duration such as `5m0s` to integer seconds.
    pub fn seconds(old_path: &'static str, new_path: &'static str) -> Self {
        Self::with_transform(old_path, new_path, Transform::Seconds)
    }

    /// Converts a numeric quantity to a string, in both directions.
    pub fn quantity(path: &'static str) -> Self {
        Self::with_transform(path, path, Transform::Text)
    }

    /// Converts `{a: b}` to `[{name: a, value: b}]`.
    pub fn map_to_pairs(path: &'static str) -> Self {
        Self::map_to_pairs_with_field(path, "value")
    }

    /// Converts `{a: b}` to `[{name: a, <field>: b}]`.
    pub fn map_to_pairs_with_field(path: &'static str, field: &'static str) -> Self {
        Self::with_transform(path, path, Transform::Pairs(field))
    }

    /// Converts `{a: {b: c}}` to `[{name: a, b: c}]`.
    pub fn map_to_named_list(path: &'static str) -> Self {
        Self::with_transform(path, path, Transform::Named)
    }

    /// Converts an object reference to its `kind`, its `name` and the `apiGroup` of its
    /// `apiVersion`.
    pub fn group_reference(old_path: &'static str, new_path: &'static str) -> Self {
        Self::with_transform(old_path, new_path, Transform::GroupReference)
    }

    /// Reduces an object reference to its `apiVersion`, `kind` and `name`.
    pub fn trimmed_reference(old_path: &'static str, new_path: &'static str) -> Self {
        Self::with_transform(old_path, new_path, Transform::TrimmedReference)
    }

    /// Reduces a Node reference to its `name`.
    pub fn node_reference(path: &'static str) -> Self {
        Self::with_transform(path, path, Transform::NodeReference)
    }

    /// Applies `rules` to the object at `path`, or to each item if it is a list.
    pub fn nested(path: &'static str, rules: impl IntoIterator<Item = Self>) -> Self {
        Self::moved_nested(path, path, rules)
    }

    /// Moves an object or a list, and applies `rules` to the object or to each item.
    pub fn moved_nested(
        old_path: &'static str,
        new_path: &'static str,
        rules: impl IntoIterator<Item = Self>,
    ) -> Self {
        Self {
            old: old_path,
            new: new_path,
            operation: Operation::Within(rules.into_iter().collect()),
        }
    }

    /// Declares a field that only the older version has. If `help` is set, setting the field
    /// produces a warning with that text.
    pub fn dropped(
        old_path: &'static str,
        schema: Value,
        help: impl Into<Option<&'static str>>,
    ) -> Self {
        Self::for_older_version(
            old_path,
            Operation::Dropped {
                schema,
                advice: help.into(),
            },
        )
    }

    /// Declares a field that only the storage version has.
    pub fn added(new_path: &'static str) -> Self {
        Self {
            old: "",
            new: new_path,
            operation: Operation::Added,
        }
    }

    /// Sets the older version's field to `zero` if the storage version omits it.
    pub fn zero_if_absent(old_path: &'static str, zero: impl Into<Value>) -> Self {
        Self::for_older_version(old_path, Operation::Filled(zero.into()))
    }

    /// Declares a field that only the older version has. `compute` derives it from the parent
    /// object.
    pub fn derived(old_path: &'static str, schema: Value, compute: fn(&Value) -> Value) -> Self {
        Self::for_older_version(old_path, Operation::Derived { schema, compute })
    }

    /// Copies the value that another rule wrote to `original` into `copy`, for an older field that
    /// maps to two fields of the storage version. An existing value of `copy` is kept.
    pub fn copied(original: &'static str, copy: &'static str) -> Self {
        Self {
            old: original,
            new: copy,
            operation: Operation::Copy,
        }
    }

    /// Declares a boolean of the older version that is the negation of the field `new_path`.
    /// Converting down never sets `old_path`, so if both are present, `old_path` is the later edit
    /// and takes precedence.
    pub fn negated(old_path: &'static str, new_path: &'static str) -> Self {
        Self {
            old: old_path,
            new: new_path,
            operation: Operation::Negated,
        }
    }

    /// Changes values in the enclosing object. `up` runs before the other rules move its fields,
    /// and `down` after, so both see the field names of the older version.
    pub fn rewritten(up: fn(&mut Map<String, Value>), down: fn(&mut Map<String, Value>)) -> Self {
        Self::for_older_version("", Operation::Rewritten { up, down })
    }

    /// Restores nothing below `new_path` from the `conversion-data` annotation once any part of
    /// that field is edited or removed. This rule cannot be nested in another.
    pub fn indivisible(new_path: &'static str) -> Self {
        Self {
            old: "",
            new: new_path,
            operation: Operation::Indivisible,
        }
    }

    /// Makes server-side apply replace the older version's list or object as a whole.
    pub fn atomic(old_path: &'static str) -> Self {
        Self::for_older_version(old_path, Operation::Atomic)
    }

    /// Makes a field optional in the older version's schema.
    pub fn optional(old_path: &'static str) -> Self {
        Self::for_older_version(old_path, Operation::Optional)
    }

    /// Overrides a `keyword`, such as `default`, in the older version's schema. A null `value`
    /// removes the keyword.
    pub fn schema_keyword(old_path: &'static str, keyword: &'static str, value: Value) -> Self {
        Self::for_older_version(old_path, Operation::Keyword(keyword, value))
    }

    /// Returns whether the rule moves, adds or removes a field.
    pub(super) fn is_structural(&self) -> bool {
        matches!(
            self.operation,
            Operation::Move(_)
                | Operation::Within(_)
                | Operation::Dropped { .. }
                | Operation::Derived { .. }
                | Operation::Added
        )
    }
}
