//! A fake MAAS. [`Region`] is its state machine, which the simulator calls directly. The `service`
//! feature adds `FakeMaas`, which serves it over HTTP and DNS.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod access;
mod records;
mod region;
#[cfg(feature = "service")]
mod server;
#[cfg(feature = "service")]
mod service;

pub use self::access::{KEY, OTHER_REGION_KEY, OTHER_USER_KEY, ROTATED_KEY};
pub use self::region::{Form, Machine, Region};
#[cfg(feature = "service")]
pub use self::service::FakeMaas;
