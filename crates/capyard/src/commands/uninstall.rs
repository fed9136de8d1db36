//! `capyard uninstall`: removes one manager, or the whole installation, after confirmation.

use anyhow::Result;
use capyard_operations::Connection;
use capyard_operations::format::format_count;
use capyard_operations::install::{ManagerRemoval, Uninstallation};
use capyard_runtime::SYSTEM_NAMESPACE;

use crate::builtin;
use crate::home::Home;
use crate::output::{print_message, print_result, require_confirmation};

#[derive(clap::Args)]
pub(crate) struct UninstallArgs {
    /// Remove only this manager's Deployment and roles, and keep the objects for another manager
    #[arg(long, value_name = "NAME")]
    manager: Option<String>,
    /// Do not prompt for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl UninstallArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let connection = home.remote.connect_and_verify_credentials().await?;
        match &self.manager {
            Some(name) => self.remove_manager(&connection, name).await,
            None => self.remove_installation(home, &connection).await,
        }
    }

    async fn remove_manager(&self, connection: &Connection, name: &str) -> Result<()> {
        let removal = ManagerRemoval::prepare(connection, name).await?;
        let location = &connection.location;
        print_message(format_args!(
            "From {location}, this removes the manager {name}.\nUntil another is installed, its clusters are not reconciled."
        ));
        if removal.is_last_manager {
            print_message(
                "No admission webhook will remain, so the clusters' objects cannot be modified either.",
            );
        }
        self.confirm_removal()?;
        removal.execute(&connection.api).await?;
        print_result(format_args!("Removed the manager {name}."));
        Ok(())
    }

    async fn remove_installation(&self, home: &Home, connection: &Connection) -> Result<()> {
        let builtins = builtin::create_builtins(home, None);
        let location = &connection.location;
        let Some(uninstallation) = Uninstallation::prepare(connection, &builtins).await? else {
            print_result(format_args!("capyard is not installed in {location}."));
            return Ok(());
        };
        let crds = format_count(uninstallation.crd_names.len(), "CRD");
        let objects = format_count(uninstallation.object_count, "object");
        print_message(format_args!(
            "From {location}, this removes the namespace {SYSTEM_NAMESPACE}, and {crds} with {objects}."
        ));
        self.confirm_removal()?;
        uninstallation.execute(&connection.api, &builtins).await?;
        print_result(format_args!("Removed capyard from {location}."));
        Ok(())
    }

    fn confirm_removal(&self) -> Result<()> {
        if self.yes {
            Ok(())
        } else {
            require_confirmation("Continue?", "removed")
        }
    }
}
