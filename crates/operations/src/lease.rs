//! The holder identity for Leases.

use capyard_runtime::{Environment, SystemEnvironment};

/// Returns the host name with a random suffix, so that a restarted container has a new identity.
pub fn generate_holder_identity() -> String {
    let mut suffix = [0; 4];
    SystemEnvironment.fill_random(&mut suffix);
    format!(
        "{}_{:08x}",
        nix::unistd::gethostname().unwrap_or_default().display(),
        u32::from_le_bytes(suffix)
    )
}
