//! Moves fields by path, in either a JSON object or its schema.

use serde_json::{Map, Value, json};

use super::rule::ConversionRule;

/// A tree whose fields are addressed by dot-separated paths.
pub(super) trait Tree: Sized {
    /// Removes the field at `path`, and each ancestor that becomes empty.
    fn take(&mut self, path: &str) -> Option<Self>;

    /// Inserts `field` at `path`, and creates any missing ancestors.
    fn put(&mut self, path: &str, field: Self);
}

/// The direction of a conversion.
#[derive(Clone, Copy)]
pub enum Direction {
    /// From the older version to the storage version.
    Up,
    /// From the storage version to the older version.
    Down,
}

impl Direction {
    /// Returns the source and destination paths of `rule`. A path is empty if that version has no
    /// such field.
    pub(super) fn get_paths(self, rule: &ConversionRule) -> (&'static str, &'static str) {
        match self {
            Self::Up => (rule.old, rule.new),
            Self::Down => (rule.new, rule.old),
        }
    }
}

/// Moves the fields that `rules` name, and calls `transform` on each. All are removed before any is
/// inserted, because two rules may swap paths. The deepest path is removed first and inserted last.
pub(super) fn move_fields<T: Tree>(
    tree: &mut T,
    rules: &[ConversionRule],
    direction: Direction,
    mut transform: impl FnMut(&ConversionRule, &mut T),
) {
    let count_depth = |path: &str| path.matches('.').count();
    let mut rules: Vec<_> = rules
        .iter()
        .filter(|rule| rule.is_structural() && !direction.get_paths(rule).0.is_empty())
        .collect();
    rules.sort_by_key(|rule| std::cmp::Reverse(count_depth(direction.get_paths(rule).0)));
    let mut taken_fields: Vec<_> = rules
        .into_iter()
        .filter_map(|rule| Some((rule, tree.take(direction.get_paths(rule).0)?)))
        .collect();
    taken_fields.sort_by_key(|(rule, _)| count_depth(direction.get_paths(rule).1));
    for (rule, mut field) in taken_fields {
        transform(rule, &mut field);
        let (_, destination) = direction.get_paths(rule);
        if !destination.is_empty() {
            tree.put(destination, field);
        }
    }
}

/// Returns the value at `path`, or null. This runs for every rule, so it avoids allocating a
/// [`crate::FieldPath`].
pub(super) fn get_field<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |parent, name| &parent[name])
}

impl Tree for Value {
    fn take(&mut self, path: &str) -> Option<Self> {
        let fields = self.as_object_mut()?;
        let Some((first, rest)) = path.split_once('.') else {
            return fields.remove(path).filter(|value| !value.is_null());
        };
        let taken_field = Tree::take(fields.get_mut(first)?, rest)?;
        if fields[first].as_object().is_some_and(Map::is_empty) {
            fields.remove(first);
        }
        Some(taken_field)
    }

    fn put(&mut self, path: &str, field: Self) {
        if field.is_null() {
            return;
        }
        if self.is_null() {
            *self = json!({});
        }
        // A value that is not an object has the wrong type, which schema validation reports.
        let Some(fields) = self.as_object_mut() else {
            return;
        };
        match path.split_once('.') {
            Some((first, rest)) => fields.entry(first).or_insert(Value::Null).put(rest, field),
            None => match (fields.get_mut(path), field) {
                (Some(Value::Object(existing)), Value::Object(added)) => existing.extend(added),
                (_, field) => {
                    fields.insert(path.into(), field);
                }
            },
        }
    }
}

/// A field's schema, and whether its parent requires it.
pub(super) struct FieldSchema {
    pub schema: Value,
    pub is_required: bool,
}

impl FieldSchema {
    pub(super) fn optional(schema: Value) -> Self {
        Self {
            schema,
            is_required: false,
        }
    }

    /// Sets a schema keyword. A null `value` removes it.
    pub(super) fn with_keyword(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        Tree::take(&mut self.schema, keyword);
        self.schema.put(keyword, value.into());
        self
    }

    fn take_child(&mut self, name: &str) -> Option<Self> {
        let schema = self
            .schema
            .get_mut("properties")?
            .as_object_mut()?
            .remove(name)?;
        let mut required_fields = self.take_required_fields();
        let is_required = required_fields
            .extract_if(.., |required_name| required_name == name)
            .count()
            > 0;
        self.set_required_fields(required_fields);
        Some(Self {
            schema,
            is_required,
        })
    }

    fn put_child(&mut self, name: &str, child: Self) {
        self.schema["properties"][name] = child.schema;
        let mut required_fields = self.take_required_fields();
        if child.is_required {
            required_fields.push(name.into());
        }
        self.set_required_fields(required_fields);
    }

    fn take_required_fields(&mut self) -> Vec<Value> {
        serde_json::from_value(Tree::take(&mut self.schema, "required").unwrap_or_default())
            .unwrap_or_default()
    }

    fn set_required_fields(&mut self, names: Vec<Value>) {
        if !names.is_empty() {
            self.schema["required"] = names.into();
        }
    }
}

impl Tree for FieldSchema {
    fn take(&mut self, path: &str) -> Option<Self> {
        let Some((first, rest)) = path.split_once('.') else {
            return self.take_child(path);
        };
        let mut parent = self.take_child(first)?;
        let taken_field = parent.take(rest);
        if !parent.schema["properties"]
            .as_object()
            .is_some_and(Map::is_empty)
        {
            self.put_child(first, parent);
        }
        taken_field
    }

    fn put(&mut self, path: &str, field: Self) {
        let Some((first, rest)) = path.split_once('.') else {
            return self.put_child(path, field);
        };
        let create_parent = || {
            Self::optional(
                json!({ "type": "object", "description": format!("The fields of {first}.") }),
            )
        };
        let mut parent = self.take_child(first).unwrap_or_else(create_parent);
        parent.put(rest, field);
        self.put_child(first, parent);
    }
}
