//! Computes the effect of an apply or a takeover by running the controllers in the simulator.

mod blockers;
mod changes;
mod compute;
mod projected_state;
mod prune;
mod report;

pub use capyard_simulation::dry_run::ChangeAction;

pub use self::changes::{Plan, PlanSection, PlannedChange};
pub use self::compute::compute_plan;
pub(crate) use self::compute::compute_takeover_plan;
pub use self::prune::{prune_objects, prune_templates};
pub use self::report::PlanReport;
