//! `capyard check`: validates manifests offline.

use std::process::ExitCode;

use anyhow::Result;
use capyard_findings::{Finding, Severity, to_sarif};
use capyard_operations::format::format_count;
use serde_json::json;

use crate::builtin;
use crate::codes::NO_OBJECTS;
use crate::home::Home;
use crate::input::InputArgs;
use crate::output::{print_json, print_result};

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(true)))]
pub(crate) struct CheckArgs {
    #[command(flatten)]
    input: InputArgs,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Human,
    Json,
    Sarif,
}

impl CheckArgs {
    pub(super) fn run(self, home: &Home) -> Result<ExitCode> {
        let scheme = builtin::build_registry(home, None).scheme;
        let mut manifests = self.input.read_manifests()?;
        let (objects, mut findings) = scheme.load_objects(&mut manifests);
        findings.extend(scheme.validate_objects(&objects));
        let object_count = objects.iter().count();
        let mut findings = manifests.collect_findings(findings);
        if object_count == 0 && !findings.iter().any(Finding::is_error) {
            let finding = Finding::warning(NO_OBJECTS, "the input files contain no objects");
            findings.push(finding.help("pass the manifests with -f; `capyard new` writes one"));
        }
        match self.format {
            Format::Human => {
                let rendered = findings
                    .iter()
                    .map(|finding| finding.render(console::colors_enabled()));
                print_result(
                    rendered
                        .chain([render_summary(&findings, object_count)])
                        .collect::<Vec<_>>()
                        .join("\n\n"),
                );
            }
            Format::Json => print_json(
                &json!({ "findings": Vec::from_iter(findings.iter().map(Finding::to_json)) }),
            ),
            Format::Sarif => print_json(&to_sarif(&findings, env!("CARGO_PKG_VERSION"))),
        }
        Ok(if findings.iter().any(Finding::is_error) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}

fn render_summary(findings: &[Finding], object_count: usize) -> String {
    let mut counts = Vec::new();
    for (severity, noun) in [
        (Severity::Error, "error"),
        (Severity::Warning, "warning"),
        (Severity::Note, "note"),
    ] {
        let count = findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count();
        if count > 0 {
            counts.push(format_count(count, noun));
        }
    }
    let objects = format_count(object_count, "object");
    match findings.iter().min_by_key(|finding| finding.severity) {
        None => format!("No findings in {objects}."),
        Some(most_severe) => {
            format!(
                "{} in {objects}. `capyard explain {}` prints the details.",
                counts.join(", "),
                most_severe.code
            )
        }
    }
}
