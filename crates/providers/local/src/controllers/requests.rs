//! The queries and actions that both controllers send to the root helper.

use std::time::Duration;

use capyard_api::KubernetesVersion;
use capyard_binary_cache::{BinaryCache, Program, ProgramPaths};
use capyard_findings::codes::DOWNLOAD_FAILED;
use capyard_findings::{Failure, format_error_chain};
use capyard_runtime::{Action, Query, QueryKey};

use crate::client::{self, HelperError};
use crate::protocol::{MachineState, OwnerId, Request, Stage};

/// Downloads `required_programs` unless they are cached, and returns their paths.
pub(crate) async fn fetch_programs(
    programs: &BinaryCache,
    required_programs: &[Program],
    version: &KubernetesVersion,
) -> Result<ProgramPaths, Failure> {
    programs
        .fetch(required_programs, version, &())
        .await
        .map_err(|error| {
            Failure::blocked(
                DOWNLOAD_FAILED,
                format_error_chain(&error),
                error.format_machine_fix(version),
            )
        })
}

pub(crate) struct MachineQuery(pub OwnerId);

impl Query for MachineQuery {
    type Output = Option<MachineState>;

    const MAX_RETRY_DELAY: Duration = client::MAX_RETRY_DELAY;

    fn format_id(&self) -> String {
        format!("local/machine/{}", self.0)
    }

    fn get_refresh_interval(&self, state: &Self::Output) -> Option<Duration> {
        let is_booting = state
            .as_ref()
            .is_some_and(|state| matches!(state.stage, Stage::Bootstrapping | Stage::Restarting));
        Some(Duration::from_millis(if is_booting { 250 } else { 5000 }))
    }

    async fn fetch(&self) -> Result<Self::Output, Failure> {
        client::send_request(&Request::Machine(self.0.clone()))
            .await
            .map_err(HelperError::into_failure)
    }
}

/// A mutating request to the helper.
pub(crate) struct HelperAction(pub Request);

impl Action for HelperAction {
    type Output = ();

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        match &self.0 {
            Request::Attach(id, _) | Request::Restart(id) => {
                vec![MachineQuery(id.clone()).query_key()]
            }
            _ => Vec::new(),
        }
    }

    async fn run(self) -> Result<(), Failure> {
        client::send_request(&self.0)
            .await
            .map_err(HelperError::into_failure)
    }
}
