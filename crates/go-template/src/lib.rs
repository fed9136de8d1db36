//! Go's `text/template`, as Cluster API's fields use it, with a deterministic work budget.
//!
//! [`render_template`] has only Go's built-in functions. [`sprig`] adds those of ClusterClass patches.

pub mod budget;
mod engine;
mod metering;
mod scanner;
pub mod sprig;

pub use self::engine::{MeteredTemplate, render_template};
