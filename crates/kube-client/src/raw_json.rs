//! Lazily parsed JSON. Most of an object is only passed through, so building a tree is wasteful.

use std::borrow::{Borrow, Cow};
use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::MapDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// A JSON object whose field values are unparsed text.
#[derive(Default, Deserialize, Serialize)]
pub struct RawObject<'a>(#[serde(borrow)] BTreeMap<FieldName<'a>, &'a RawValue>);

/// A newtype, because serde copies a bare `Cow` key even if it contains no escape sequence.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
struct FieldName<'a>(#[serde(borrow)] Cow<'a, str>);

impl Borrow<str> for FieldName<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl<'a> RawObject<'a> {
    /// Returns `None` unless `text` is a JSON object.
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// Returns the field `name` as an object, which is empty if the field is absent or is not an
    /// object.
    pub fn get_object(&self, name: &str) -> Self {
        self.get_text(name)
            .and_then(Self::parse)
            .unwrap_or_default()
    }

    /// Parses the field `name`. Returns `None` if it is absent or not a `T`.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.get_text(name)?).ok()
    }

    /// Returns the JSON text of the field `name`.
    pub fn get_text(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|value| value.get())
    }

    /// Iterates over the field names and their JSON text, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.borrow(), value.get()))
    }

    /// Removes the field `name` and returns its JSON text.
    pub fn remove(&mut self, name: &str) -> Option<&'a str> {
        self.0.remove(name).map(RawValue::get)
    }

    /// Sets the field `name` to `value`.
    pub fn insert(&mut self, name: &'a str, value: &'a RawValue) {
        self.0.insert(FieldName(name.into()), value);
    }

    /// Serialises the object.
    pub fn to_raw(&self) -> Option<Box<RawValue>> {
        serde_json::value::to_raw_value(self).ok()
    }

    /// Deserialises the whole object. Returns `None` if it is not a `T`.
    pub fn decode<T: Deserialize<'a>>(&self) -> Option<T> {
        T::deserialize(MapDeserializer::new(
            self.0.iter().map(|(name, value)| (&*name.0, *value)),
        ))
        .ok()
    }

    fn to_value(&self) -> serde_json::Result<Value> {
        self.iter()
            .map(|(name, text)| Ok((name, serde_json::from_str::<Value>(text)?)))
            .collect()
    }
}

/// A Kubernetes object whose top-level and `metadata` fields are split in a single parse.
#[derive(Default, Serialize)]
pub struct RawResource<'a> {
    pub metadata: RawObject<'a>,
    /// All top-level fields except `metadata`.
    #[serde(flatten)]
    pub other_fields: RawObject<'a>,
    /// Removed from `metadata` and never serialised. It is often half of an object's size.
    #[serde(skip)]
    pub managed_fields: Option<&'a str>,
}

impl RawResource<'_> {
    /// Serialises into a new allocation of the exact size, because shrinking a grown buffer would
    /// free no memory.
    pub fn to_text(&self) -> Option<Box<str>> {
        let mut text = Vec::with_capacity(8 << 10);
        serde_json::to_writer(&mut text, self).ok()?;
        Some(str::from_utf8(&text).ok()?.into())
    }

    /// Parses the object into a tree, without `metadata.managedFields`.
    pub fn to_value(&self) -> serde_json::Result<Value> {
        let mut object = self.other_fields.to_value()?;
        object["metadata"] = self.metadata.to_value()?;
        Ok(object)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for RawResource<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for RawResource<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(name) = fields.next_key::<FieldName>()? {
            if name.0 == "metadata" {
                self.metadata = fields.next_value()?;
                self.managed_fields = self.metadata.remove("managedFields");
            } else {
                self.other_fields.0.insert(name, fields.next_value()?);
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn removes_only_metadata_managed_fields() {
        let text = r#"{"a\"b": [1.50], "metadata": {"managedFields": [], "n\u0061me": "é"}, "spec": {"managedFields": 1}}"#;
        let resource: RawResource = serde_json::from_str(text).unwrap();
        let expected =
            json!({"a\"b": [1.5], "metadata": {"name": "é"}, "spec": {"managedFields": 1}});
        assert_eq!(resource.managed_fields, Some("[]"));
        assert_eq!(resource.to_value().unwrap(), expected);
        assert_eq!(
            serde_json::from_str::<Value>(&resource.to_text().unwrap()).unwrap(),
            expected
        );
    }

    #[test]
    fn rejects_json_that_is_not_a_resource() {
        for text in ["null", "[]", r#"{"metadata": 1}"#] {
            assert!(serde_json::from_str::<RawResource>(text).is_err(), "{text}");
        }
    }
}
