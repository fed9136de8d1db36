//! The directory of the embedded management cluster's automatic backups, and their retention.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use capyard_runtime::ClusterSecrets;
use fs_err as fs;
use jiff::civil::DateTime;
use secrecy::ExposeSecret;

use crate::Snapshot;
use crate::archive::{self, ArchiveError, Encryption, Key};

const FILE_NAME_FORMAT: &str = "%Y%m%dT%H%M%SZ.backup";
/// The number of newest backups that are always retained.
const RETAINED_NEWEST_COUNT: usize = 3;
/// The number of earlier days whose last backup is also retained, so that many changes within one
/// hour do not evict every older backup.
const RETAINED_DAY_COUNT: usize = 4;

/// A directory of encrypted backups, and the file with their key.
pub struct BackupStore {
    /// Contains only encrypted files, so it can be copied to untrusted storage.
    pub directory: PathBuf,
    /// The `age` identity file. It is generated on first use.
    pub key_file: PathBuf,
}

impl BackupStore {
    /// Returns the store in the capyard home directory `home`.
    pub fn from_home(home: &Path) -> Self {
        Self {
            directory: home.join("backups"),
            key_file: home.join("backup.key"),
        }
    }

    /// Lists the times of the backups, newest first.
    fn list_times(&self) -> Vec<DateTime> {
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        let times = entries.filter_map(|entry| {
            DateTime::strptime(FILE_NAME_FORMAT, entry.file_name().to_str()?).ok()
        });
        BTreeSet::from_iter(times).into_iter().rev().collect()
    }

    fn get_file_path(&self, time: DateTime) -> PathBuf {
        self.directory
            .join(time.strftime(FILE_NAME_FORMAT).to_string())
    }

    /// Lists the paths of the backups, newest first.
    pub fn list_files(&self) -> Vec<PathBuf> {
        self.list_times()
            .into_iter()
            .map(|time| self.get_file_path(time))
            .collect()
    }

    /// Returns the path of the newest backup.
    pub fn find_newest_file(&self) -> Option<PathBuf> {
        self.list_times()
            .first()
            .map(|time| self.get_file_path(*time))
    }

    /// Writes `snapshot` as a new backup, deletes expired ones, and returns the new file's path.
    ///
    /// Returns `None` without writing if `snapshot` equals the newest backup. It also skips an
    /// empty snapshot: a management cluster that has lost its state must not evict the backups of
    /// it.
    pub fn save_snapshot(
        &self,
        snapshot: &Snapshot,
        cluster_secrets: &ClusterSecrets,
    ) -> io::Result<Option<PathBuf>> {
        if snapshot.items.is_empty() {
            return Ok(None);
        }
        let newest = self.find_newest_file().and_then(|path| {
            archive::decode_snapshot(
                &fs::read(path).ok()?,
                Encryption::Key(self.load_or_generate_key().ok()?),
            )
            .ok()
        });
        if newest.is_some_and(|newest| {
            list_comparable_fields(&newest).eq(list_comparable_fields(snapshot))
        }) {
            return Ok(None);
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.directory)?;
        let path = self.get_file_path(
            snapshot
                .taken_at
                .to_zoned(jiff::tz::TimeZone::UTC)
                .datetime(),
        );
        let recipient = self
            .load_or_generate_key()?
            .to_recipient()
            .map_err(io::Error::other)?;
        archive::write_atomically(
            &path,
            &archive::encode_snapshot(snapshot, Encryption::Key(recipient))?,
        )?;
        // Never delete the new backup. It counts as expired if the clock was set back.
        let expired_files = select_expired_times(&self.list_times())
            .into_iter()
            .map(|time| self.get_file_path(time));
        self.remove_redundant_files(
            expired_files.filter(|expired_file| *expired_file != path),
            snapshot,
            cluster_secrets,
        )?;
        Ok(Some(path))
    }

    /// Removes `expired_files`, newest first, except those with the last copy of a key of a cluster
    /// that exists in `live`.
    fn remove_redundant_files(
        &self,
        expired_files: impl Iterator<Item = PathBuf>,
        live: &Snapshot,
        cluster_secrets: &ClusterSecrets,
    ) -> io::Result<()> {
        let mut retained_keys = live.collect_live_keys(live, cluster_secrets);
        for path in expired_files {
            let key_count = retained_keys.len();
            match archive::decode_snapshot(
                &fs::read(&path)?,
                Encryption::Key(self.load_or_generate_key()?),
            ) {
                Ok(backup) => retained_keys.extend(backup.collect_live_keys(live, cluster_secrets)),
                // Keep an archive that needs another key or a newer format: it may contain the only
                // copy of a cluster's keys.
                Err(ArchiveError::WrongKey | ArchiveError::NewerFormat(_)) => continue,
                Err(_) => {}
            }
            if retained_keys.len() == key_count {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn load_or_generate_key(&self) -> io::Result<Key> {
        if !self.key_file.try_exists()? {
            archive::write_atomically(&self.key_file, Key::generate().expose_secret().as_bytes())?;
        }
        let result = Key::parse(&fs::read_to_string(&self.key_file)?);
        result.map_err(|error| {
            io::Error::other(format!("cannot use {}: {error}", self.key_file.display()))
        })
    }
}

/// Lists the fields of each object that a restore recreates. Status is not among them.
fn list_comparable_fields(snapshot: &Snapshot) -> impl Iterator<Item: PartialEq> {
    let fields = [
        "uid",
        "labels",
        "annotations",
        "finalizers",
        "ownerReferences",
        "deletionTimestamp",
    ];
    snapshot.items.iter().map(move |item| {
        (
            fields.map(|field| item.get_metadata_field(field)),
            item.to_content(),
        )
    })
}

/// Returns the `times` that the retention policy does not keep. `times` must be newest first.
fn select_expired_times(times: &[DateTime]) -> Vec<DateTime> {
    let mut retained_days = BTreeSet::from_iter(times.first().map(|time| time.date()));
    let mut expired_times = Vec::new();
    for (index, time) in times.iter().enumerate() {
        let is_retained_for_day =
            retained_days.len() <= RETAINED_DAY_COUNT && retained_days.insert(time.date());
        if !is_retained_for_day && index >= RETAINED_NEWEST_COUNT {
            expired_times.push(*time);
        }
    }
    expired_times
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Item;
    use crate::fixtures::{build_cluster, build_item, build_machine, build_secret, build_snapshot};

    /// Backs up `first_items` at second 0, then `later_items` five times. Returns the seconds of
    /// the retained backups.
    fn list_retained_seconds(first_items: Vec<Item>, later_items: &[Item]) -> Vec<i8> {
        let home = tempfile::tempdir().unwrap();
        let store = BackupStore::from_home(home.path());
        let mut cluster_secrets = ClusterSecrets::default();
        cluster_secrets.key_suffixes.push("registered");
        cluster_secrets.machine_entry_prefixes.push("machine-");
        store
            .save_snapshot(&build_snapshot(0, first_items), &cluster_secrets)
            .unwrap();
        for second in 1..=5 {
            let mut machine = build_machine("demo-x7k2p");
            machine.object["spec"]["version"] = second.into();
            store
                .save_snapshot(
                    &build_snapshot(second, [later_items, &[machine]].concat()),
                    &cluster_secrets,
                )
                .unwrap();
        }
        store
            .list_times()
            .iter()
            .map(|time| time.second())
            .collect()
    }

    #[test]
    fn retains_last_backup_with_deleted_key() {
        for name in ["demo-ca", "demo-registered"] {
            let first_items = vec![build_cluster("1"), build_secret(name, "a")];
            assert_eq!(
                list_retained_seconds(first_items, &[build_cluster("1")]),
                [5, 4, 3, 0],
                "{name}"
            );
        }
    }

    #[test]
    fn retains_last_backup_with_overwritten_key() {
        let build_items = |value| vec![build_cluster("1"), build_secret("demo-ca", value)];
        assert_eq!(
            list_retained_seconds(build_items("a"), &build_items("b")),
            [5, 4, 3, 0]
        );
        assert_eq!(
            list_retained_seconds(build_items("a"), &build_items("a")),
            [5, 4, 3]
        );
    }

    #[test]
    fn expires_backup_that_differs_only_in_machine_entry() {
        let build_items = |value: &str| {
            let mut secret = build_secret("demo-registered", "a");
            secret.object["data"]["machine-1"] = value.into();
            vec![build_cluster("1"), secret]
        };
        assert_eq!(
            list_retained_seconds(build_items("a"), &build_items("b")),
            [5, 4, 3]
        );
    }

    #[test]
    fn expires_backup_with_keys_of_deleted_cluster() {
        let first_items = vec![build_cluster("1"), build_secret("demo-ca", "a")];
        assert_eq!(
            list_retained_seconds(first_items, &[build_cluster("2")]),
            [5, 4, 3]
        );
    }

    /// Saves a snapshot with one object that has `spec`, or with none. The object's status differs
    /// for each `hour`. Returns whether a backup was written.
    fn save_at(store: &BackupStore, day: u8, hour: u8, spec: Option<u8>) -> bool {
        let build_object = |spec| {
            build_item(
                json!({ "apiVersion": "a/v1", "kind": "A", "metadata": { "name": "a" }, "spec": spec, "status": hour }),
            )
        };
        let taken_at = format!("2030-01-{day:02}T{hour:02}:00:00Z")
            .parse()
            .unwrap();
        store
            .save_snapshot(
                &Snapshot {
                    taken_at,
                    items: Vec::from_iter(spec.map(build_object)),
                },
                &ClusterSecrets::default(),
            )
            .unwrap()
            .is_some()
    }

    #[test]
    fn retains_newest_backups_and_last_of_each_earlier_day() {
        let home = tempfile::tempdir().unwrap();
        let store = BackupStore::from_home(home.path());
        for day in 1..=7 {
            for hour in 1..=5 {
                assert!(save_at(&store, day, hour, Some(hour)));
            }
        }
        let retained = Vec::from_iter(
            store
                .list_times()
                .iter()
                .map(|time| (time.day(), time.hour())),
        );
        assert_eq!(
            retained,
            [(7, 5), (7, 4), (7, 3), (6, 5), (5, 5), (4, 5), (3, 5)]
        );
    }

    #[test]
    fn skips_unchanged_and_empty_snapshots() {
        let home = tempfile::tempdir().unwrap();
        let store = BackupStore::from_home(home.path());
        assert!(save_at(&store, 7, 5, Some(5)));
        assert!(
            !save_at(&store, 8, 1, Some(5)),
            "only the status has changed"
        );
        assert!(!save_at(&store, 8, 2, None), "the snapshot is empty");
        assert_eq!(store.list_times().len(), 1);
    }
}
