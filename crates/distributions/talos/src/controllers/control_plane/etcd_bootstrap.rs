//! Bootstraps etcd on exactly one Machine. A bootstrap request to a second Machine would create a
//! second cluster.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::{Machine, Resource};
use capyard_findings::Failure;
use capyard_runtime::{Action, ActionKey, Query, QueryKey, ReconcileContext, ReconcileError};

use super::Scope;
use crate::api::TalosConfig;
use crate::client::{MachineApi, MachineTarget};
use crate::codes::TALOS_UNREACHABLE;
use crate::secrets::talosconfig::Talosconfig;

/// The control plane's annotation for the Machine that may have received the bootstrap request. It
/// is stored before the request is sent.
const BOOTSTRAP_MACHINE_ANNOTATION: &str = "capyard.io/bootstrap-machine";

/// How long after its instance starts Talos may take to accept connections.
const BOOT_TIMEOUT_SECONDS: i64 = 180;
/// How long after its instance starts Talos may still present its maintenance-mode certificate.
const CONFIG_TIMEOUT_SECONDS: i64 = 15;
/// How often, at intervals of one second, the data directory is polled after a bootstrap request.
const MAX_DATA_POLL_COUNT: u32 = 50;

pub(super) fn bootstrap_etcd(
    machine_api: &Arc<dyn MachineApi>,
    scope: &Scope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let wait_for_api_server = Err(ReconcileError::waiting("the API server to start"));
    // A move or a restore may reset `bootstrapped` to false, but a true value is reliable.
    if scope.control_plane.status.bootstrapped {
        return wait_for_api_server;
    }
    let talosconfig = Talosconfig::get_required(scope.cluster, cx)?;
    let build_query = |machine: &Machine| EtcdDataQuery {
        machine_api: machine_api.clone(),
        target: MachineTarget::new(machine, &talosconfig),
    };

    // Every Machine must confirm that it has no etcd data before any is bootstrapped.
    let mut first_error = None;
    for machine in &scope.machines {
        if cx
            .get_bootstrap_config::<TalosConfig>(machine)?
            .is_some_and(|config| config.spec.generate_type == "init")
        {
            return wait_for_api_server;
        }
        if !machine.is_infrastructure_provisioned() {
            first_error.get_or_insert(ReconcileError::waiting(format_args!(
                "{} to boot",
                machine.display_name()
            )));
            continue;
        }
        match cx.run_query(build_query(machine))? {
            Ok(true) => return wait_for_api_server,
            Ok(false) => {}
            Err(failure) => {
                first_error.get_or_insert(classify_query_failure(machine, failure, cx));
            }
        }
    }
    if let Some(error) = first_error {
        return Err(error);
    }

    // No Machine has etcd data. If the selected Machine no longer exists, its data was deleted with
    // it.
    let selected_machine = scope.machines.iter().find(|machine| {
        scope
            .control_plane
            .metadata
            .annotation(BOOTSTRAP_MACHINE_ANNOTATION)
            == Some(machine.name())
    });
    let Some(machine) = selected_machine
        .or(scope.machines.first())
        .filter(|machine| !machine.is_deleting())
    else {
        return Err(ReconcileError::waiting("the first machine to be replaced"));
    };
    cx.set_annotation(
        scope.control_plane,
        BOOTSTRAP_MACHINE_ANNOTATION,
        machine.name(),
    );
    let key = format!("talos/bootstrap/{}/{}", machine.namespace(), machine.name());
    Err(cx.run_action_until_observed(
        ActionKey::new(key),
        Bootstrap(build_query(machine)),
        format_args!("{} to start etcd", machine.display_name()),
    ))
}

fn classify_query_failure(
    machine: &Machine,
    failure: Failure,
    cx: &mut ReconcileContext,
) -> ReconcileError {
    let mut has_run_for = |seconds| {
        machine
            .running_since()
            .is_some_and(|since| cx.has_elapsed_or_requeue(since, seconds))
    };
    match failure {
        Failure::Blocked(blocker) if has_run_for(CONFIG_TIMEOUT_SECONDS) => {
            ReconcileError::Blocked(blocker)
        }
        Failure::Transient(cause) if has_run_for(BOOT_TIMEOUT_SECONDS) => ReconcileError::blocked(
            TALOS_UNREACHABLE,
            cause,
            "allow this host to reach TCP port 50000 of the machine, and check that its image is Talos",
        ),
        _ => ReconcileError::waiting(format_args!("Talos to boot on {}", machine.display_name())),
    }
}

/// Queries whether a Machine has an etcd data directory.
struct EtcdDataQuery {
    machine_api: Arc<dyn MachineApi>,
    target: MachineTarget,
}

impl Query for EtcdDataQuery {
    type Output = bool;

    const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

    fn format_id(&self) -> String {
        format!("talos/data/{}", self.target.key())
    }

    fn get_refresh_interval(&self, has_data: &bool) -> Option<Duration> {
        Some(Duration::from_secs(if *has_data { 30 } else { 2 }))
    }

    async fn fetch(&self) -> Result<bool, Failure> {
        self.machine_api.has_etcd_data(&self.target).await
    }
}

struct Bootstrap(EtcdDataQuery);

impl Action for Bootstrap {
    type Output = ();

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        vec![self.0.query_key()]
    }

    async fn run(self) -> Result<(), Failure> {
        self.0.machine_api.bootstrap(&self.0.target).await?;
        // The data directory appears some time after the response, and a second request before then
        // would restart etcd.
        for _ in 0..MAX_DATA_POLL_COUNT {
            if self.0.fetch().await == Ok(true) {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}
