//! Writes backups of a management cluster, reads them, and restores their objects.

mod capture;
mod missing_objects;
mod output_file;
mod reader;
mod restore;
mod resume;
mod summary;

pub use self::capture::{Backup, BackupReport};
pub use self::missing_objects::{MissingObject, check_no_missing_keys, restore_missing_objects};
pub use self::output_file::check_replaceable;
pub use self::reader::BackupReader;
pub use self::restore::{ImportReport, RestoreOperation};
pub use self::resume::{ClusterDrift, ResumePlan, ResumeReport, ResumedCluster};
pub use self::summary::{MissingKeys, SnapshotSummary};
