//! Paths to fields in JSON objects.

use std::fmt;

use serde_json::Value;

/// One segment of a [`FieldPath`]: an object key or an array index.
#[derive(Clone, Debug, PartialEq)]
pub enum PathSegment {
    Key(String),
    Index(usize),
}

/// The path to a field, such as `spec.files[0].path`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldPath(pub Vec<PathSegment>);

impl FieldPath {
    /// Returns this path with `key` appended.
    pub fn key(&self, key: &str) -> Self {
        self.append_segment(PathSegment::Key(key.into()))
    }

    /// Returns this path with `index` appended.
    pub fn index(&self, index: usize) -> Self {
        self.append_segment(PathSegment::Index(index))
    }

    /// Returns this path with the dot-separated path `rest` appended.
    pub fn join(&self, rest: &str) -> Self {
        self.concat(&rest.into())
    }

    /// Returns the field at this path in `value`, or null if it is absent.
    pub fn get<'a>(&self, value: &'a Value) -> &'a Value {
        self.0.iter().fold(value, |value, segment| match segment {
            PathSegment::Key(key) => &value[key],
            PathSegment::Index(index) => &value[index],
        })
    }

    /// Returns the field at this path in `value` for modification, or `None` if it is absent.
    pub fn get_mut<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        self.0
            .iter()
            .try_fold(value, |value, segment| match segment {
                PathSegment::Key(key) => value.get_mut(key),
                PathSegment::Index(index) => value.get_mut(index),
            })
    }

    /// Sets the field at this path in `object`, and creates any missing parent objects. The path
    /// must contain only keys. A null `value` changes nothing.
    pub fn set(&self, object: &mut Value, value: impl Into<Value>) {
        let value = value.into();
        if value.is_null() {
            return;
        }
        let mut field = object;
        for segment in &self.0 {
            if let PathSegment::Key(key) = segment {
                if !field.is_object() {
                    *field = Value::Object(Default::default());
                }
                field = &mut field[key];
            }
        }
        *field = value;
    }

    /// Returns this path without `prefix`, or `None` if it does not start with `prefix`.
    pub fn strip_prefix(&self, prefix: &Self) -> Option<Self> {
        self.0
            .strip_prefix(&*prefix.0)
            .map(|rest| Self(rest.to_vec()))
    }

    /// Returns this path with `rest` appended.
    pub fn concat(&self, rest: &Self) -> Self {
        Self([&*self.0, &*rest.0].concat())
    }

    /// Returns whether either path is a prefix of the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0
            .iter()
            .zip(&other.0)
            .all(|(left, right)| left == right)
    }

    /// Returns the subschema of `schema` for the field at this path, if it declares that field.
    pub fn get_schema<'a>(&self, schema: &'a Value) -> Option<&'a Value> {
        self.0
            .iter()
            .try_fold(schema, |schema, segment| match segment {
                PathSegment::Key(key) => schema["properties"]
                    .get(key)
                    .or(schema.get("additionalProperties")),
                PathSegment::Index(_) => schema.get("items"),
            })
    }

    fn append_segment(&self, segment: PathSegment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }
}

impl From<&FieldPath> for FieldPath {
    fn from(path: &Self) -> Self {
        path.clone()
    }
}

/// Parses the path syntax of the API server's error messages.
impl From<&str> for FieldPath {
    fn from(text: &str) -> Self {
        let mut segments = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            if let Some((subscript, after)) =
                rest.strip_prefix('[').and_then(|rest| rest.split_once(']'))
            {
                segments.push(
                    subscript
                        .parse()
                        .map_or_else(|_| PathSegment::Key(subscript.into()), PathSegment::Index),
                );
                rest = after;
            } else {
                let end = rest
                    .char_indices()
                    .skip(1)
                    .find(|(_, character)| matches!(character, '.' | '['))
                    .map_or(rest.len(), |(offset, _)| offset);
                segments.push(PathSegment::Key(rest[..end].trim_start_matches('.').into()));
                rest = &rest[end..];
            }
        }
        Self(segments)
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (segment_index, segment) in self.0.iter().enumerate() {
            match segment {
                PathSegment::Index(index) => write!(f, "[{index}]")?,
                PathSegment::Key(key) if key.contains('.') => write!(f, "[{key}]")?,
                PathSegment::Key(key) if segment_index == 0 => f.write_str(key)?,
                PathSegment::Key(key) => write!(f, ".{key}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_through_display() {
        let path = FieldPath::default()
            .key("spec")
            .key("files")
            .index(2)
            .key("labels")
            .key("example.com/a");
        assert_eq!(path.to_string(), "spec.files[2].labels[example.com/a]");
        assert_eq!(FieldPath::from(path.to_string().as_str()), path);
    }
}
