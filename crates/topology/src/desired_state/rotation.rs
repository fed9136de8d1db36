//! Decides whether a cluster's copy of a template still matches its class. A mismatch causes a
//! rollout.
//!
//! The stored copy includes the provider's defaults, so it rarely equals the desired spec. A
//! fingerprint annotation distinguishes those defaults from fields that the class has removed.

use std::collections::BTreeSet;
use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use capyard_api::Kind;
use capyard_api::contract::ContractObject;
use capyard_api::names::annotation::REQUESTED_SPEC;
use capyard_api::names::fnv32;
use capyard_kube_client::to_request_json;
use capyard_manifest::{Document, Scheme};
use serde_json::Value;

/// The fingerprint of a desired spec. It is stored in objects, so its algorithm must never change.
pub(super) struct SpecFingerprint {
    pub digest: String,
    version: String,
    /// A hash of each field's path. Empty for a built-in kind, whose defaults are known.
    fields: BTreeSet<String>,
}

impl SpecFingerprint {
    pub(super) fn new(kind: &Kind, spec: &Value, scheme: &Scheme) -> Self {
        let mut fields = BTreeSet::new();
        if scheme.find_definition(&kind.group, &kind.name).is_none() {
            collect_fields(spec, "", &mut fields);
        }
        let digest = hex::encode(&digest(&SHA256, spec.to_string().as_bytes()).as_ref()[..16]);
        Self {
            digest,
            version: kind.version.to_string(),
            fields,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ').map(String::from);
        Some(Self {
            digest: words.next()?,
            version: words.next()?,
            fields: words.collect(),
        })
    }

    /// Returns whether `copy` matches `spec`, the spec from which this fingerprint was computed.
    pub(super) fn matches_copy(
        &self,
        kind: &Kind,
        spec: &Value,
        copy: &ContractObject,
        scheme: &Scheme,
    ) -> bool {
        let is_built_in = scheme.find_definition(&kind.group, &kind.name).is_some();
        match copy
            .metadata
            .annotation(REQUESTED_SPEC)
            .and_then(Self::parse)
        {
            _ if (&copy.kind.group, &copy.kind.name) != (&kind.group, &kind.name) => false,
            Some(stored) if stored.digest == self.digest => true,
            // A later capyard release may add defaults.
            Some(_) if is_built_in => {
                scheme
                    .load_object(Document::from_value(to_request_json(copy)), None)
                    .0
                    .value["spec"]
                    == *spec
            }
            Some(stored) if stored.version == self.version => {
                stored.fields.is_subset(&self.fields)
                    && is_subset(spec, &copy.spec, &Value::is_null)
            }
            // Upstream created the copy, or it was converted. In both cases Go has omitted its zero
            // values.
            _ => is_subset(spec, &copy.spec, &is_zero),
        }
    }
}

impl fmt::Display for SpecFingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.digest, self.version)?;
        self.fields
            .iter()
            .try_for_each(|field| write!(f, " {field}"))
    }
}

fn collect_fields(value: &Value, path: &str, fields: &mut BTreeSet<String>) {
    match value {
        Value::Object(children) => {
            for (name, field) in children {
                collect_fields(field, &format!("{path}/{name}"), fields);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_fields(item, &format!("{path}/{index}"), fields);
            }
        }
        _ => {}
    }
    fields.insert(format!("{:x}", fnv32(path.as_bytes())));
}

/// Returns whether `superset` has every value of `subset`, except those for which `may_be_absent`
/// holds. It may have additional fields, but no additional list items.
fn is_subset(subset: &Value, superset: &Value, may_be_absent: &dyn Fn(&Value) -> bool) -> bool {
    match (subset, superset) {
        (Value::Object(fields), Value::Object(_) | Value::Null) => fields
            .iter()
            .all(|(name, field)| is_subset(field, &superset[name], may_be_absent)),
        (Value::Array(expected_items), Value::Array(actual_items)) => {
            expected_items.len() == actual_items.len()
                && expected_items
                    .iter()
                    .zip(actual_items)
                    .all(|(expected, actual)| is_subset(expected, actual, may_be_absent))
        }
        _ => subset == superset || superset.is_null() && may_be_absent(subset),
    }
}

fn is_zero(value: &Value) -> bool {
    value.is_null()
        || value == ""
        || value == false
        || value == 0
        || value.as_array().is_some_and(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ignores_provider_defaults_but_not_removed_fields() {
        let (kind, scheme) = (
            Kind::new("acme.example.com", "v1", "AcmeMachineTemplate", ""),
            Scheme::default(),
        );
        let desired = json!({ "disks": [{ "size": 50, "encrypted": true }] });
        let stored_spec = json!({ "disks": [{ "size": 50, "encrypted": true, "type": "ssd" }], "tenancy": "shared" });
        let taken_over = ContractObject {
            kind: kind.clone(),
            spec: stored_spec,
            ..ContractObject::default()
        };
        let mut fingerprinted_object = taken_over.clone();
        fingerprinted_object.metadata.set_annotation(
            REQUESTED_SPEC,
            Some(SpecFingerprint::new(&kind, &desired, &scheme).to_string()),
        );
        let is_match = |spec: Value, copy| {
            SpecFingerprint::new(&kind, &spec, &scheme).matches_copy(&kind, &spec, copy, &scheme)
        };

        assert!(is_match(desired.clone(), &fingerprinted_object) && is_match(desired, &taken_over));
        assert!(
            is_match(
                json!({ "disks": [{ "size": 50, "encrypted": true }], "tenancy": "shared" }),
                &fingerprinted_object
            ),
            "a new default"
        );
        assert!(!is_match(
            json!({ "disks": [{ "size": 50 }] }),
            &fingerprinted_object
        ));
        assert!(!is_match(
            json!({ "disks": [{ "size": 60, "encrypted": true }] }),
            &taken_over
        ));
        let with_zero = json!({ "disks": [{ "size": 50, "encrypted": true }], "public": false });
        assert!(
            is_match(with_zero.clone(), &taken_over) && !is_match(with_zero, &fingerprinted_object)
        );
    }
}
