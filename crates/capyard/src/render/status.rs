//! Renders status trees, their blockers, and the fleet summary.

use std::collections::BTreeMap;

use capyard_findings::to_printable;
use capyard_operations::format::format_age;
use capyard_operations::status::{Cause, ClusterTree, NodeState, ReplicaCount, TreeNode};
use console::Style;
use jiff::Timestamp;

use super::options::RenderOptions;
use crate::output::{LabeledText, format_labeled_rows, format_table, wrap_text};

/// The number of similar machines or blockers that are listed. The rest are only counted.
const MAX_SIMILAR_COUNT: usize = 3;
/// A pool with more machines than this is summarised by state.
const MAX_UNABRIDGED_MACHINE_COUNT: usize = 9;
const NO_BREAK_SPACE: &str = "\u{a0}";

/// Renders one cluster: the reason why it is not ready, its warnings, and its tree.
pub(crate) fn render_cluster_status(tree: &ClusterTree, options: RenderOptions) -> String {
    let mut paragraphs = vec![
        render_wait_reason(tree, options).unwrap_or_else(|| render_causes(&tree.blockers, options)),
        render_causes(&tree.warnings, options),
        render_trees(std::slice::from_ref(tree), options),
    ];
    paragraphs.extend(
        tree.certificate_expiry
            .map(|time| format!("Earliest certificate expiry: {}", format_date(time))),
    );
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n")
}

/// Renders one paragraph for each of `causes`.
pub(crate) fn render_causes(causes: &[Cause], options: RenderOptions) -> String {
    let mut paragraphs = Vec::new();
    let mut counts_by_code = BTreeMap::<String, usize>::new();
    for Cause {
        finding,
        since,
        owner_chain,
    } in causes
    {
        let count = counts_by_code.entry(finding.code.to_string()).or_default();
        *count += 1;
        if *count <= MAX_SIMILAR_COUNT || options.show_all {
            let (severity, style) = if finding.is_error() {
                ("error", Style::new().red())
            } else {
                ("warning", Style::new().yellow())
            };
            let label =
                options.apply_style(style.bold(), &format!("{severity}[{}]:", finding.code));
            paragraphs.push(render_paragraph(
                &label,
                &finding.message,
                owner_chain,
                *since,
                finding.help.as_deref(),
                options,
            ));
        }
    }
    for (code, count) in counts_by_code {
        if count > MAX_SIMILAR_COUNT && !options.show_all {
            paragraphs.push(format!(
                "… and {} more of {code}. `status --all` shows them.",
                count - MAX_SIMILAR_COUNT
            ));
        }
    }
    paragraphs.join("\n\n")
}

/// Renders the first unready object of `tree`. Returns `None` if the cluster is ready or has a
/// blocker.
fn render_wait_reason(tree: &ClusterTree, options: RenderOptions) -> Option<String> {
    let path = tree.find_unready_path();
    let node = path.last().filter(|_| tree.blockers.is_empty())?;
    let owner_chain: Vec<_> = path.iter().map(|node| node.display_name()).collect();
    let label = options.apply_style(Style::new().yellow().bold(), "not ready:");
    Some(render_paragraph(
        &label,
        &node.detail,
        &owner_chain,
        node.since,
        None,
        options,
    ))
}

fn render_paragraph(
    label: &str,
    message: &str,
    owner_chain: &[String],
    since: Option<Timestamp>,
    fix: Option<&str>,
    options: RenderOptions,
) -> String {
    // No-break spaces keep the kind and the name of each object on one line.
    let owners: Vec<_> = owner_chain
        .iter()
        .map(|name| name.replace(' ', NO_BREAK_SPACE))
        .collect();
    let mut lines = vec![wrap_text(
        &to_printable(message),
        &format!("{label} "),
        "    ",
        options.width,
    )];
    for (name, value) in [
        ("where:", Some(owners.join(" > "))),
        ("  for:", since.map(format_age)),
        ("  fix:", fix.map(Into::into)),
    ] {
        if let Some(value) = value {
            let first_indent = format!(
                "  {} ",
                options.apply_style(Style::new().cyan().bold(), name)
            );
            lines.push(
                wrap_text(
                    &to_printable(&value),
                    &first_indent,
                    &" ".repeat(9),
                    options.width,
                )
                .replace(NO_BREAK_SPACE, " "),
            );
        }
    }
    lines.join("\n")
}

pub(crate) fn render_trees(trees: &[ClusterTree], options: RenderOptions) -> String {
    let mut rows = Vec::new();
    for tree in trees {
        append_rows(&tree.root, "", "", options, &mut rows);
    }
    format_labeled_rows(&rows, options.width)
}

/// Appends the rows of `node` and its descendants. `node_prefix` precedes the node's own row, and
/// `child_prefix` each line below it.
fn append_rows(
    node: &TreeNode,
    node_prefix: &str,
    child_prefix: &str,
    options: RenderOptions,
    rows: &mut Vec<LabeledText>,
) {
    let (symbol, style) = get_state_symbol(node.state);
    let children = if options.show_all {
        node.children.clone()
    } else {
        abridge_machines(&node.children)
    };
    rows.push(LabeledText {
        label: format!(
            "{node_prefix}{} {}",
            options.apply_style(style, symbol),
            node.display_name()
        ),
        margin: format!(
            "{child_prefix}{}",
            if children.is_empty() { " " } else { "│" }
        ),
        text: node.detail.clone(),
    });
    for (index, child) in children.iter().enumerate() {
        let (connector, continuation) = if index + 1 == children.len() {
            ("└ ", "  ")
        } else {
            ("├ ", "│ ")
        };
        append_rows(
            child,
            &format!("{child_prefix}{connector}"),
            &format!("{child_prefix}{continuation}"),
            options,
            rows,
        );
    }
}

/// Groups the machines of a large pool by state, and replaces all but the first few of each group
/// with a count.
fn abridge_machines(nodes: &[TreeNode]) -> Vec<TreeNode> {
    if nodes.len() <= MAX_UNABRIDGED_MACHINE_COUNT
        || nodes.iter().any(|node| node.kind != "Machine")
    {
        return nodes.to_vec();
    }
    let mut abridged_nodes = Vec::new();
    for state in [
        NodeState::Blocked,
        NodeState::Paused,
        NodeState::Deleting,
        NodeState::Waiting,
        NodeState::Ready,
    ] {
        let mut group: Vec<_> = nodes
            .iter()
            .filter(|node| node.state == state)
            .cloned()
            .collect();
        if group.len() > MAX_SIMILAR_COUNT + 1 {
            let omitted_count = group.split_off(MAX_SIMILAR_COUNT).len();
            group.push(TreeNode {
                kind: omitted_count.to_string(),
                name: "more Machines".into(),
                state,
                detail: format!("{state:?}"),
                since: None,
                children: Vec::new(),
            });
        }
        abridged_nodes.extend(group);
    }
    abridged_nodes
}

/// Renders one table row for each cluster, followed by its first blocker, wait reason or warning.
pub(crate) fn render_fleet_summary(trees: &[ClusterTree], options: RenderOptions) -> String {
    let format_replicas = |count: ReplicaCount| format!("{}/{}", count.available, count.desired);
    let mut rows = vec![
        [
            "CLUSTER", "STATE", "CONTROL", "WORKERS", "VERSION", "EXPIRY", "AGE",
        ]
        .map(String::from),
    ];
    let mut reasons = vec![None];
    for tree in trees {
        let (state, reason) = summarize_cluster(tree);
        rows.push([
            tree.id.to_string(),
            options.apply_style(get_state_symbol(state).1, &format!("{state:?}")),
            format_replicas(tree.control_plane_replicas),
            format_replicas(tree.worker_replicas),
            tree.version.clone(),
            tree.certificate_expiry.map(format_date).unwrap_or_default(),
            tree.created_at
                .map(format_age)
                .unwrap_or_default()
                .split(' ')
                .take(1)
                .collect(),
        ]);
        reasons.push(reason);
    }
    let mut lines = Vec::new();
    for (row, reason) in format_table(rows).lines().zip(reasons) {
        lines.push(row.to_owned());
        if let Some(first_line) = reason.as_deref().and_then(|reason| reason.lines().next()) {
            lines.push(wrap_text(first_line, "  └ ", "    ", options.width));
        }
    }
    lines.join("\n")
}

/// Returns the overall state of a cluster, and the message that explains it.
fn summarize_cluster(tree: &ClusterTree) -> (NodeState, Option<String>) {
    let get_first_message = |causes: &[Cause]| {
        causes
            .first()
            .map(|cause| to_printable(&cause.finding.message))
    };
    let wait_reason = tree.find_unready_path().pop().map(TreeNode::format_summary);
    match (tree.root.state, get_first_message(&tree.blockers)) {
        _ if tree.is_ready() => (NodeState::Ready, get_first_message(&tree.warnings)),
        (NodeState::Paused, _) => (NodeState::Paused, None),
        (_, Some(blocker)) => (NodeState::Blocked, Some(blocker)),
        (NodeState::Deleting, _) => (NodeState::Deleting, wait_reason),
        _ => (NodeState::Waiting, wait_reason),
    }
}

fn get_state_symbol(state: NodeState) -> (&'static str, Style) {
    match state {
        NodeState::Ready => ("✓", Style::new().green()),
        NodeState::Waiting => ("…", Style::new().yellow()),
        NodeState::Blocked => ("✗", Style::new().red()),
        NodeState::Paused => ("‖", Style::new().cyan()),
        NodeState::Deleting => ("-", Style::new().yellow()),
    }
}

fn format_date(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d").to_string()
}
