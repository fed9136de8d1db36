//! Renders the report of `capyard doctor`.

use capyard_findings::{Blocker, Finding, to_printable};
use capyard_operations::doctor::{DoctorReport, ReportSection};
use capyard_operations::format::format_count;
use capyard_runtime::{CheckResult, CheckStatus};
use console::Style;

use super::options::RenderOptions;
use crate::output::{LabeledText, format_labeled_rows};

pub(crate) fn render_doctor_report(report: &DoctorReport, options: RenderOptions) -> String {
    let sections = report
        .sections
        .iter()
        .map(|section| render_section(section, options));
    sections
        .chain([render_summary(&report.list_findings())])
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn render_section(section: &ReportSection, options: RenderOptions) -> String {
    let rows: Vec<_> = section
        .results
        .iter()
        .map(|result| build_row(result, options))
        .collect();
    let heading = options.apply_style(Style::new().bold(), &section.subject.display_name());
    format!("{heading}\n{}", format_labeled_rows(&rows, options.width))
}

fn build_row(result: &CheckResult, options: RenderOptions) -> LabeledText {
    let format_blocker =
        |blocker: &Blocker| format!("{} [{}]\nfix: {}", blocker.cause, blocker.code, blocker.fix);
    let (symbol, style, text) = match &result.status {
        CheckStatus::Passed(message) => ("✓", Style::new().green(), message.clone()),
        CheckStatus::Warning(blocker) => ("!", Style::new().yellow(), format_blocker(blocker)),
        CheckStatus::Failed(blocker) => ("✗", Style::new().red(), format_blocker(blocker)),
    };
    let check_name = result.name;
    LabeledText {
        label: format!("  {} {check_name:11}", options.apply_style(style, symbol)),
        margin: "  ".into(),
        text: to_printable(&text),
    }
}

fn render_summary(findings: &[Finding]) -> String {
    let Some(most_severe) = findings.iter().min_by_key(|finding| finding.severity) else {
        return "All checks passed.".into();
    };
    let error_count = findings.iter().filter(|finding| finding.is_error()).count();
    format!(
        "{}, {}. `capyard explain {}` prints the details.",
        format_count(error_count, "error"),
        format_count(findings.len() - error_count, "warning"),
        most_severe.code
    )
}
