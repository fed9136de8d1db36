//! Reads and watches the Cluster API objects of a management cluster, and groups them by cluster.

mod cluster_id;
mod discovery;
mod object;
pub(crate) mod references;
mod store;
mod watcher;

pub use self::cluster_id::ClusterId;
pub(crate) use self::discovery::list_raw_objects;
pub(crate) use self::object::{ObjectId, get_object_id, has_kind, is_template, to_typed};
pub use self::store::Fleet;
pub use self::watcher::FleetWatcher;
