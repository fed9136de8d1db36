//! The runtime action that modifies machines and DNS records.

use std::ops::RangeInclusive;
use std::time::Duration;

use capyard_findings::Failure;
use capyard_provider_sdk::transport::Response;
use capyard_runtime::{Action, ActionKey, Query, QueryKey, ReconcileContext, ReconcileError};
use http::Method;

use super::hosts::{Host, HostQuery};
use super::region::RegionClient;
use super::request::ApiCall;
use super::response::map_client_error;
use crate::codes::MACHINE_LOCKED;

/// A sequence of API calls that modify the region.
pub(crate) struct Mutation {
    region: RegionClient,
    /// A verb phrase for messages, which completes "cannot …".
    description: String,
    pub calls: Vec<ApiCall>,
    /// Each query must still return the machine with its system ID before a call is sent, because a
    /// cached result can be one minute old.
    pub required_hosts: Vec<(HostQuery, String)>,
    /// Whether the calls modify `required_hosts`, which MAAS rejects for a locked machine.
    modifies_hosts: bool,
    invalidated_key: QueryKey,
    /// Maps a 4xx response and `description` to a specific failure. `None` selects the default.
    pub map_error: fn(&Response, &str) -> Option<Failure>,
}

impl Mutation {
    /// `invalidated_key` is the key of the query whose result `call` makes stale.
    pub(crate) fn new(
        region: &RegionClient,
        description: String,
        call: ApiCall,
        invalidated_key: QueryKey,
    ) -> Self {
        Self {
            region: region.clone(),
            description,
            calls: vec![call],
            required_hosts: Vec::new(),
            modifies_hosts: false,
            invalidated_key,
            map_error: |_, _| None,
        }
    }

    /// Modifies `host`, unless `query` no longer returns it: MAAS may have reallocated it.
    pub(crate) fn for_host(
        query: &HostQuery,
        host: &Host,
        description: String,
        call: ApiCall,
    ) -> Self {
        Self {
            required_hosts: vec![(query.clone(), host.system_id.clone())],
            modifies_hosts: true,
            ..Self::new(&query.region, description, call, query.query_key())
        }
    }

    /// Runs this mutation under `key` until a query shows its effect. Returns the wait or the
    /// failure that ends the reconcile.
    pub(crate) fn run_until_observed(
        self,
        key: String,
        cx: &mut ReconcileContext,
    ) -> ReconcileError {
        let awaited_event = format!("MAAS to {}", self.description);
        cx.run_action_until_observed(ActionKey::new(key), self, awaited_event)
    }
}

impl Action for Mutation {
    type Output = ();

    const TIMEOUT: Duration = Duration::from_secs(90);
    const RETRY_DELAY: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30);

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        self.required_hosts
            .iter()
            .map(|(query, _)| query.query_key())
            .chain([self.invalidated_key.clone()])
            .collect()
    }

    async fn run(self) -> Result<(), Failure> {
        let description = &self.description;
        for (query, system_id) in &self.required_hosts {
            let Some(host) = query
                .fetch()
                .await?
                .into_iter()
                .find(|host| host.system_id == *system_id)
            else {
                return Err(Failure::Transient(format!(
                    "cannot {description}: machine {system_id} has been released"
                )));
            };
            if self.modifies_hosts && host.locked {
                let cause = format!("cannot {description}: the machine is locked in MAAS");
                let fix = format!(
                    "unlock the machine in MAAS, or run `maas PROFILE machine unlock {system_id}`"
                );
                return Err(Failure::blocked(MACHINE_LOCKED, cause, fix));
            }
        }
        for call in &self.calls {
            let response = self.region.send_call(call, description).await?;
            let is_already_deleted = call.method == Method::DELETE && response.status == 404;
            if response.status >= 300 && !is_already_deleted {
                let specific_failure = (self.map_error)(&response, description);
                return Err(
                    specific_failure.unwrap_or_else(|| map_client_error(&response, description))
                );
            }
        }
        Ok(())
    }
}
