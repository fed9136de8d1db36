//! References to objects, list parameters, and their URL paths.

use std::fmt;

use capyard_api::{Kind, Resource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// Identifies one object. `namespace` is empty for a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectRef {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

/// Selects objects of one kind for a list or a watch. An empty field does not filter.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ListParams {
    pub kind: Kind,
    pub namespace: String,
    /// A label selector, such as `tier=control-plane`.
    pub label_selector: String,
    /// A field selector, such as `spec.nodeName=node-1`.
    pub field_selector: String,
    /// Whether to request `PartialObjectMetadata` instead of full objects.
    pub metadata_only: bool,
}

pub(crate) fn escape_url_component(text: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

/// Formats a URL query string, omitting the `parameters` whose value is empty.
pub(crate) fn build_query_string(parameters: &[(&str, &str)]) -> String {
    let non_empty = parameters.iter().filter(|(_, value)| !value.is_empty());
    format!(
        "?{}",
        non_empty
            .map(|(name, value)| format!("{name}={}", escape_url_component(value)))
            .collect::<Vec<_>>()
            .join("&")
    )
}

/// Returns the discovery path of an API group version.
pub(crate) fn build_group_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{}", escape_url_component(version)),
        _ => format!(
            "/apis/{}/{}",
            escape_url_component(group),
            escape_url_component(version)
        ),
    }
}

pub(crate) fn build_collection_path(kind: &Kind, namespace: &str) -> String {
    let (root, plural) = (
        build_group_path(&kind.group, &kind.version),
        escape_url_component(&kind.plural),
    );
    match namespace {
        "" => format!("{root}/{plural}"),
        _ => format!(
            "{root}/namespaces/{}/{plural}",
            escape_url_component(namespace)
        ),
    }
}

impl ObjectRef {
    /// Creates a reference to the object `name` in `namespace`.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Creates a reference to a typed `object`.
    pub fn from_object(object: &impl Resource) -> Self {
        Self::new(object.kind(), object.namespace(), object.name())
    }

    /// Creates a reference to a JSON `object`. The plural resource name is derived from its `kind`.
    pub fn from_json(object: &Value) -> Self {
        let get_text = |pointer| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let (group, version) = Kind::split_api_version(get_text("/apiVersion"));
        let kind = Kind::new_owned(
            group,
            version,
            get_text("/kind"),
            &pluralize_kind(get_text("/kind")),
        );
        Self::new(
            kind,
            get_text("/metadata/namespace"),
            get_text("/metadata/name"),
        )
    }

    pub(crate) fn build_path(&self) -> String {
        format!(
            "{}/{}",
            build_collection_path(&self.kind, &self.namespace),
            escape_url_component(&self.name)
        )
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl ListParams {
    /// Selects every object of `kind` in all namespaces.
    pub fn all(kind: Kind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }

    /// Selects one object by name. RBAC allows this list and watch to a role that has the name in
    /// `resourceNames`.
    pub fn for_object(
        ObjectRef {
            kind,
            namespace,
            name,
        }: &ObjectRef,
    ) -> Self {
        Self {
            namespace: namespace.clone(),
            field_selector: format!("metadata.name={name}"),
            ..Self::all(kind.clone())
        }
    }

    /// Whether the kind and namespace of `target` match. Ignores the selectors.
    pub fn may_match(&self, target: &ObjectRef) -> bool {
        self.kind == target.kind
            && (self.namespace.is_empty() || self.namespace == target.namespace)
    }

    pub(crate) fn build_path(&self, extra_parameters: &[(&str, &str)]) -> String {
        let parameters = [
            &[
                ("labelSelector", self.label_selector.as_str()),
                ("fieldSelector", &self.field_selector),
            ],
            extra_parameters,
        ]
        .concat();
        build_collection_path(&self.kind, &self.namespace) + &build_query_string(&parameters)
    }

    pub(crate) fn get_accept_header(&self, is_watch: bool) -> &'static str {
        match (self.metadata_only, is_watch) {
            (false, _) => "application/json",
            (true, false) => {
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
            }
            (true, true) => {
                "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
            }
        }
    }
}

/// Returns the lowercase English plural of `kind`, which the provider contract requires as the
/// resource name of its CRD.
pub fn pluralize_kind(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if ["endpoints", "hardwaredata"].contains(&kind.as_str()) => kind,
        _ if ["s", "x", "ch", "sh"]
            .iter()
            .any(|suffix| kind.ends_with(suffix)) =>
        {
            kind + "es"
        }
        _ => kind + "s",
    }
}

#[cfg(test)]
mod tests {
    use capyard_api::Machine;

    use super::*;

    #[test]
    fn escapes_namespace_and_name_in_path() {
        let target = ObjectRef::new(Machine::KIND, "a/b", "../secrets?x=1");
        assert_eq!(
            target.build_path(),
            "/apis/cluster.x-k8s.io/v1beta2/namespaces/a%2Fb/machines/..%2Fsecrets%3Fx%3D1"
        );
    }

    #[test]
    fn pluralizes_kinds_in_english() {
        assert_eq!(
            [
                "LocalMachine",
                "IPAddress",
                "Policy",
                "Gateway",
                "HardwareData"
            ]
            .map(pluralize_kind),
            [
                "localmachines",
                "ipaddresses",
                "policies",
                "gateways",
                "hardwaredata"
            ]
        );
    }
}
