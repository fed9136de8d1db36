//! Rewrites the objects of a CRD in its storage version.

use std::time::Duration;

use capyard_api::Kind;
use capyard_api::crd::list_versions_with_flag;
use capyard_api::json::iter_items;
use serde_json::{Value, json};

use crate::{ApiError, KubeClient, ListParams, ObjectRef};

/// The migration of one CRD's objects to its storage version. It is idempotent, and needs the CRD's
/// conversion webhook.
#[derive(Debug, PartialEq)]
pub struct StorageMigration {
    /// The CustomResourceDefinition.
    pub crd: ObjectRef,
    /// The kind of its objects, in the storage version.
    pub kind: Kind,
}

impl StorageMigration {
    /// The time for every API server replica to observe a new storage version, which must pass
    /// before [`Self::run`]. No API reports when they all have.
    pub const PROPAGATION_DELAY: Duration = Duration::from_secs(5);

    /// Returns the migration of `crd`, if `status.storedVersions` has any other version than the
    /// storage version.
    pub fn from_crd(crd: &Value) -> Option<Self> {
        let kind = list_versions_with_flag(crd, "storage").next()?;
        let has_other_version =
            iter_items(&crd["status"]["storedVersions"]).any(|version| *version != *kind.version);
        has_other_version.then(|| Self {
            crd: ObjectRef::from_json(crd),
            kind,
        })
    }

    /// Rewrites every object, and then removes the other versions from `status.storedVersions`.
    pub async fn run(&self, api: &KubeClient) -> Result<(), ApiError> {
        let params = ListParams::all(self.kind.clone());
        for object in api.list_with_type_meta(&params).await? {
            let target = ObjectRef {
                kind: self.kind.clone(),
                ..ObjectRef::from_json(&object)
            };
            // An empty patch is a write only if the stored encoding differs.
            if let Err(error) = api.merge_patch(&target, "", &json!({})).await
                && !error.is_not_found()
            {
                return Err(error);
            }
        }
        let patch = json!({ "status": { "storedVersions": [self.kind.version] } });
        api.merge_patch(&self.crd, "/status", &patch)
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_crd(stored_versions: &[&str]) -> Value {
        let versions =
            json!([{ "name": "v2", "storage": true }, { "name": "v1", "storage": false }]);
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": "things.example.com" },
            "spec": { "group": "example.com", "names": { "kind": "Thing", "plural": "things" }, "versions": versions },
            "status": { "storedVersions": stored_versions },
        })
    }

    #[test]
    fn migrates_to_storage_version() {
        let migration = StorageMigration::from_crd(&build_crd(&["v1", "v2"])).unwrap();
        assert_eq!(migration.kind.api_version(), "example.com/v2");
    }

    #[test]
    fn skips_crd_with_only_its_storage_version() {
        assert_eq!(StorageMigration::from_crd(&build_crd(&["v2"])), None);
    }
}
