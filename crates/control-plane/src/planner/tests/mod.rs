//! Unit tests of the planner. Each asserts the exact action or wait reason for one state.

mod builder;
mod orphaned_members;
mod remediation;
mod rollout;
mod scaling;
mod termination;
