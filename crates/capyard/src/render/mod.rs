//! Renders the results of operations as text.

mod backup;
mod doctor;
mod options;
mod plan;
mod status;
mod takeover;
#[cfg(test)]
mod tests;

pub(crate) use self::backup::{render_drift_lines, render_snapshot_summary};
pub(crate) use self::doctor::render_doctor_report;
pub(crate) use self::options::RenderOptions;
pub(crate) use self::plan::{render_plan, render_stale_objects};
pub(crate) use self::status::{
    render_causes, render_cluster_status, render_fleet_summary, render_trees,
};
pub(crate) use self::takeover::render_assessment;
