//! Backs up the objects of a management cluster to a file, restores them, or moves them to another
//! management cluster.
//!
//! A restore and a move both create the objects of a [`Snapshot`] in a paused state. They record
//! their progress on the objects, so rerunning an interrupted command resumes it.

pub mod archive;
mod backup_store;
mod cluster_identity;
mod cluster_keys;
mod concurrency;
mod crds;
mod drift;
mod error;
#[cfg(test)]
mod fixtures;
mod import;
mod item;
mod journal;
mod missing;
mod mover;
mod pause;
mod referenced_objects;
mod restore;
mod snapshot;

pub use self::backup_store::BackupStore;
pub use self::cluster_keys::IncompleteCluster;
pub use self::drift::Drift;
pub use self::error::TransferError;
pub use self::item::Item;
pub use self::missing::MissingObjects;
pub use self::mover::{Move, Stage};
pub use self::pause::PauseOwner;
pub use self::restore::Restore;
pub use self::snapshot::Snapshot;
