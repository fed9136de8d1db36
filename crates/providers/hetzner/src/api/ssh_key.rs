//! The reference to an SSH key, which clusters and machines share.

use capyard_api::model;

/// A reference to an SSH key in the Hetzner Cloud project.
#[model]
pub struct SshKey {
    /// The key's name in the project.
    #[field(required, len = 1..)]
    pub name: String,
    /// Ignored: keys are looked up by name.
    pub fingerprint: String,
}
