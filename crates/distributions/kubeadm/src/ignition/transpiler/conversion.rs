//! Converts a decoded Container Linux Config to the fields of an Ignition config.

use std::sync::LazyLock;

use capyard_api::FieldPath;
use capyard_api::json::{as_str_or_empty, iter_items};
use regex::Regex;
use serde_json::{Value, json};

use crate::ignition::entries::{
    DEFAULT_FILE_MODE, ROOT_FILESYSTEM, build_file_entry, encode_data_url,
};

const DEFAULT_DIRECTORY_MODE: u32 = 0o755;

/// The fields of `update`, each with its variable in update.conf.
const UPDATE_VARIABLES: [(&str, &str); 6] = [
    ("group", "GROUP"),
    ("server", "SERVER"),
    ("pcr_policy_server", "PCR_POLICY_SERVER"),
    ("download_user", "DOWNLOAD_USER"),
    ("download_password", "DOWNLOAD_PASSWORD"),
    ("machine_alias", "MACHINE_ALIAS"),
];

/// The fields of `locksmith`, each with its variable in update.conf.
const LOCKSMITH_VARIABLES: [(&str, &str); 8] = [
    ("reboot_strategy", "REBOOT_STRATEGY"),
    ("window_start", "LOCKSMITHD_REBOOT_WINDOW_START"),
    ("window_length", "LOCKSMITHD_REBOOT_WINDOW_LENGTH"),
    ("group", "LOCKSMITHD_GROUP"),
    ("etcd_endpoints", "LOCKSMITHD_ENDPOINT"),
    ("etcd_cafile", "LOCKSMITHD_ETCD_CAFILE"),
    ("etcd_certfile", "LOCKSMITHD_ETCD_CERTFILE"),
    ("etcd_keyfile", "LOCKSMITHD_ETCD_KEYFILE"),
];

/// Converts `source`, which has the types of the schema. Unset fields of the result may be null.
pub(super) fn convert_config(source: Value) -> Value {
    let mut config = Value::from_iter(
        ["ignition", "storage", "systemd", "networkd", "passwd"]
            .map(|section| (section, convert_fields(&source[section]))),
    );
    for (list, default_mode) in [
        ("storage.files", Some(DEFAULT_FILE_MODE)),
        ("storage.directories", Some(DEFAULT_DIRECTORY_MODE)),
        ("storage.links", None),
    ] {
        for node in iter_items_mut(&mut config, list) {
            if as_str_or_empty(&node["filesystem"]).is_empty() {
                node["filesystem"] = ROOT_FILESYSTEM.into();
            }
            if node["mode"].is_null() {
                node["mode"] = default_mode.into();
            }
        }
    }
    for file in iter_items_mut(&mut config, "storage.files") {
        file["contents"] = convert_contents(&file["contents"]);
    }
    // The order is that of upstream's transpiler, in which a later entry takes precedence.
    if let Some(unit) = build_docker_unit(&source["docker"]) {
        let units = &mut config["systemd"]["units"];
        *units = [&unit]
            .into_iter()
            .chain(iter_items(units))
            .cloned()
            .collect();
    }
    if let Some(file) = build_update_file(&source) {
        let files = &mut config["storage"]["files"];
        *files = iter_items(files).chain([&file]).cloned().collect();
    }
    config
}

fn iter_items_mut<'a>(
    config: &'a mut Value,
    path: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    FieldPath::from(path)
        .get_mut(config)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

/// Converts each field by its name, at any depth, and removes null list items.
fn convert_fields(value: &Value) -> Value {
    match value {
        Value::Array(items) => items
            .iter()
            .filter(|item| !item.is_null())
            .map(convert_fields)
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| convert_field(name, value))
            .collect(),
        scalar => scalar.clone(),
    }
}

fn convert_field(name: &str, value: &Value) -> (String, Value) {
    match name {
        "size" | "start" => (
            format!("{name}MiB"),
            value.as_str().and_then(parse_mebibytes).into(),
        ),
        "type_guid" => (
            "typeGuid".into(),
            value.as_str().map(resolve_type_guid).into(),
        ),
        "hash" => {
            let [function, sum] = ["function", "sum"].map(|name| as_str_or_empty(&value[name]));
            let is_complete = !function.is_empty() && !sum.is_empty();
            (
                name.into(),
                is_complete.then(|| format!("{function}-{sum}")).into(),
            )
        }
        _ => (to_camel_case(name), convert_fields(value)),
    }
}

fn to_camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut result = words.next().unwrap_or_default().to_owned();
    for (initial, rest) in words.filter_map(|word| word.split_at_checked(1)) {
        result += &initial.to_ascii_uppercase();
        result += rest;
    }
    result
}

fn convert_contents(contents: &Value) -> Value {
    let remote = &contents["remote"];
    let source = [&contents["inline"], &remote["url"]]
        .into_iter()
        .map(as_str_or_empty)
        .find(|url| !url.is_empty());
    json!({
        "source": source.map_or_else(|| encode_data_url(&[]), Into::into),
        "compression": remote["compression"],
        "verification": remote["verification"],
    })
}

fn build_docker_unit(docker: &Value) -> Option<Value> {
    docker.as_object()?;
    let flags: Vec<_> = iter_items(&docker["flags"])
        .filter_map(Value::as_str)
        .collect();
    let contents = format!("[Service]\nEnvironment=\"DOCKER_OPTS={}\"", flags.join(" "));
    Some(
        json!({ "name": "docker.service", "enable": true, "dropins": [{ "name": "20-clct-docker.conf", "contents": contents }] }),
    )
}

fn build_update_file(source: &Value) -> Option<Value> {
    let update_lines = UPDATE_VARIABLES.iter().filter_map(|(field, variable)| {
        let value = source["update"][field]
            .as_str()
            .filter(|value| !value.is_empty())?;
        let value = if *field == "group" {
            value.to_lowercase()
        } else {
            value.into()
        };
        Some(format!("{variable}={value}\n"))
    });
    let locksmith_lines = LOCKSMITH_VARIABLES.iter().filter_map(|(field, variable)| {
        let value = source["locksmith"][field].as_str()?;
        Some(format!("{variable}={value:?}\n"))
    });
    let content: String = update_lines.chain(locksmith_lines).collect();
    (!content.is_empty())
        .then(|| build_file_entry("/etc/coreos/update.conf", DEFAULT_FILE_MODE, content))
}

/// Returns the GUID of the partition type that `name` denotes, or else `name`.
pub(super) fn resolve_type_guid(name: &str) -> &str {
    match name {
        "raid_containing_root" => "be9067b9-ea49-4f15-b4f6-f36f8c9e1818",
        "linux_filesystem_data" => "0fc63daf-8483-4772-8e79-3d69d8477de4",
        "swap_partition" => "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f",
        "raid_partition" => "a19d880f-05fc-4d3b-a006-743f0f84911e",
        guid => guid,
    }
}

/// Parses a size such as `1.5GiB` or `1GB512MB`, in which every unit is a power of 1024. Returns
/// `None` unless it is a whole number of mebibytes.
pub(super) fn parse_mebibytes(text: &str) -> Option<u64> {
    static TERM_PATTERN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^([0-9.]+)(?:([KMGTPE])i?)?B").ok());
    if text == "0" {
        return Some(0);
    }
    let mut rest = text;
    let mut mebibytes = 0.0;
    loop {
        let term = TERM_PATTERN.as_ref()?.captures(rest)?;
        let exponent = term
            .get(2)
            .map_or(Some(0), |prefix| " KMGTPE".find(prefix.as_str()))?;
        mebibytes += term[1].parse::<f64>().ok()? * 1024_f64.powi(exponent as i32 - 2);
        rest = &rest[term[0].len()..];
        if rest.is_empty() {
            // The size in bytes must fit in an i64.
            return (mebibytes.fract() == 0.0 && mebibytes < 2_f64.powi(43))
                .then_some(mebibytes as u64);
        }
    }
}
