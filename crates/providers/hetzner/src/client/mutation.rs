//! Requests that create, update or delete a resource, and the runtime action that executes them.

use std::ops::RangeInclusive;
use std::time::Duration;

use capyard_findings::Failure;
use capyard_runtime::{Action, ActionKey, QueryKey, ReconcileContext, ReconcileError};
use http::Method;
use serde_json::Value;

use super::project::ProjectClient;
use super::resources::LabelledResource;

/// The error codes which mean that the desired state already holds.
const ALREADY_APPLIED_CODES: [&str; 4] = [
    "target_already_defined",
    "server_already_attached",
    "load_balancer_already_attached",
    "load_balancer_target_not_found",
];

/// One API request that modifies the project.
pub(crate) struct MutationRequest {
    /// A verb phrase for messages, which completes "cannot …".
    pub description: String,
    method: Method,
    path: String,
    body: Value,
    is_deletion: bool,
}

impl MutationRequest {
    fn new(description: String, method: Method, path: String, body: Value) -> Self {
        Self {
            description,
            is_deletion: method == Method::DELETE,
            method,
            path,
            body,
        }
    }

    pub(crate) fn create<T: LabelledResource>(body: Value) -> Self {
        let description = format!(
            "create {} {}",
            T::TYPE_NAME,
            body["name"].as_str().unwrap_or_default()
        );
        Self::new(description, Method::POST, format!("/{}", T::PLURAL), body)
    }

    pub(crate) fn update<T: LabelledResource>(resource: &T, body: Value) -> Self {
        Self::new(
            format!("update {}", resource.display_name()),
            Method::PUT,
            resource.api_path(),
            body,
        )
    }

    pub(crate) fn delete<T: LabelledResource>(resource: &T) -> Self {
        Self::new(
            format!("delete {}", resource.display_name()),
            Method::DELETE,
            resource.api_path(),
            Value::Null,
        )
    }

    /// Starts the Hetzner action `action`, such as `add_target`, on `resource`.
    pub(crate) fn start_action<T: LabelledResource>(
        resource: &T,
        action: &str,
        body: Value,
    ) -> Self {
        let request = Self::new(
            format!("run {action} on {}", resource.display_name()),
            Method::POST,
            format!("{}/actions/{action}", resource.api_path()),
            body,
        );
        Self {
            is_deletion: action == "remove_target",
            ..request
        }
    }

    /// Sends the request and waits for the actions that it starts. Succeeds if it was already
    /// applied, so it is safe to repeat.
    pub(crate) async fn execute(&self, client: &ProjectClient) -> Result<(), Failure> {
        let result = match client
            .send_request(self.method.clone(), &self.path, &self.body)
            .await
        {
            Ok(response) => client.wait_for_actions(&response).await,
            Err(error) => Err(error),
        };
        match result {
            Err(error) if !self.is_already_applied(&error.api_code) => {
                Err(client.map_error(&self.description, error))
            }
            _ => Ok(()),
        }
    }

    fn is_already_applied(&self, api_code: &str) -> bool {
        // `remove_target` returns `invalid_input` for an absent target.
        let is_absent =
            api_code == "not_found" || (api_code == "invalid_input" && self.method == Method::POST);
        ALREADY_APPLIED_CODES.contains(&api_code) || (self.is_deletion && is_absent)
    }
}

/// The runtime action that executes one [`MutationRequest`].
pub(crate) struct Mutation {
    pub client: ProjectClient,
    pub request: MutationRequest,
    /// The keys of the queries whose results the request makes stale.
    pub invalidated_keys: Vec<QueryKey>,
}

impl Mutation {
    /// Runs this mutation under `key` until a query shows its effect. Returns the wait or the
    /// failure that ends the reconcile.
    pub(crate) fn run_until_observed(
        self,
        key: String,
        cx: &mut ReconcileContext,
    ) -> ReconcileError {
        let awaited_event = format!("Hetzner to {}", self.request.description);
        cx.run_action_until_observed(ActionKey::new(key), self, awaited_event)
    }
}

impl Action for Mutation {
    type Output = ();

    const TIMEOUT: Duration = Duration::from_secs(360);
    const RETRY_DELAY: RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(300);

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        self.invalidated_keys.clone()
    }

    async fn run(self) -> Result<(), Failure> {
        self.request.execute(&self.client).await
    }
}
