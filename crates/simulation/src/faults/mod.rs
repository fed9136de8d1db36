//! The hooks through which the simulator injects faults.
//!
//! Both implementations have the same types and methods, so callers need no `cfg` attribute.
//! Without the `fault-injection` feature, the types are empty and the methods do nothing.

#[cfg_attr(feature = "fault-injection", path = "enabled.rs")]
#[cfg_attr(not(feature = "fault-injection"), path = "disabled.rs")]
mod hooks;

pub use self::hooks::*;
