//! Write requests: create, patch, apply, delete and evict.

use http::Method;
use serde_json::{Value, json};

use crate::client::build_request;
use crate::object_ref::{build_collection_path, build_query_string};
use crate::{ApiError, FIELD_MANAGER, KubeClient, ObjectRef, parse_response};

const JSON: &str = "application/json";

/// Options of a server-side apply.
#[derive(Clone, Copy, Default)]
pub struct ApplyOptions<'a> {
    /// The field manager that owns the applied fields.
    pub field_manager: &'a str,
    /// Whether to validate the request without persisting it.
    pub dry_run: bool,
    /// Whether to reject unknown fields. By default the API server drops them.
    pub strict: bool,
    /// Whether to fail on a conflict with another field manager. By default the apply is forced.
    pub fail_on_conflict: bool,
}

/// A write to one object.
pub enum WriteRequest<'a> {
    /// Creates the object.
    Create(&'a Value),
    /// A subresource path, which may be empty, and a JSON merge patch for it.
    MergePatch(&'a str, &'a Value),
    /// A server-side apply.
    Apply(&'a Value, ApplyOptions<'a>),
    /// Deletes the object. A non-empty UID is sent as a precondition.
    Delete(&'a str),
}

impl KubeClient {
    /// Creates `object` and returns it as stored.
    pub async fn create(&self, target: &ObjectRef, object: &Value) -> Result<Value, ApiError> {
        self.write(target, WriteRequest::Create(object)).await
    }

    /// Sends a JSON merge `patch`. `subresource` is empty or a path such as `/status`.
    pub async fn merge_patch(
        &self,
        target: &ObjectRef,
        subresource: &str,
        patch: &Value,
    ) -> Result<Value, ApiError> {
        self.write(target, WriteRequest::MergePatch(subresource, patch))
            .await
    }

    /// Sends a server-side apply of `object` and returns the result.
    pub async fn apply(
        &self,
        target: &ObjectRef,
        object: &Value,
        options: ApplyOptions<'_>,
    ) -> Result<Value, ApiError> {
        self.write(target, WriteRequest::Apply(object, options))
            .await
    }

    /// Deletes `target` only if it has `uid`, so that a recreated object is kept. Returns the
    /// object if finalizers delay its removal.
    pub async fn delete(&self, target: &ObjectRef, uid: &str) -> Result<Option<Value>, ApiError> {
        let response = self.write(target, WriteRequest::Delete(uid)).await?;
        Ok(Some(response).filter(|response| response["metadata"]["deletionTimestamp"].is_string()))
    }

    /// Evicts `pod` and returns whether it existed. Fails with status 429 if a PodDisruptionBudget
    /// forbids the eviction.
    pub async fn evict_pod(&self, pod: &ObjectRef) -> Result<bool, ApiError> {
        let metadata = json!({ "namespace": pod.namespace, "name": pod.name });
        let eviction =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata });
        match self
            .fetch(build_request(
                Method::POST,
                &(pod.build_path() + "/eviction"),
                JSON,
                Some((JSON, &eviction)),
            )?)
            .await
        {
            Err(error) if error.is_not_found() => Ok(false),
            response => response.map(|_| true),
        }
    }

    async fn write(&self, target: &ObjectRef, write: WriteRequest<'_>) -> Result<Value, ApiError> {
        parse_response(&self.send_write(target, write).await?)
    }

    /// Sends `write` and returns the unparsed response body, which may be `null` for a deletion.
    pub async fn send_write(
        &self,
        target: &ObjectRef,
        write: WriteRequest<'_>,
    ) -> Result<Vec<u8>, ApiError> {
        let send = |method, path: String, body| async move {
            self.fetch(build_request(method, &path, JSON, Some(body))?)
                .await
        };
        let field_manager_query = build_query_string(&[("fieldManager", FIELD_MANAGER)]);
        match write {
            WriteRequest::Create(object) => {
                send(
                    Method::POST,
                    build_collection_path(&target.kind, &target.namespace) + &field_manager_query,
                    (JSON, object),
                )
                .await
            }
            WriteRequest::MergePatch(subresource, patch) => {
                send(
                    Method::PATCH,
                    target.build_path() + subresource + &field_manager_query,
                    ("application/merge-patch+json", patch),
                )
                .await
            }
            WriteRequest::Apply(object, options) => {
                let parameters = [
                    ("fieldManager", options.field_manager),
                    ("force", if options.fail_on_conflict { "" } else { "true" }),
                    ("dryRun", if options.dry_run { "All" } else { "" }),
                    (
                        "fieldValidation",
                        if options.strict { "Strict" } else { "" },
                    ),
                ];
                send(
                    Method::PATCH,
                    target.build_path() + &build_query_string(&parameters),
                    ("application/apply-patch+yaml", object),
                )
                .await
            }
            WriteRequest::Delete(uid) => {
                let mut options = json!({ "apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": "Background" });
                if !uid.is_empty() {
                    options["preconditions"] = json!({ "uid": uid });
                }
                let deletion = build_request(
                    Method::DELETE,
                    &target.build_path(),
                    JSON,
                    Some((JSON, &options)),
                )?;
                match self.fetch(deletion).await {
                    Err(error) if error.is_not_found() => Ok(b"null".into()),
                    // Some servers respond to a deletion with an empty body.
                    Ok(response) if response.is_empty() => Ok(b"null".into()),
                    response => response,
                }
            }
        }
    }
}
