//! The format that links a binding's blocker to a resource of a ClusterResourceSet.

use std::fmt;

use capyard_api::addons::SetResource;

/// The cause of an error in one resource, encoded as `<kind> <name> <detail>`.
///
/// This is a stored format: a binding has no status, so its blocker is only an annotation.
#[derive(Debug, PartialEq)]
pub struct ResourceCause<'a> {
    resource: &'a SetResource,
    detail: &'a str,
}

impl<'a> ResourceCause<'a> {
    /// Creates a cause. `detail` continues a sentence whose subject is `resource`.
    pub fn new(resource: &'a SetResource, detail: &'a str) -> Self {
        Self { resource, detail }
    }

    /// Decodes `cause`. Returns `None` unless it is about one of `resources`.
    pub fn decode(cause: &'a str, resources: &[&'a SetResource]) -> Option<Self> {
        resources.iter().find_map(|resource| {
            let prefix = Self::new(resource, "").to_string();
            Some(Self::new(resource, cause.strip_prefix(&prefix)?))
        })
    }
}

impl fmt::Display for ResourceCause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource, self.detail)
    }
}

#[cfg(test)]
mod tests {
    use capyard_api::addons::SetResourceKind;

    use super::*;

    fn build_resource(name: &str) -> SetResource {
        SetResource {
            name: name.into(),
            kind: SetResourceKind::ConfigMap,
        }
    }

    #[test]
    fn round_trips_through_text() {
        let resource = build_resource("cni");
        let cause = ResourceCause::new(&resource, "does not exist");
        let text = cause.to_string();
        assert_eq!(ResourceCause::decode(&text, &[&resource]), Some(cause));
    }

    #[test]
    fn does_not_match_prefix_of_resource_name() {
        let text = ResourceCause::new(&build_resource("cni-config"), "does not exist").to_string();
        assert_eq!(
            ResourceCause::decode(&text, &[&build_resource("cni")]),
            None
        );
    }
}
