//! Deletes clusters, and reports the resources and objects that remain afterwards.

mod abandon;
mod completion;
mod deletion;
mod guards;
mod orphans;
mod paused;
mod retained_resources;

pub use self::abandon::wait_and_abandon_objects;
pub use self::completion::{are_clusters_deleted, wait_for_secret_deletion};
pub use self::deletion::Deletion;
pub use self::orphans::find_remaining_orphans;
pub use self::retained_resources::{RetainedResources, find_retained_resources};
