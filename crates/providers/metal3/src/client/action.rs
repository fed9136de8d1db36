//! The action that changes an Ironic node.

use std::ops::RangeInclusive;
use std::time::Duration;

use capyard_findings::Failure;
use capyard_runtime::{Action, Query, QueryKey};

use super::error::classify_error;
use super::queries::{NetworkBootCountQuery, NodeQuery};
use super::request::IronicRequest;

/// Sends requests that change one node, in order, and stops at the first error.
pub(crate) struct NodeAction {
    /// The query that the action invalidates.
    pub node_query: NodeQuery,
    /// A verb phrase for messages, such as "register the host".
    pub operation: String,
    pub requests: Vec<IronicRequest>,
    /// Replaces a request that fails with HTTP 400 because the driver does not support it.
    pub fallback: Option<IronicRequest>,
    /// Whether it boots the ramdisk from the network. Such an action does nothing while
    /// `PROVISIONING_LIMIT` is reached.
    pub is_network_boot: bool,
}

impl NodeQuery {
    /// Returns an action that sends `requests` and then invalidates this query.
    pub(crate) fn build_action(
        &self,
        operation: &str,
        requests: impl Into<Vec<IronicRequest>>,
    ) -> NodeAction {
        NodeAction {
            node_query: self.clone(),
            operation: operation.into(),
            requests: requests.into(),
            fallback: None,
            is_network_boot: false,
        }
    }
}

impl Action for NodeAction {
    type Output = ();

    const TIMEOUT: Duration = Duration::from_secs(120);
    const RETRY_DELAY: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30);

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        let mut keys = Vec::new();
        if self.is_network_boot {
            keys.push(NetworkBootCountQuery(self.node_query.ironic.clone()).query_key());
        }
        keys.push(self.node_query.query_key());
        keys
    }

    async fn run(self) -> Result<(), Failure> {
        let ironic = &self.node_query.ironic;
        let _network_boot_guard = if self.is_network_boot {
            Some(ironic.lock_network_boot().await)
        } else {
            None
        };
        if self.is_network_boot
            && NetworkBootCountQuery(ironic.clone()).fetch().await?
                >= ironic.settings().provisioning_limit
        {
            return Ok(());
        }
        for request in &self.requests {
            let mut response = ironic.send_request(request, &self.operation).await?;
            if response.status == 400
                && let Some(fallback) = &self.fallback
            {
                response = ironic.send_request(fallback, &self.operation).await?;
            }
            if response.status >= 300 {
                return Err(classify_error(&response, &self.operation));
            }
        }
        Ok(())
    }
}
