//! Finds the documents and keys that are not in the schema, and that pass through unchecked.

use capyard_api::FieldPath;
use capyard_manifest::find_closest_match;
use serde_json::Value;

use super::schema::Schema;
use super::{MachineConfig, get_document_kind};

/// A document kind or a key that is not in the schema.
pub(crate) struct UnknownName<'a> {
    pub name: &'a str,
    /// The path of a key, starting with its document's kind. `None` for a document kind.
    pub path: Option<FieldPath>,
    /// A known name with a similar spelling.
    pub suggestion: Option<&'static str>,
}

impl MachineConfig {
    pub(crate) fn list_unknown_names(&self) -> Vec<UnknownName<'_>> {
        let mut names = Vec::<UnknownName>::new();
        for document in &self.0 {
            let kind = get_document_kind(document);
            match Schema::for_document(kind) {
                Some(schema) => collect_unknown_keys(document, schema, &kind.into(), &mut names),
                None if names.iter().any(|unknown| unknown.name == kind) => {}
                None => names.push(UnknownName {
                    name: kind,
                    path: None,
                    suggestion: find_closest_match(kind, Schema::list_document_kinds()),
                }),
            }
        }
        names
    }
}

fn collect_unknown_keys<'a>(
    value: &'a Value,
    schema: Schema,
    path: &FieldPath,
    names: &mut Vec<UnknownName<'a>>,
) {
    match (value, schema) {
        (Value::Array(items), Schema::List(item_notation)) => {
            let item_schema = Schema::from_notation(item_notation);
            for (index, item) in items.iter().enumerate() {
                collect_unknown_keys(item, item_schema, &path.index(index), names);
            }
        }
        (Value::Object(fields), Schema::Struct(_) | Schema::Map(_)) => {
            let is_root = path.0.len() <= 1 && !get_document_kind(value).is_empty();
            for (key, field) in fields {
                match schema.get_field(key) {
                    Some(field_schema) => {
                        collect_unknown_keys(field, field_schema, &path.key(key), names);
                    }
                    None if is_root && ["apiVersion", "kind"].contains(&key.as_str()) => {}
                    None => names.push(UnknownName {
                        name: key,
                        path: Some(path.key(key)),
                        suggestion: schema.find_similar_key(key),
                    }),
                }
            }
        }
        _ => {}
    }
}
