//! The ISO that a server boots from its BMC's virtual drive.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Command;

use capyard_testkit::CommandOutput;
use http::StatusCode;
use http::header::RANGE;

use super::{PASSWORD, USERNAME, create_client, send_request};

/// The ISO's contents from which a ramdisk learns how to reach Ironic.
pub(super) struct BootMedia {
    pub kernel_parameters: BTreeMap<String, String>,
    /// The CA of Ironic's API, in PEM form.
    pub api_ca: Option<String>,
}

impl BootMedia {
    /// Downloads the ISO of the Redfish system at `system_url`. As an iDRAC does, it requires range
    /// requests.
    pub(super) async fn download(system_url: &str) -> Option<Self> {
        let client = create_client(None);
        let drive = send_request(
            client
                .get(format!("{system_url}/VirtualMedia/Cd"))
                .basic_auth(USERNAME, Some(PASSWORD)),
        )
        .await?;
        let response = client
            .get(drive["Image"].as_str()?)
            .header(RANGE, "bytes=0-")
            .send()
            .await
            .ok()?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            return None;
        }
        let mut iso_file = tempfile::NamedTempFile::new().unwrap();
        iso_file.write_all(&response.bytes().await.ok()?).unwrap();

        let read_file = |path: &str| {
            let result = CommandOutput::capture(
                Command::new("isoinfo")
                    .arg("-i")
                    .arg(iso_file.path())
                    .args(["-R", "-x", path]),
            );
            Some(result.stdout).filter(|content| !content.is_empty())
        };
        // Debian's signed GRUB reads only this path.
        let grub_config = read_file("/EFI/debian/grub.cfg").unwrap_or_default();
        let command_line = grub_config
            .lines()
            .find_map(|line| line.strip_prefix("linux "))
            .unwrap_or_default();
        let parameters = command_line
            .split_whitespace()
            .filter_map(|parameter| parameter.split_once('='));
        Some(Self {
            kernel_parameters: parameters
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            api_ca: read_file("/etc/ironic-python-agent/ironic.crt"),
        })
    }
}
