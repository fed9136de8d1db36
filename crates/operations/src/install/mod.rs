//! Installs capyard in a Kubernetes cluster, upgrades it, and uninstalls it.
//!
//! The CRDs and the webhook configuration are shared. Each manager is a Deployment with its own
//! ServiceAccount, roles and Lease, and the pods of all managers are endpoints of the webhook's
//! Service.

mod installation;
mod installer;
mod manager;
mod names;
mod objects;
mod preflight;
mod rbac;
pub(crate) mod removal;
mod uninstall;
mod webhook_test;

pub(crate) use self::installation::build_served_scheme;
pub use self::installation::{InstallOptions, Installation, render_installation};
pub use self::installer::Installer;
pub(crate) use self::manager::{
    InstalledManager, ManagerSpec, list_crd_names, list_installed_objects,
};
pub(crate) use self::names::{ENVIRONMENT_SECRET, MANAGED_BY_LABEL};
pub use self::objects::build_embedded_objects;
pub(crate) use self::objects::{
    build_manager_objects, build_shared_objects, build_takeover_rbac, list_webhook_permissions,
};
pub use self::uninstall::{ManagerRemoval, Uninstallation};
pub(crate) use self::webhook_test::test_webhooks;
