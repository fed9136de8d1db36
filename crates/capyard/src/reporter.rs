//! Displays the progress of operations on stderr.

use std::collections::BTreeMap;
use std::time::Instant;

use capyard_operations::format::format_duration;
use capyard_operations::status::{Cause, ClusterTree};
use capyard_operations::{Reporter, StepHandle, TreeView};
use console::Term;
use indicatif::ProgressBar;

use crate::output::{LiveRegion, ProgressStep, print_message, start_spinner};
use crate::render::{RenderOptions, render_causes, render_trees};

pub(crate) struct StderrReporter;

impl Reporter for StderrReporter {
    fn report_message(&self, message: &str) {
        print_message(message);
    }

    fn report_blockers(&self, blockers: &[Cause]) {
        print_message(format_args!(
            "\n{}\n",
            render_causes(blockers, RenderOptions::for_stderr())
        ));
    }

    fn start_step(&self, title: &str) -> Box<dyn StepHandle> {
        Box::new(ProgressStep::start(title))
    }

    fn start_transient_step(&self, title: &str) -> Box<dyn StepHandle> {
        Box::new(TransientStep(start_spinner(title.into())))
    }

    fn start_tree_view(&self) -> Box<dyn TreeView> {
        match LiveRegion::new(Term::stderr()) {
            Some(region) => Box::new(region),
            None => Box::new(TreeChangeLog {
                last_details: BTreeMap::new(),
                started_at: Instant::now(),
            }),
        }
    }
}

impl StepHandle for ProgressStep {
    fn finish(self: Box<Self>) {
        ProgressStep::finish(*self);
    }
}

struct TransientStep(ProgressBar);

impl StepHandle for TransientStep {
    fn finish(self: Box<Self>) {
        self.0.finish_and_clear();
    }
}

impl TreeView for LiveRegion {
    fn update(&mut self, trees: &[ClusterTree], footer: &str) {
        self.draw(
            format!(
                "{}\n{footer}",
                render_trees(trees, RenderOptions::for_stderr())
            )
            .trim_matches('\n'),
        );
    }
}

/// Prints one line for each change to a tree node. It is used when stderr is not a terminal.
struct TreeChangeLog {
    /// The last printed detail of each node, by namespace and display name.
    last_details: BTreeMap<(String, String), String>,
    started_at: Instant,
}

impl TreeView for TreeChangeLog {
    fn update(&mut self, trees: &[ClusterTree], _footer: &str) {
        let elapsed = format_duration(self.started_at.elapsed());
        let mut details = BTreeMap::new();
        for tree in trees {
            for node in tree.root.flatten() {
                let key = (tree.id.namespace.clone(), node.display_name());
                if self.last_details.get(&key) != Some(&node.detail) {
                    print_message(format_args!("{elapsed:>7}  {}", node.format_summary()));
                }
                details.insert(key, node.detail.clone());
            }
        }
        for (_, display_name) in self
            .last_details
            .keys()
            .filter(|key| !details.contains_key(key))
        {
            print_message(format_args!("{elapsed:>7}  {display_name}: Deleted"));
        }
        self.last_details = details;
    }
}
