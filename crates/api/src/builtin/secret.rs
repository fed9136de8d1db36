//! The Secret type, whose values are redacted from `Debug` output.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::names::secret;
use crate::{ObjectMeta, resource};

/// A `core/v1` Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Secret {
    pub metadata: ObjectMeta,
    #[serde(rename = "type", skip_serializing_if = "String::is_empty")]
    pub type_: String,
    pub data: BTreeMap<String, SecretValue>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub immutable: bool,
}

resource!(Secret, "", "v1", "secrets");

impl Secret {
    /// Creates an empty Secret of type `cluster.x-k8s.io/secret`.
    pub fn new(metadata: ObjectMeta) -> Self {
        Self {
            metadata,
            type_: secret::TYPE.into(),
            ..Self::default()
        }
    }

    /// Sets the data entry `key` to `value`.
    pub fn with_data(mut self, key: &str, value: impl Into<Vec<u8>>) -> Self {
        self.data.insert(key.into(), SecretValue(value.into()));
        self
    }

    /// Returns the data entry `key`.
    pub fn get_bytes(&self, key: &str) -> Option<&[u8]> {
        self.data.get(key).map(|value| value.0.as_slice())
    }

    /// Returns the data entry `key`, or `None` if it is missing, empty or not UTF-8.
    pub fn get_str(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(key)?)
            .ok()
            .filter(|text| !text.is_empty())
    }
}

/// Bytes that are serialized as base64 and redacted from `Debug` output.
#[derive(Clone, Default, PartialEq)]
pub struct SecretValue(pub Vec<u8>);

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Serialize for SecretValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for SecretValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
        BASE64_STANDARD
            .decode(text)
            .map(Self)
            .map_err(|_| serde::de::Error::custom("a value in `data` is not base64"))
    }
}
