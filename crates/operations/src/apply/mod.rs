//! Validates manifests and applies them to the management cluster. Nothing is written unless every
//! object passes a server-side dry run.

mod batch;
mod class_pause;
mod concurrent_change;
mod credentials;
mod dry_run_object;
mod lock;
mod rejection;
mod request;
mod template_rename;

pub use self::batch::Batch;
pub use self::credentials::verify_changed_secrets;
pub use self::dry_run_object::DryRunObject;
pub use self::request::{ApplyRequest, DryRunResult, RequestOptions};

/// The field manager of `capyard up`, and the name of its Leases.
pub(crate) const FIELD_MANAGER: &str = "capyard-up";
