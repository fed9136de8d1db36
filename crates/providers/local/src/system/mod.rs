//! Linux primitives and stored state that both the helper and the code inside a machine use.

mod boot_plan;
pub(crate) mod cgroup;
pub(crate) mod command;
pub(crate) mod containerd;
pub(crate) mod process;
pub(crate) mod store;

pub(crate) use self::boot_plan::BootPlan;
