//! The automatic backups of the embedded management cluster.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use capyard_api::{Machine, Resource};
use capyard_backup::BackupStore;
use capyard_embedded_cluster::{Status, build_current_exe_command};
use capyard_kube_client::{ListParams, Watcher};
use capyard_operations::backup::Backup;
use futures::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use crate::builtin;
use crate::home::Home;
use crate::output::{Format, init_logging};

/// Each new Machine makes the last backup stale, so a backup starts once no Machine has changed for
/// this period.
const QUIET_PERIOD: Duration = Duration::from_secs(15);
/// The maximum delay of a backup while Machines keep changing.
const MAX_DEBOUNCE_DELAY: Duration = Duration::from_secs(600);
/// The interval between backups while no Machine changes, which covers changes to other objects.
const BACKUP_INTERVAL: Duration = Duration::from_secs(3600);
const READINESS_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Runs each backup in a child process, so that the supervisor's memory stays small.
pub(super) async fn schedule_backups(home: &Home) -> Infallible {
    loop {
        sleep(READINESS_POLL_INTERVAL).await;
        if matches!(
            home.embedded_cluster.get_status(),
            Ok(Status::Running { is_ready: true, .. })
        ) {
            let Err(error) = back_up_on_changes(home).await;
            tracing::warn!("the automatic backup failed: {error:#}");
            sleep(QUIET_PERIOD).await;
        }
    }
}

async fn back_up_on_changes(home: &Home) -> Result<Infallible> {
    let machines = ListParams {
        metadata_only: true,
        ..ListParams::all(Machine::KIND)
    };
    let watch = Watcher::new(home.embedded_cluster.create_client().await?, machines);
    // The stream keeps the pending request when a timeout cancels `next`, so no event is lost.
    let mut events = pin!(stream::unfold(watch, async |mut watch| Some((
        watch.next().await,
        watch
    ))));
    loop {
        timeout(BACKUP_INTERVAL, events.next())
            .await
            .ok()
            .flatten()
            .transpose()?;
        let _ = timeout(MAX_DEBOUNCE_DELAY, async {
            while let Ok(Some(Ok(_))) = timeout(QUIET_PERIOD, events.next()).await {}
        })
        .await;
        let mut command = tokio::process::Command::from(build_current_exe_command()?);
        let status = command
            .args(["plane", "back-up"])
            .kill_on_drop(true)
            .status()
            .await?;
        anyhow::ensure!(status.success(), "the backup process ended with {status}");
    }
}

pub(super) async fn create_backup(home: &Home) -> Result<()> {
    init_logging(Format::Human);
    let api = home.embedded_cluster.create_client().await?;
    let store = BackupStore::from_home(&home.directory);
    let move_hints = builtin::build_registry(home, None).move_hints;
    let backup = Backup::capture(&api, &move_hints).await?;
    if !backup.missing_keys.is_empty() {
        let fix = "run `capyard restore --only-missing`";
        tracing::warn!(fix, "the backup is incomplete: {}", backup.missing_keys);
    }
    if let Some(file) = backup.save_to_store(&store)? {
        tracing::info!("backed up to {}", file.display());
    }
    Ok(())
}
