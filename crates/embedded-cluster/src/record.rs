//! Reads and writes `plane.json`, which stores the format version and the ports across restarts.

use capyard_pki::generate_random_bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::EmbeddedCluster;
use crate::error::EmbeddedClusterError;
use crate::files;
use crate::ports::Ports;

/// The format version of the whole state directory.
const FORMAT_VERSION: u64 = 1;

impl EmbeddedCluster {
    /// Initializes the state directory if it is new, and selects the ports. The caller must hold
    /// the lock file.
    pub(crate) fn prepare_state_directory(&self) -> Result<Ports, EmbeddedClusterError> {
        let path = self.directory.join("plane.json");
        let to_corrupt_error = |_| EmbeddedClusterError::Corrupt(path.clone());
        let record: Value = files::read(&path)?
            .map_or(Ok(json!({ "ports": {} })), |text| {
                serde_json::from_str(&text)
            })
            .map_err(to_corrupt_error)?;
        if let Some(format) = record["format"]
            .as_u64()
            .filter(|format| *format > FORMAT_VERSION)
        {
            return Err(EmbeddedClusterError::NewerFormat { path, format });
        }
        let ports = Ports::deserialize(&record["ports"])
            .map_err(to_corrupt_error)?
            .reuse_or_allocate_ports()?;
        files::write(
            &path,
            format!(
                "{:#}\n",
                json!({ "format": FORMAT_VERSION, "ports": ports })
            ),
        )?;
        if !self.exists() {
            files::write(
                &self.id_file(),
                hex::encode(generate_random_bytes::<16>()?) + "\n",
            )?;
        }
        Ok(ports)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[test]
    fn reallocates_only_ports_that_are_in_use() {
        let home = tempfile::tempdir().unwrap();
        let cluster = EmbeddedCluster::from_home(home.path());
        let first_ports = cluster.prepare_state_directory().unwrap();
        let _conflicting_listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, first_ports.etcd)).unwrap();
        let second_ports = cluster.prepare_state_directory().unwrap();
        assert_eq!(second_ports.api, first_ports.api);
        assert_ne!(second_ports.etcd, first_ports.etcd);
    }

    #[test]
    fn rejects_newer_format_without_modifying_it() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("plane/plane.json");
        files::write(&path, r#"{"format": 2}"#).unwrap();
        assert!(matches!(
            EmbeddedCluster::from_home(home.path()).prepare_state_directory(),
            Err(EmbeddedClusterError::NewerFormat { format: 2, .. })
        ));
        assert_eq!(files::read(&path).unwrap().unwrap(), r#"{"format": 2}"#);
    }
}
