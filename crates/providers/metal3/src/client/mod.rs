//! The client for Ironic's API, and the translation of BMC addresses into Ironic's settings.

mod action;
pub(crate) mod bmc;
mod credentials;
mod error;
mod inventory;
mod ironic;
mod node;
mod queries;
mod request;
mod settings;

pub(crate) use self::action::NodeAction;
pub(crate) use self::inventory::InventoryQuery;
pub use self::ironic::IronicClient;
pub(crate) use self::node::{Node, ProvisionState};
pub(crate) use self::queries::{NetworkBootCountQuery, NodeQuery};
pub(crate) use self::request::IronicRequest;
pub use self::settings::IronicSettings;
pub(crate) use self::settings::normalize_endpoint;
