//! The kinds in `cluster.x-k8s.io`, in their storage version.

mod class;
mod class_patch;
mod class_template;
mod class_variable;
mod cluster;
mod common;
mod deployment;
mod drain_rule;
mod health_check;
mod machine;
mod pool;
mod set;
mod topology;
pub mod v1beta1;

pub use class::*;
pub use class_patch::*;
pub use class_template::*;
pub use class_variable::*;
pub use cluster::*;
pub use common::*;
pub use deployment::*;
pub use drain_rule::*;
pub use health_check::*;
pub use machine::*;
pub use pool::*;
pub use set::*;
pub use topology::*;
