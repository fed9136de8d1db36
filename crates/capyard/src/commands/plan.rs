//! `capyard plan`: shows the changes that `up` would make.

use std::process::ExitCode;

use anyhow::Result;
use capyard_operations::format::format_count;
use capyard_operations::plan::PlanReport;
use capyard_operations::user_error;

use super::apply_args::ApplyArgs;
use crate::builtin;
use crate::home::Home;
use crate::output::{Format, print_findings, print_json, print_message, print_result};
use crate::render::{RenderOptions, render_plan, render_stale_objects};
use crate::reporter::StderrReporter;

#[derive(clap::Args)]
pub(crate) struct PlanArgs {
    #[command(flatten)]
    apply_args: ApplyArgs,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl PlanArgs {
    pub(super) async fn run(self, home: &Home) -> Result<ExitCode> {
        let request = self.apply_args.load_request(home)?;
        let builtins = builtin::create_builtins(home, None);
        let report = PlanReport::compute(
            request,
            home.connect_management_cluster(),
            &builtins,
            &StderrReporter,
        )
        .await?;
        let error_count = report
            .findings
            .iter()
            .filter(|finding| finding.is_error())
            .count();
        let blocker_check = report.plan.check_blockers("`up` would reject it");
        if !report.has_management_cluster && error_count == 0 {
            print_message(
                "warning: there is no management cluster to compare with, so every object is shown as new. \
                 Choose one with CAPYARD_HOME, --kubeconfig or --context.",
            );
        }

        if self.format == Format::Json {
            print_json(&report);
            return Ok(if error_count == 0 && blocker_check.is_ok() {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            });
        }
        print_findings(&report.findings);
        if error_count > 0 {
            return Err(user_error(
                format!(
                    "{}, so there is no plan",
                    format_count(error_count, "error")
                ),
                "correct the input files",
            ));
        }
        let mut paragraphs = vec![render_plan(&report.plan, RenderOptions::for_stdout())];
        paragraphs.extend(render_stale_objects(&report.plan));
        print_result(paragraphs.join("\n\n"));
        blocker_check.map(|()| ExitCode::SUCCESS)
    }
}
