//! `capyard install`: installs or upgrades capyard in a cluster, takes it over from upstream, or
//! rolls that back.

use std::time::Duration;

use anyhow::Result;
use capyard_manifest::to_yaml_stream;
use capyard_operations::format::format_count;
use capyard_operations::install::{InstallOptions, Installation, Installer, render_installation};
use capyard_operations::takeover::{TakeoverAssessment, execute_takeover, roll_back_takeover};
use capyard_operations::user_error;
use capyard_operations::wait::parse_timeout;

use crate::builtin;
use crate::home::Home;
use crate::manager_args::ManagerArgs;
use crate::output::{Format, print_findings, print_json, print_result, require_confirmation};
use crate::render::{RenderOptions, render_assessment};
use crate::reporter::StderrReporter;

#[derive(clap::Args)]
pub(crate) struct InstallArgs {
    /// The container image, which scripts/image builds [default: the installed one, with this
    /// version's tag]
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    manager_args: ManagerArgs,
    /// Print the objects as YAML, without connecting to a cluster
    #[arg(long)]
    print: bool,
    /// Replace the CRDs of another implementation, whose controllers must already be removed
    #[arg(long, conflicts_with = "print")]
    overwrite_crds: bool,
    /// Stop upstream's controllers, and reconcile their clusters. No machine is replaced
    #[arg(long, conflicts_with_all = ["print", "overwrite_crds", "namespace", "watch_filter"])]
    take_over: bool,
    /// Show what --take-over would change and what blocks it, and write nothing
    #[arg(long, requires = "take_over")]
    dry_run: bool,
    #[arg(long, value_enum, default_value_t, requires = "dry_run")]
    format: Format,
    /// Take over without confirmation, even if there are warnings
    #[arg(short, long, requires = "take_over")]
    yes: bool,
    /// Roll back --take-over: start upstream's controllers again, and remove capyard
    #[arg(long, conflicts_with_all = ["print", "overwrite_crds", "take_over", "image", "ManagerArgs"])]
    give_back: bool,
    /// How long to wait for the pods. 0s skips the wait
    #[arg(long, default_value = "5m", value_parser = parse_timeout)]
    timeout: Duration,
}

impl InstallArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let builtins = builtin::create_builtins(home, None);
        let options = InstallOptions {
            image: self.image.clone(),
            config: self.manager_args.to_config(),
            overwrite_crds: self.overwrite_crds,
            take_over: self.take_over,
        };
        if self.print {
            print_result(to_yaml_stream(&render_installation(&builtins, &options)?));
            return Ok(());
        }
        let connection = home.remote.connect_and_verify_credentials().await?;
        let installer = Installer {
            connection: &connection,
            builtins: &builtins,
            reporter: &StderrReporter,
            timeout: self.timeout,
        };
        if self.give_back {
            return run_rollback(&installer).await;
        }
        let installation = Installation::prepare(&installer, &options).await?;
        let flags = home.remote.format_flags();
        if self.take_over {
            return self.run_takeover(&installer, &installation, &flags).await;
        }
        installation.apply(&installer).await?;
        if !self.timeout.is_zero() {
            let controllers = installation.controllers().join(", ");
            print_result(format_args!(
                "capyard runs there, with {controllers}.\n`capyard up -f FILE{flags}` creates a cluster."
            ));
        }
        Ok(())
    }

    async fn run_takeover(
        &self,
        installer: &Installer<'_>,
        installation: &Installation,
        flags: &str,
    ) -> Result<()> {
        let assessment = TakeoverAssessment::compute(installer, installation).await?;
        match self.format {
            Format::Json => print_json(&assessment),
            Format::Human => {
                print_findings(&assessment.findings);
                print_result(render_assessment(&assessment, RenderOptions::for_stdout()));
            }
        }
        let error_count = assessment
            .findings
            .iter()
            .filter(|finding| finding.is_error())
            .count();
        if error_count > 0 {
            let cause = format!(
                "{}, so nothing was changed",
                format_count(error_count, "error")
            );
            return Err(user_error(
                cause,
                "apply the fix of each error, and run `capyard install` again",
            ));
        }
        if self.dry_run {
            return Ok(());
        }
        if assessment.needs_confirmation() && !self.yes {
            require_confirmation("Take over anyway?", "changed")?;
        }
        execute_takeover(installer, installation, &assessment).await?;
        print_result(format_args!(
            "The takeover is complete. `capyard status{flags}` shows the fleet."
        ));
        Ok(())
    }
}

async fn run_rollback(installer: &Installer<'_>) -> Result<()> {
    let kept_components = roll_back_takeover(installer).await?;
    print_result(
        "Upstream's controllers reconcile their clusters again. Resume the tools that you suspended for the takeover.",
    );
    if !kept_components.is_empty() {
        print_result(format_args!(
            "capyard keeps running alongside upstream's controllers, with {}.",
            Vec::from_iter(kept_components).join(", ")
        ));
    }
    Ok(())
}
