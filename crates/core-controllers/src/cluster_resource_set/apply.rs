//! Applies the objects of one ClusterResourceSet resource to a workload cluster.

use std::time::Duration;

use capyard_findings::Failure;
use capyard_kube_client::{
    ApiError, ApplyOptions, KubeClient, ObjectRef, TargetResolver, sort_dependencies_first,
};
use capyard_runtime::Action;
use serde_json::Value;

use super::content::{ResourceSource, parse_objects};
use crate::codes::{RESOURCE_INVALID, RESOURCE_REFUSED};

const FIELD_MANAGER: &str = "capyard-resource-set";

pub(super) struct ApplyResource {
    pub api: KubeClient,
    pub source: ResourceSource,
    /// The start of each error message: an encoded `ResourceCause` that also names the set and the
    /// cluster.
    pub error_prefix: String,
    /// Whether an object that already exists is updated.
    pub overwrites: bool,
}

impl Action for ApplyResource {
    type Output = ();

    const TIMEOUT: Duration = Duration::from_secs(300);

    /// Continues after an object fails, and reports the first blocker, or else the first transient
    /// error.
    async fn run(self) -> Result<(), Failure> {
        let (mut resolver, mut failures) = (TargetResolver::default(), Vec::new());
        for mut object in self.parse_sorted_objects()? {
            let target = ObjectRef::from_json(&object);
            let api_version = target.kind.api_version();
            let resolved_target = resolver.resolve_target(&self.api, &mut object).await;
            let Some(resolved_target) =
                resolved_target.map_err(|error| self.convert_error(&target, &error))?
            else {
                // The CRD may be applied later, by this set or another.
                failures.push(Failure::Transient(format!(
                    "{}: the cluster does not serve {} in {api_version}",
                    self.error_prefix, target.kind
                )));
                continue;
            };
            match self.apply_object(resolved_target, object).await {
                Ok(()) => {}
                Err(error @ ApiError::Status(_)) => {
                    failures.push(self.convert_error(&target, &error))
                }
                Err(error) => return Err(self.convert_error(&target, &error)),
            }
        }
        failures
            .into_iter()
            .min_by_key(|failure| matches!(failure, Failure::Transient(_)))
            .map_or(Ok(()), Err)
    }
}

impl ApplyResource {
    /// Parses the objects, with the kinds that others depend on first.
    fn parse_sorted_objects(&self) -> Result<Vec<Value>, Failure> {
        if self.source.list_entries().is_empty() {
            let (cause, fix) = (
                format!("{}: the resource has no `data`", self.error_prefix),
                "add a UTF-8 manifest to the resource's `data`",
            );
            return Err(Failure::blocked(RESOURCE_INVALID, cause, fix));
        }
        let mut objects = Vec::new();
        for (key, value) in self.source.list_entries() {
            objects.extend(parse_objects(value).map_err(|reason| {
                let cause = format!(
                    "{}: the key {key} is not a manifest: {reason}",
                    self.error_prefix
                );
                Failure::blocked(
                    RESOURCE_INVALID,
                    cause,
                    "set the value to Kubernetes objects separated by `---`",
                )
            })?);
        }
        sort_dependencies_first(&mut objects);
        Ok(objects)
    }

    async fn apply_object(&self, target: ObjectRef, object: Value) -> Result<(), ApiError> {
        if self.overwrites {
            return self
                .api
                .apply(
                    &target,
                    &object,
                    ApplyOptions {
                        field_manager: FIELD_MANAGER,
                        ..ApplyOptions::default()
                    },
                )
                .await
                .map(drop);
        }
        match self.api.create(&target, &object).await {
            // An existing Service with a fixed IP is rejected for that IP, and not with
            // AlreadyExists.
            Err(ApiError::Status(_)) if self.api.get(&target).await?.is_some() => Ok(()),
            reply => reply.map(drop),
        }
    }

    fn convert_error(&self, target: &ObjectRef, error: &ApiError) -> Failure {
        let is_secret =
            matches!(self.source, ResourceSource::Secret(_)) || target.kind.name == "Secret";
        let reason = if is_secret {
            error.describe_without_values()
        } else {
            error.to_string()
        };
        if error.is_object_rejected() {
            let cause = format!(
                "{}: the API server rejects {target}: {reason}",
                self.error_prefix
            );
            Failure::blocked(
                RESOURCE_REFUSED,
                cause,
                "correct that object in the resource",
            )
        } else {
            Failure::Transient(format!("{}: {target}: {reason}", self.error_prefix))
        }
    }
}
