//! `capyard restore`: restores a backup, and resumes the clusters that have not changed since it
//! was created.

use std::path::PathBuf;

use anyhow::Result;
use capyard_api::conditions::format_name_list;
use capyard_backup::BackupStore;
use capyard_findings::to_printable;
use capyard_operations::backup::{
    BackupReader, ImportReport, MissingObject, RestoreOperation, ResumeReport, SnapshotSummary,
    check_no_missing_keys, restore_missing_objects,
};
use capyard_operations::format::{format_count, format_time};

use crate::home::Home;
use crate::output::{
    is_interactive, print_message, print_result, prompt_yes_no, require_confirmation,
};
use crate::render::{render_drift_lines, render_snapshot_summary};
use crate::reporter::StderrReporter;
use crate::{builtin, passphrase};

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    /// A file from `capyard backup`, or an automatic backup in $CAPYARD_HOME/backups
    #[arg(required_unless_present = "only_missing")]
    file: Option<PathBuf>,
    /// Recreate the deleted objects that live clusters still refer to [default FILE: the newest
    /// automatic backup that has each]
    #[arg(long, conflicts_with = "hosts_are_free")]
    only_missing: bool,
    /// The age identity that decrypts the backup [default: $CAPYARD_HOME/backup.key]
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Confirm that the previous manager of these clusters is permanently stopped. With
    /// --only-missing, do not prompt
    #[arg(short, long)]
    yes: bool,
    /// Confirm that no bare-metal host which was free in the backup runs a machine now
    #[arg(long)]
    hosts_are_free: bool,
}

impl RestoreArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let reader = BackupReader {
            store: BackupStore::from_home(&home.directory),
            identity_file: self.identity.as_deref(),
            read_passphrase: passphrase::read_existing_passphrase,
        };
        let Some(file) = self.file.as_deref().filter(|_| !self.only_missing) else {
            return self.restore_missing(home, &reader).await;
        };
        let snapshot = reader.read_backup(file)?;
        print_message(format_args!(
            "The backup was created at {}: {}.",
            format_time(snapshot.taken_at),
            render_snapshot_summary(&SnapshotSummary::from_snapshot(&snapshot))
        ));
        let api = home.ensure_management_cluster().await?;
        let registry = builtin::build_registry(home, None);
        let restoration = RestoreOperation::import_snapshot(
            &api,
            &snapshot,
            &registry.scheme,
            &registry.move_hints,
        )
        .await?;
        print_import_report(&restoration.report);

        let plan = restoration.plan_resume(self.hosts_are_free).await;
        for line in plan.clusters.iter().flat_map(render_drift_lines) {
            print_result(to_printable(&line));
        }
        if !plan.is_empty() && !self.confirm_resume()? {
            print_result(
                "Nothing is resumed. Once the previous manager is permanently stopped, run `capyard restore` again with --yes.",
            );
            return Ok(());
        }
        let report = plan.execute().await?;
        print_resume_report(&report);
        report.check_up_to_date()
    }

    async fn restore_missing(&self, home: &Home, reader: &BackupReader<'_>) -> Result<()> {
        let api = home.connect_management_cluster().await?;
        let move_hints = builtin::build_registry(home, None).move_hints;
        let created_count = restore_missing_objects(
            &api,
            &move_hints,
            reader,
            self.file.as_deref(),
            &StderrReporter,
            |objects| self.confirm_recreation(objects),
        )
        .await?;
        match created_count {
            Some(count) => {
                print_result(format_args!("Restored {}.", format_count(count, "object")))
            }
            None => print_result(
                "Nothing to restore: the backups contain no absent object that a live cluster refers to.",
            ),
        }
        check_no_missing_keys(&api, &move_hints).await
    }

    /// Lists `objects`, and fails unless the user confirms their creation.
    fn confirm_recreation(&self, objects: &[MissingObject]) -> Result<()> {
        for object in objects {
            print_message(to_printable(&format!(
                "  create {}, from the backup of {}",
                object.display_name,
                format_time(object.backup_created_at)
            )));
        }
        if !self.yes {
            require_confirmation("Recreate these objects?", "restored")?;
        }
        Ok(())
    }

    fn confirm_resume(&self) -> Result<bool> {
        let question = "Two managers would delete each other's machines. Is the previous one permanently stopped?";
        Ok(self.yes || is_interactive() && prompt_yes_no(question)?)
    }
}

fn print_import_report(report: &ImportReport) {
    print_message(format_args!(
        "Restored {}.",
        format_count(report.created_count, "object")
    ));
    if !report.missing_keys.is_empty() {
        print_message(format_args!(
            "warning: the backup is incomplete: {}",
            report.missing_keys
        ));
    }
    for name in &report.altered_objects {
        print_message(to_printable(&format!(
            "warning: the stored {name} differs from the backup; review it"
        )));
    }
}

fn print_resume_report(report: &ResumeReport) {
    for cluster in &report.resumed_clusters {
        let state = if cluster.is_paused {
            "stays paused, as it was in the backup"
        } else {
            "is resumed"
        };
        print_result(format_args!("Cluster {} {state}.", cluster.id));
    }
    if !report.paused_free_hosts.is_empty() {
        let hosts = format_name_list(&report.paused_free_hosts);
        print_result(format_args!(
            "These hosts were unused in the backup, and stay paused, since a newer machine on one would be erased: {hosts}.\n\
             If none has been used since, run `capyard restore` again with --hosts-are-free."
        ));
    }
}
