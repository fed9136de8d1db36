//! The labels, names and ports of an installation.

/// Has the value `capyard` on the CRDs that capyard has installed.
pub(crate) const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
pub(super) const NAME_LABEL: &str = "app.kubernetes.io/name";
/// Identifies the objects of one manager. Argo CD overwrites `app.kubernetes.io/instance`, so that
/// label cannot be used.
pub(super) const MANAGER_LABEL: &str = "capyard.io/manager";
pub(super) const VERSION_LABEL: &str = "app.kubernetes.io/version";
/// The Secret whose keys become the environment variables of the managers.
pub(crate) const ENVIRONMENT_SECRET: &str = "capyard-environment";
pub(super) const CAPYARD_VERSION: &str = env!("CARGO_PKG_VERSION");
pub(super) const WEBHOOK_PORT: u16 = 9443;
pub(super) const HEALTH_PORT: u16 = 8080;
