//! Renders a plan.

use capyard_api::{Machine, Resource};
use capyard_findings::to_printable;
use capyard_operations::format::format_count;
use capyard_operations::plan::{ChangeAction, Plan, PlanSection, PlannedChange};
use console::Style;

use super::options::RenderOptions;
use crate::output::{LabeledText, format_labeled_rows, wrap_text};

/// A longer sequence of similar changes is abridged, and further blockers are omitted.
const MAX_LISTED_COUNT: usize = 6;

pub(crate) fn render_plan(plan: &Plan, options: RenderOptions) -> String {
    let sections = plan
        .sections
        .iter()
        .filter(|section| !section.is_empty())
        .map(|section| render_section(section, options));
    sections
        .chain([render_summary(plan)])
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// Lists the stale objects of `plan`. Returns `None` if there are none, or if they are among the
/// changes.
pub(crate) fn render_stale_objects(plan: &Plan) -> Option<String> {
    if plan.is_pruning || plan.stale_objects.is_empty() {
        return None;
    }
    let list: String = plan
        .stale_objects
        .iter()
        .map(|object| format!("\n  {}", object.display_name()))
        .collect();
    let count = format_count(plan.stale_objects.len(), "object");
    Some(format!(
        "{count} applied earlier, and no longer in these files. --prune deletes:{list}"
    ))
}

fn render_summary(plan: &Plan) -> String {
    let machine_changes = plan
        .sections
        .iter()
        .flat_map(|section| &section.changes)
        .filter(|change| change.kind == Machine::KIND.name);
    let mut counts = Vec::new();
    for (action, verb) in [
        (ChangeAction::Create, "create"),
        (ChangeAction::Update, "change in place"),
        (ChangeAction::Replace, "replace"),
        (ChangeAction::Delete, "delete"),
    ] {
        let count = machine_changes
            .clone()
            .filter(|change| change.action == action)
            .count();
        if count > 0 {
            counts.push(format!("{count} to {verb}"));
        }
    }
    if plan.is_empty() {
        "Nothing would change.".into()
    } else if !counts.is_empty() {
        format!("Machines: {}.", counts.join(", "))
    } else if plan
        .sections
        .iter()
        .all(|section| section.unknown_effects.is_empty())
    {
        "No machine changes.".into()
    } else {
        "No machine changes were detected, but some effects could not be determined.".into()
    }
}

fn render_section(section: &PlanSection, options: RenderOptions) -> String {
    let is_similar = |left: &PlannedChange, right: &PlannedChange| {
        left.action == right.action
            && left.kind == right.kind
            && left.changed_fields == right.changed_fields
    };
    let mut rows = Vec::new();
    for changes in section.changes.chunk_by(is_similar) {
        let listed_count = if changes.len() > MAX_LISTED_COUNT {
            MAX_LISTED_COUNT / 2
        } else {
            changes.len()
        };
        let (listed_changes, omitted) = changes.split_at(listed_count);
        rows.extend(
            listed_changes.iter().map(|change| {
                build_row(change, &format!("{} {}", change.kind, change.name), options)
            }),
        );
        rows.extend(omitted.first().map(|change| {
            build_row(
                change,
                &format!("{} more with the same change", omitted.len()),
                options,
            )
        }));
    }

    let heading = match &section.cluster_id {
        Some(id) if section.is_paused => format!("Cluster {id}, once it is resumed"),
        Some(id) => format!("Cluster {id}"),
        None => "Objects without a cluster".into(),
    };
    let render_note = |label: &str, text: &str| {
        let first_indent = format!("  {} ", options.apply_style(Style::new().magenta(), label));
        wrap_text(
            &to_printable(text),
            &first_indent,
            &" ".repeat(10),
            options.width,
        )
    };
    let mut lines = vec![
        options.apply_style(Style::new().bold(), &heading),
        format_labeled_rows(&rows, options.width),
    ];
    lines.extend(
        section
            .unknown_effects
            .iter()
            .map(|effect| render_note("unknown", effect)),
    );
    for blocker in section.blockers.iter().take(MAX_LISTED_COUNT) {
        let fix = blocker.help.as_deref().unwrap_or_default();
        lines.push(render_note(
            "blocked",
            &format!("{} [{}]\nfix: {fix}", blocker.message, blocker.code),
        ));
    }
    lines.retain(|line| !line.is_empty());
    lines.join("\n")
}

fn build_row(change: &PlannedChange, subject: &str, options: RenderOptions) -> LabeledText {
    let (verb, style) = match change.action {
        ChangeAction::Create => ("create ", Style::new().green()),
        ChangeAction::Update => ("update ", Style::new().cyan()),
        ChangeAction::Replace => ("replace", Style::new().yellow()),
        ChangeAction::Delete => ("delete ", Style::new().red()),
    };
    LabeledText {
        label: format!(
            "  {} {}",
            options.apply_style(style, verb),
            to_printable(subject)
        ),
        margin: " ".repeat(8),
        text: to_printable(&change.changed_fields.join(", ")),
    }
}
