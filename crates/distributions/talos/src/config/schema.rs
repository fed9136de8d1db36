//! The schema of a machine config, loaded from `keys.yaml`.

use std::sync::LazyLock;

use capyard_findings::Source;
use capyard_manifest::{find_closest_match, parse_values};
use serde_json::{Map, Value};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    parse_values(&Source::new("keys.yaml", include_str!("keys.yaml")))
        .ok()
        .and_then(|mut documents| documents.pop())
        .unwrap_or_default()
});

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Schema {
    String,
    Bool,
    Integer,
    Scalar,
    Argument,
    Any,
    List(&'static Value),
    Map(&'static Value),
    Struct(&'static Map<String, Value>),
}

impl Schema {
    /// Returns the schema of the document `kind`. The main document's kind is the empty string.
    pub(super) fn for_document(kind: &str) -> Option<Self> {
        if kind.is_empty() {
            &SCHEMA["main"]
        } else {
            &SCHEMA["documents"][kind]
        }
        .as_object()
        .map(Self::Struct)
    }

    pub(super) fn list_document_kinds() -> impl Iterator<Item = &'static str> {
        SCHEMA["documents"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .map(String::as_str)
    }

    pub(super) fn from_notation(notation: &'static Value) -> Self {
        match notation.as_str() {
            Some("text") => Self::String,
            Some("flag") => Self::Bool,
            Some("number") => Self::Integer,
            Some("scalar") => Self::Scalar,
            Some("argument") => Self::Argument,
            Some(name) => SCHEMA["parts"][name]
                .as_object()
                .map_or(Self::Any, Self::Struct),
            None if notation.is_array() => Self::List(&notation[0]),
            None => Self::Map(&notation["_"]),
        }
    }

    /// Returns the schema of the field `key`, or `None` if there is no such field.
    pub(super) fn get_field(self, key: &str) -> Option<Self> {
        match self {
            Self::Struct(fields) => fields.get(key).map(Self::from_notation),
            Self::Map(value) => Some(Self::from_notation(value)),
            Self::Any => Some(Self::Any),
            _ => None,
        }
    }

    /// Returns the field of a struct whose spelling is closest to the unknown `key`.
    pub(super) fn find_similar_key(self, key: &str) -> Option<&'static str> {
        match self {
            Self::Struct(fields) => find_closest_match(key, fields.keys().map(String::as_str)),
            _ => None,
        }
    }

    /// Returns the schema of a list item, or `None` if the value cannot be a list.
    pub(super) fn get_item(self) -> Option<Self> {
        match self {
            Self::List(item) => Some(Self::from_notation(item)),
            Self::Argument => Some(Self::String),
            Self::Any => Some(Self::Any),
            _ => None,
        }
    }

    /// Describes the type, to complete "must be …".
    pub(super) fn describe_type(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Bool => "true or false",
            Self::Integer => "an integer",
            Self::Scalar | Self::Any => "a scalar",
            Self::Argument => "a string or a list of strings",
            Self::List(_) => "a list",
            Self::Map(_) | Self::Struct(_) => "a map",
        }
    }
}
