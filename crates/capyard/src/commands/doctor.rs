//! `capyard doctor`: runs diagnostic checks, and writes a support bundle.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use capyard_embedded_cluster::Service;
use capyard_findings::Finding;
use capyard_operations::doctor::{
    DoctorOptions, DoctorReport, ManagementCluster, build_bundle, run_checks,
};
use capyard_operations::usage_error;
use fs_err::os::unix::fs::OpenOptionsExt;

use crate::builtin;
use crate::home::Home;
use crate::output::{Format, print_json, print_message, print_result};
use crate::render::{RenderOptions, render_doctor_report};

#[derive(clap::Args)]
pub(crate) struct DoctorArgs {
    /// The cluster. Without one, all clusters are checked
    name: Option<String>,
    /// Search only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Also check the permissions of this ServiceAccount: kops-controller's, or one for a manager
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_service_account)]
    service_account: Option<String>,
    /// The controllers that --service-account runs, such as core,kops
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        requires = "service_account"
    )]
    controllers: Vec<String>,
    /// Also write a support bundle for a bug report to this file. It contains no secret
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl DoctorArgs {
    pub(super) async fn run(self, home: &Home) -> Result<ExitCode> {
        let management = if home.remote.is_set() {
            ManagementCluster::Remote(home.remote.connect().await?)
        } else {
            ManagementCluster::Embedded(&home.embedded_cluster)
        };
        let options = DoctorOptions {
            cluster_name: self.name.as_deref(),
            namespace: self.namespace.as_deref(),
            service_account: self.service_account.as_deref(),
            controllers: &self.controllers,
        };
        let report =
            run_checks(management, &builtin::create_builtins(home, None), &options).await?;
        match self.format {
            Format::Json => print_json(&report),
            Format::Human => {
                print_result(render_doctor_report(&report, RenderOptions::for_stdout()))
            }
        }
        if let Some(path) = &self.bundle {
            write_bundle(path, home, &report)?;
            print_message(format_args!(
                "Wrote {}. The bundle contains names and addresses, and no secret.",
                path.display()
            ));
        }
        Ok(if report.list_findings().iter().any(Finding::is_error) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}

fn parse_service_account(text: &str) -> Result<String, &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) if !namespace.is_empty() && !name.is_empty() => Ok(text.into()),
        _ => Err("expected NAMESPACE/NAME, such as kube-system/kops-controller"),
    }
}

/// Writes the bundle to `path` with mode 0600. It includes the manager's log only for the embedded
/// management cluster.
fn write_bundle(path: &Path, home: &Home, report: &DoctorReport) -> Result<()> {
    let manager_log = if home.remote.is_set() {
        String::new()
    } else {
        std::fs::read_to_string(home.embedded_cluster.log_file(Service::Manager))
            .unwrap_or_default()
    };
    let bundle = build_bundle(report, &manager_log);
    let file = fs_err::OpenOptions::new()
        .create(true)
        .write(true)
        .truncate(true)
        .mode(0o600)
        .open(path);
    file.and_then(|mut file| writeln!(file, "{bundle:#}"))
        .map_err(|error| usage_error(error.to_string(), "set --bundle to a writable file"))
}
