//! Parses cloud-config. An unsupported section is an error that names it, and is never skipped.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_controller_util::bootstrap::jinja;
use capyard_findings::Source;
use capyard_manifest::parse_values;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Metadata;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CloudConfig {
    pub bootcmd: Vec<CommandEntry>,
    pub write_files: Vec<File>,
    pub users: Vec<User>,
    pub runcmd: Vec<CommandEntry>,
    #[serde(flatten)]
    other_sections: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum CommandEntry {
    Shell(String),
    Arguments(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct File {
    pub path: String,
    pub owner: Option<String>,
    pub append: bool,
    defer: bool,
    permissions: Option<serde_json::Value>,
    encoding: Option<String>,
    content: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct User {
    pub name: String,
    pub gecos: Option<String>,
    pub groups: Option<String>,
    pub homedir: Option<String>,
    pub primary_group: Option<String>,
    pub shell: Option<String>,
    pub passwd: Option<String>,
    pub sudo: Option<String>,
    pub ssh_authorized_keys: Vec<String>,
}

impl CloudConfig {
    /// Renders and parses `user_data`. Errors never quote it, because it contains the cluster's
    /// private keys.
    pub(super) fn parse(user_data: &str, metadata: &Metadata) -> Result<Self> {
        let text = match user_data.strip_prefix(jinja::HEADER) {
            Some(template) => render_jinja(template, metadata)?,
            None => user_data.into(),
        };
        ensure!(
            text.starts_with("#cloud-config"),
            "the user data does not start with #cloud-config"
        );
        let mut documents = parse_values(&Source::new("", text)).map_err(|finding| {
            anyhow!(
                "the cloud-config is not valid YAML, at line {}",
                finding
                    .location
                    .as_ref()
                    .map_or(0, |location| location.line())
            )
        })?;
        let config = documents
            .pop()
            .map_or(Ok(Self::default()), serde_json::from_value);
        let mut config =
            config.map_err(|_| anyhow!("a field of the cloud-config has the wrong type"))?;
        // cloud-init writes the deferred files last.
        config.write_files.sort_by_key(|file| file.defer);
        // `ntp` is accepted and has no effect, because the machine uses the host's clock.
        if let Some(section) = config
            .other_sections
            .keys()
            .find(|section| *section != "ntp")
        {
            bail!(
                "local machines do not support the cloud-config section {section}; they have no disks of their own"
            );
        }
        Ok(config)
    }
}

fn render_jinja(
    template: &str,
    Metadata {
        id,
        hostname,
        address,
    }: &Metadata,
) -> Result<String> {
    let instance_data = json!({
        "ds": { "meta_data": {
            "hostname": hostname, "instance-id": id, "local-hostname": hostname, "local-ipv4": address, "name": hostname,
        } },
        "v1": {
            "availability-zone": null, "cloud-name": "local", "cloud_id": "local", "instance-id": id,
            "local-hostname": hostname, "machine": std::env::consts::ARCH, "platform": "local", "public_ssh_keys": [],
            "region": null,
        },
    });
    jinja::render_template(template, &instance_data).map_err(|reason| {
        anyhow!(
            "{reason}; on a local machine, ds.meta_data has hostname, instance_id, local_hostname, local_ipv4 and name"
        )
    })
}

impl CommandEntry {
    pub(super) fn to_shell(&self) -> String {
        match self {
            Self::Shell(line) => line.clone(),
            Self::Arguments(arguments) => arguments
                .iter()
                .map(|argument| format!("'{}'", argument.replace('\'', r"'\''")))
                .collect::<Vec<_>>()
                .join(" "),
        }
    }
}

impl File {
    pub(super) fn parse_mode(&self) -> Result<u32> {
        let mode = match &self.permissions {
            None => Some(0o644),
            Some(serde_json::Value::String(octal)) => {
                u32::from_str_radix(octal.trim_start_matches("0o"), 8).ok()
            }
            Some(number) => number.as_u64().and_then(|mode| mode.try_into().ok()),
        };
        mode.context("`permissions` is not an octal number")
    }

    pub(super) fn decode_content(&self) -> Result<Vec<u8>> {
        let encoding = self.encoding.as_deref().unwrap_or_default();
        let mut bytes = self.content.clone().into_bytes();
        if encoding.ends_with("64") {
            bytes.retain(|byte| !byte.is_ascii_whitespace());
            bytes = BASE64_STANDARD
                .decode(bytes)
                .ok()
                .context("`content` is not base64")?;
        }
        if encoding.starts_with("gz") {
            let compressed_bytes = std::mem::take(&mut bytes);
            flate2::read::GzDecoder::new(compressed_bytes.as_slice())
                .read_to_end(&mut bytes)
                .context("`content` is not valid gzip data")?;
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(body: &str) -> Result<CloudConfig> {
        let metadata = Metadata {
            id: "abc".into(),
            hostname: "node-1".into(),
            address: [10, 0, 0, 5].into(),
        };
        CloudConfig::parse(
            &format!("## template: jinja\n#cloud-config\n{body}"),
            &metadata,
        )
    }

    #[test]
    fn renders_jinja_template() {
        let config = parse(
            r#"
runcmd:
- echo {{ ds.meta_data.local_hostname }} {{ds.meta_data["instance-id"]}} {% raw %}{{ kept }}{% endraw %}{# dropped #}.
{% for part in local_hostname.split("-") %}
- echo {{ part | upper }}
{% endfor %}
"#,
        )
        .unwrap();
        let commands: Vec<_> = config.runcmd.iter().map(CommandEntry::to_shell).collect();
        assert_eq!(
            commands,
            ["echo node-1 abc {{ kept }}.", "echo NODE", "echo 1"]
        );
    }

    #[test]
    fn quotes_argument_lists() {
        let config = parse(r#"runcmd: [[echo, "it's $HOME"]]"#).unwrap();
        assert_eq!(config.runcmd[0].to_shell(), r"'echo' 'it'\''s $HOME'");
    }

    #[test]
    fn decodes_gzip_base64_content() {
        let body = r#"write_files: [{path: /a, encoding: gzip+base64, content: "H4sIAAAAAAAAA8vIBACsKpPYAgAAAA==\n"}]"#;
        assert_eq!(
            parse(body).unwrap().write_files[0]
                .decode_content()
                .unwrap(),
            b"hi"
        );
    }

    #[test]
    fn parses_quoted_and_unquoted_permissions() {
        let config = parse(
            r#"write_files: [{path: /a, permissions: "0600"}, {path: /b, permissions: 0755}]"#,
        )
        .unwrap();
        let modes: Vec<_> = config
            .write_files
            .iter()
            .map(|file| file.parse_mode().unwrap())
            .collect();
        assert_eq!(modes, [0o600, 0o755]);
    }

    #[test]
    fn orders_deferred_files_last() {
        let config = parse("write_files: [{path: /a, defer: true}, {path: /b}]").unwrap();
        assert_eq!(config.write_files[1].path, "/a");
    }

    #[test]
    fn accepts_ntp_section() {
        assert!(parse("ntp: {enabled: true}").is_ok());
    }

    fn get_error(body: &str) -> String {
        parse(body).err().unwrap().to_string()
    }

    #[test]
    fn error_identifies_unsupported_input() {
        assert!(get_error("fs_setup: []").contains("fs_setup"));
        assert!(get_error("runcmd:\n- echo {{ ds.meta_data.region }}").starts_with("line 4 "));
        assert!(get_error("runcmd:\n- echo ${#a[@]}").contains("invalid Jinja"));
    }

    #[test]
    fn error_does_not_quote_user_data() {
        assert!(!get_error("runcmd:\n- echo {{ 1 | hunter2 }}").contains("hunter2"));
        assert!(!get_error("write_files: hunter2").contains("hunter2"));
    }
}
