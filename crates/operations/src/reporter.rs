//! The traits through which operations report progress.

use crate::status::{Cause, ClusterTree};

/// Receives the progress of an operation.
pub trait Reporter {
    /// Reports a progress message or a warning.
    fn report_message(&self, message: &str);

    /// Reports the blockers of one cluster after a wait has failed.
    fn report_blockers(&self, blockers: &[Cause]);

    /// Starts a long-running step. Dropping the handle without finishing it means that it failed.
    fn start_step(&self, title: &str) -> Box<dyn StepHandle>;

    /// Starts a step that usually completes immediately, and leaves no output when it ends.
    fn start_transient_step(&self, title: &str) -> Box<dyn StepHandle>;

    /// Starts a display of status trees, which is updated while an operation waits.
    fn start_tree_view(&self) -> Box<dyn TreeView>;
}

/// A step that is in progress.
pub trait StepHandle {
    /// Marks the step as successful.
    fn finish(self: Box<Self>);
}

/// A display of status trees.
pub trait TreeView {
    /// Replaces the displayed trees. `footer` is a status line below them, and may be empty.
    fn update(&mut self, trees: &[ClusterTree], footer: &str);
}
