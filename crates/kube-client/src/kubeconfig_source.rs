//! The origin of a kubeconfig, which determines what it may do.

/// Where a kubeconfig comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum KubeconfigSource {
    /// The user's own kubeconfig, which may run exec plugins and read files.
    User,
    /// A Secret. Permission to write the Secret must not allow running code in the manager.
    Secret,
}
