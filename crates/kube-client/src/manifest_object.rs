//! Prepares the objects of a manifest, whose kinds are known only at run time, for writing.

use std::collections::BTreeMap;

use capyard_api::Kind;
use serde_json::Value;

use crate::{ApiError, DiscoveredResource, KubeClient, ObjectRef};

/// The kinds that other objects depend on, in creation order.
const DEPENDENCY_KINDS: [&str; 5] = [
    "Namespace",
    "CustomResourceDefinition",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
];

/// Moves the objects that others depend on to the front. The sort is stable.
pub fn sort_dependencies_first(objects: &mut [Value]) {
    objects.sort_by_key(|object| {
        DEPENDENCY_KINDS
            .iter()
            .position(|kind| object["kind"] == *kind)
            .unwrap_or(DEPENDENCY_KINDS.len())
    });
}

/// Resolves the plural and the scope of each object's kind through API discovery.
#[derive(Default)]
pub struct TargetResolver {
    resources_by_api_version: BTreeMap<String, Vec<DiscoveredResource>>,
}

impl TargetResolver {
    /// Returns the target of a write of `object`, or `None` if `api` does not serve its kind. Removes
    /// the namespace and the server-generated metadata from `object`.
    pub async fn resolve_target(
        &mut self,
        api: &KubeClient,
        object: &mut Value,
    ) -> Result<Option<ObjectRef>, ApiError> {
        let ObjectRef {
            kind,
            namespace,
            name,
        } = ObjectRef::from_json(object);
        let is_match = |resource: &DiscoveredResource| resource.kind == kind.name;
        let resources = self
            .resources_by_api_version
            .entry(kind.api_version())
            .or_default();
        if !resources.iter().any(is_match) {
            *resources = match api.discover_resources(&kind.group, &kind.version).await {
                // An aggregated API fails until its pods run, and a later object may create them.
                Err(ApiError::Status(_)) => Vec::new(),
                result => result?,
            };
        }
        let Some(resource) = resources.iter().find(|resource| is_match(resource)) else {
            return Ok(None);
        };
        let namespace = match namespace.as_str() {
            _ if !resource.namespaced => "",
            "" => "default",
            namespace => namespace,
        };
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|field, _| {
                !["namespace", "uid", "resourceVersion", "managedFields"].contains(&field.as_str())
            });
        }
        let kind = Kind {
            plural: resource.name.clone().into(),
            ..kind
        };
        Ok(Some(ObjectRef::new(kind, namespace, &name)))
    }
}
