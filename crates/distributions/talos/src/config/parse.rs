//! Parses YAML against the schema, as Talos does, so that `off` and `1.10` stay strings in string
//! fields.

use capyard_api::FieldPath;
use capyard_findings::Source;
use capyard_manifest::{YamlContent, YamlEntry, YamlNode, parse_nodes};
use serde_json::{Map, Value};

use super::error::config_error;
use super::schema::Schema;
use super::{ConfigError, VersionContract};

#[derive(Default)]
pub(super) struct Document {
    pub value: Value,
    pub deletions: Vec<Deletion>,
    /// The typed fields that are null, which Talos treats as absent.
    pub nulls: Vec<FieldPath>,
    /// Whether a key that is not in the schema is kept as an untyped value.
    allows_unknown_keys: bool,
}

/// A `$patch: delete` directive. An empty `path` deletes the whole document.
pub(super) struct Deletion {
    pub path: FieldPath,
    /// The key and value that select an item of the list at `path`.
    pub item: Option<(String, String)>,
}

pub(super) fn parse_yaml(text: &str) -> Result<Vec<YamlNode>, ConfigError> {
    parse_nodes(&Source::new("", text)).or_else(|finding| {
        let line = finding
            .location
            .as_ref()
            .map_or(1, |location| location.line());
        config_error(
            format!("{} at line {line} of the YAML text", finding.message),
            finding.help.clone().unwrap_or_default(),
        )
    })
}

pub(super) fn parse_documents(
    text: &str,
    contract: VersionContract,
) -> Result<Vec<Document>, ConfigError> {
    parse_yaml(text)?
        .iter()
        .map(|root| parse_document(root, contract))
        .collect()
}

/// Parses a document of an unknown kind as an untyped value. An unknown key in a known kind is an
/// error, unless `contract` is newer than the schema.
pub(super) fn parse_document(
    root: &YamlNode,
    contract: VersionContract,
) -> Result<Document, ConfigError> {
    let YamlContent::Map(entries) = &root.content else {
        return config_error(
            "a document must be a map",
            "start the document with `machine:`, `cluster:` or `apiVersion:`",
        );
    };
    let get_header_field = |key: &str| {
        entries
            .iter()
            .find(|entry| entry.key == key)
            .and_then(|entry| get_scalar_text(&entry.value))
    };
    let kind = get_header_field("kind").unwrap_or_default();
    let schema = Schema::for_document(kind).unwrap_or(Schema::Any);
    let has_valid_api_version = match get_header_field("apiVersion") {
        Some("v1alpha1") => true,
        Some(_) => schema == Schema::Any || contract.is_newer_than_known(),
        None => false,
    };
    if !kind.is_empty() && !has_valid_api_version {
        return config_error(
            format!("{kind} needs its apiVersion"),
            "add `apiVersion: v1alpha1`",
        );
    }

    let mut document = Document {
        allows_unknown_keys: contract.is_newer_than_known(),
        ..Document::default()
    };
    let body = entries
        .iter()
        .filter(|entry| kind.is_empty() || !["apiVersion", "kind"].contains(&entry.key.as_str()));
    let fields = if entries.iter().any(is_deletion) {
        document.record_deletion(FieldPath::default(), None)
    } else {
        document.parse_map(body, schema, &FieldPath::default())?
    };
    document.value = fields.unwrap_or_else(|| Map::new().into());
    if !kind.is_empty() {
        for key in ["apiVersion", "kind", "name"] {
            if let Some(text) = get_header_field(key) {
                document.value[key] = text.into();
            }
        }
    }
    Ok(document)
}

/// Converts a node for which the schema has no type.
pub(super) fn to_untyped_value(node: &YamlNode) -> Value {
    match (&node.content, node.source_text.as_deref()) {
        (YamlContent::List(items), _) => items.iter().map(to_untyped_value).collect(),
        (YamlContent::Map(entries), _) => entries
            .iter()
            .map(|entry| (entry.key.clone(), to_untyped_value(&entry.value)))
            .collect(),
        (YamlContent::Scalar(Value::Bool(flag)), Some(word))
            if !word.eq_ignore_ascii_case(&flag.to_string()) =>
        {
            word.into()
        }
        (YamlContent::Scalar(value), _) => value.clone(),
    }
}

fn get_scalar_text(node: &YamlNode) -> Option<&str> {
    match &node.content {
        YamlContent::Scalar(value) => node.source_text.as_deref().or(value.as_str()),
        YamlContent::List(_) | YamlContent::Map(_) => None,
    }
}

fn is_deletion(entry: &YamlEntry) -> bool {
    entry.key == "$patch" && get_scalar_text(&entry.value) == Some("delete")
}

/// Each parse method returns `None` for a null, a deletion, or a parent that contains only
/// deletions.
impl Document {
    fn parse_node(
        &mut self,
        node: &YamlNode,
        schema: Schema,
        path: &FieldPath,
    ) -> Result<Option<Value>, ConfigError> {
        match (&node.content, schema) {
            (YamlContent::Map(entries), _) if entries.iter().any(is_deletion) => {
                Ok(self.record_deletion(path.clone(), None))
            }
            (YamlContent::Map(entries), Schema::Struct(_) | Schema::Map(_) | Schema::Any) => {
                self.parse_map(entries.iter(), schema, path)
            }
            (YamlContent::List(items), _) if let Some(item) = schema.get_item() => {
                self.parse_list(items, item, path)
            }
            (YamlContent::Scalar(_), Schema::Any) => Ok(Some(to_untyped_value(node))),
            (YamlContent::Scalar(Value::Null), _) => {
                self.nulls.push(path.clone());
                Ok(None)
            }
            (YamlContent::Scalar(_), Schema::String | Schema::Argument) => {
                Ok(get_scalar_text(node).map(Value::from))
            }
            (YamlContent::Scalar(_), Schema::Scalar) => Ok(Some(to_untyped_value(node))),
            (YamlContent::Scalar(flag @ Value::Bool(_)), Schema::Bool) => Ok(Some(flag.clone())),
            (YamlContent::Scalar(number), Schema::Integer)
                if number.is_i64() || number.is_u64() =>
            {
                Ok(Some(number.clone()))
            }
            _ => config_error(
                format!("`{path}` must be {}", schema.describe_type()),
                "see Talos's configuration reference for the field's format",
            ),
        }
    }

    fn parse_map<'a>(
        &mut self,
        entries: impl Iterator<Item = &'a YamlEntry>,
        schema: Schema,
        path: &FieldPath,
    ) -> Result<Option<Value>, ConfigError> {
        let mut fields = Map::new();
        let deletion_count = self.deletions.len();
        for YamlEntry { key, value, .. } in entries {
            let untyped_field = self.allows_unknown_keys.then_some(Schema::Any);
            let Some(field) = schema.get_field(key).or(untyped_field) else {
                return report_unknown_key(schema, path, key);
            };
            match self.parse_node(value, field, &path.key(key))? {
                Some(value) => {
                    fields.insert(key.clone(), value);
                }
                // In a map of strings, a null value keeps its key, with an empty string.
                None if matches!(
                    (schema, field),
                    (Schema::Map(_), Schema::String | Schema::Argument)
                ) && self
                    .nulls
                    .pop_if(|null_path| *null_path == path.key(key))
                    .is_some() =>
                {
                    fields.insert(key.clone(), "".into());
                }
                None => {}
            }
        }
        Ok((!fields.is_empty() || self.deletions.len() == deletion_count).then(|| fields.into()))
    }

    fn parse_list(
        &mut self,
        items: &[YamlNode],
        schema: Schema,
        path: &FieldPath,
    ) -> Result<Option<Value>, ConfigError> {
        let mut values = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let deletion_count = self.deletions.len();
            match &item.content {
                YamlContent::Map(entries) if entries.iter().any(is_deletion) => {
                    let selector = entries.iter().find(|entry| !is_deletion(entry));
                    let Some(selector) = selector.and_then(|entry| {
                        Some((entry.key.clone(), get_scalar_text(&entry.value)?.into()))
                    }) else {
                        return config_error(
                            format!("`$patch: delete` does not select an item of `{path}`"),
                            "add one of the item's keys and its value beside `$patch`",
                        );
                    };
                    self.record_deletion(path.clone(), Some(selector));
                    continue;
                }
                _ => values.extend(self.parse_node(item, schema, &path.index(index))?),
            }
            if self.deletions.len() > deletion_count {
                return config_error(
                    format!("Talos cannot delete inside an item of `{path}`"),
                    "delete the whole item, and add it again",
                );
            }
        }
        Ok((!values.is_empty() || items.is_empty()).then(|| values.into()))
    }

    fn record_deletion(
        &mut self,
        path: FieldPath,
        item: Option<(String, String)>,
    ) -> Option<Value> {
        self.deletions.push(Deletion { path, item });
        None
    }
}

fn report_unknown_key<T>(schema: Schema, path: &FieldPath, key: &str) -> Result<T, ConfigError> {
    let fix = schema.find_similar_key(key).map_or_else(
        || "remove the key, or check its indentation".into(),
        |suggestion| format!("did you mean `{suggestion}`?"),
    );
    config_error(format!("Talos has no key `{}`", path.key(key)), fix)
}
