//! A fake Hetzner Cloud. [`Project`] is its state machine, which the simulator calls directly. The
//! `service` feature adds `FakeHetzner`, which serves it over HTTP.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod project;
#[cfg(feature = "service")]
mod server;
#[cfg(feature = "service")]
mod service;

pub use self::project::{
    ApiResponse, Fault, OTHER_PROJECT_TOKEN, Project, READ_ONLY_TOKEN, ROTATED_TOKEN, TOKEN,
};
#[cfg(feature = "service")]
pub use self::service::FakeHetzner;
