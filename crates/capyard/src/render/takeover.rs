//! Renders the assessment of a takeover.

use capyard_findings::to_printable;
use capyard_operations::takeover::{KindCounts, TakeoverAssessment};

use super::options::RenderOptions;
use super::plan::render_plan;

pub(crate) fn render_assessment(assessment: &TakeoverAssessment, options: RenderOptions) -> String {
    let mut sections = Vec::new();
    sections.extend(render_list(
        "These stop:",
        &assessment.list_stopped_deployments(),
    ));
    sections.extend(render_list(
        "capyard manages:",
        &format_kind_counts(&assessment.managed_counts),
    ));
    for (provider, counts) in &assessment.unmanaged_counts {
        sections.extend(render_list(
            &format!("These objects remain managed by {provider}:"),
            &format_kind_counts(counts),
        ));
    }
    sections.push(render_plan(&assessment.plan, options));
    sections.join("\n\n")
}

/// Returns `None` if `items` is empty.
fn render_list(heading: &str, items: &[String]) -> Option<String> {
    if items.is_empty() {
        return None;
    }
    Some(to_printable(&format!(
        "{heading}\n  {}",
        items.join("\n  ")
    )))
}

fn format_kind_counts(counts: &KindCounts) -> Vec<String> {
    counts
        .iter()
        .map(|(kind, count)| format!("{count:5} {kind}"))
        .collect()
}
