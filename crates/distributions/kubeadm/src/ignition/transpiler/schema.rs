//! The fields of a Container Linux Config, and the decoder that checks YAML against them.

use capyard_api::FieldPath;
use capyard_manifest::{YamlContent, YamlEntry, YamlNode, find_closest_match};
use serde_json::Value;

use self::Type::{Boolean, Bytes, Integer, List, Object, Text, Unsupported};
use super::report::Report;
use super::source_map::SourceMap;
use crate::ignition::entries::{decode_base64, encode_data_url};

/// The fields of an object, in groups, so that objects can share a group.
type FieldGroups = &'static [&'static [Field]];
type Field = (&'static str, Type);

#[derive(Clone, Copy)]
enum Type {
    /// Any scalar, as it is written.
    Text,
    /// Text, or base64 with the tag `!!binary`. It is decoded to a data URL, or to null if empty.
    Bytes,
    Integer,
    Boolean,
    List(&'static Type),
    Object(FieldGroups),
    Unsupported,
}

const TEXT_LIST: Type = List(&Text);

#[rustfmt::skip]
const CONFIG: Type = {
    const VERIFICATION: Field = ("verification", Object(&[&[("hash", Object(&[&[("function", Text), ("sum", Text)]]))]]));
    const REFERENCE: Type = Object(&[&[("source", Text), VERIFICATION]]);
    const IGNITION: Type = Object(&[&[
        ("config", Object(&[&[("append", List(&REFERENCE)), ("replace", REFERENCE)]])),
        ("timeouts", Object(&[&[("http_response_headers", Integer), ("http_total", Integer)]])),
        ("security", Object(&[&[("tls", Object(&[&[("certificate_authorities", List(&REFERENCE))]]))]])),
    ]]);

    const PARTITION: Type = Object(&[&[
        ("label", Text), ("number", Integer), ("size", Text), ("start", Text), ("guid", Text), ("type_guid", Text),
    ]]);
    const MOUNT: Type = Object(&[&[
        ("device", Text), ("format", Text), ("wipe_filesystem", Boolean), ("label", Text), ("uuid", Text), ("options", TEXT_LIST),
        ("create", Object(&[&[("force", Boolean), ("options", TEXT_LIST)]])),
    ]]);
    const OWNER: Type = Object(&[&[("id", Integer), ("name", Text)]]);
    const NODE_FIELDS: &[Field] = &[("filesystem", Text), ("path", Text), ("user", OWNER), ("group", OWNER), ("overwrite", Boolean)];
    const CONTENTS: Type = Object(&[&[
        ("inline", Bytes), ("local", Text), ("remote", Object(&[&[("url", Text), ("compression", Text), VERIFICATION]])),
    ]]);
    const STORAGE: Type = Object(&[&[
        ("disks", List(&Object(&[&[("device", Text), ("wipe_table", Boolean), ("partitions", List(&PARTITION))]]))),
        ("raid", List(&Object(&[&[("name", Text), ("level", Text), ("devices", TEXT_LIST), ("spares", Integer), ("options", TEXT_LIST)]]))),
        ("filesystems", List(&Object(&[&[("name", Text), ("mount", MOUNT), ("path", Text)]]))),
        ("files", List(&Object(&[NODE_FIELDS, &[("mode", Integer), ("append", Boolean), ("contents", CONTENTS)]]))),
        ("directories", List(&Object(&[NODE_FIELDS, &[("mode", Integer)]]))),
        ("links", List(&Object(&[NODE_FIELDS, &[("target", Text), ("hard", Boolean)]]))),
    ]]);

    const UNIT_FIELDS: &[Field] = &[
        ("name", Text), ("contents", Text), ("dropins", List(&Object(&[&[("name", Text), ("contents", Text)]]))),
    ];
    const SYSTEMD_UNIT: Type = Object(&[UNIT_FIELDS, &[("enable", Boolean), ("enabled", Boolean), ("mask", Boolean)]]);

    const ACCOUNT_FIELDS: &[Field] = &[
        ("uid", Integer), ("gecos", Text), ("home_dir", Text), ("no_create_home", Boolean), ("primary_group", Text),
        ("groups", TEXT_LIST), ("no_user_group", Boolean), ("system", Boolean), ("no_log_init", Boolean), ("shell", Text),
    ];
    const USER: Type = Object(&[ACCOUNT_FIELDS, &[
        ("name", Text), ("password_hash", Text), ("ssh_authorized_keys", TEXT_LIST), ("create", Object(&[ACCOUNT_FIELDS])),
    ]]);
    const GROUP: Type = Object(&[&[("name", Text), ("gid", Integer), ("password_hash", Text), ("system", Boolean)]]);

    Object(&[&[
        ("version", Integer),
        ("ignition", IGNITION),
        ("storage", STORAGE),
        ("systemd", Object(&[&[("units", List(&SYSTEMD_UNIT))]])),
        ("networkd", Object(&[&[("units", List(&Object(&[UNIT_FIELDS])))]])),
        ("passwd", Object(&[&[("users", List(&USER)), ("groups", List(&GROUP))]])),
        ("docker", Object(&[&[("flags", TEXT_LIST)]])),
        ("update", Object(&[&[
            ("group", Text), ("server", Text), ("pcr_policy_server", Text), ("download_user", Text), ("download_password", Text),
            ("machine_alias", Text),
        ]])),
        ("locksmith", Object(&[&[
            ("reboot_strategy", Text), ("window_start", Text), ("window_length", Text), ("group", Text), ("etcd_endpoints", Text),
            ("etcd_cafile", Text), ("etcd_certfile", Text), ("etcd_keyfile", Text),
        ]])),
        ("etcd", Unsupported),
        ("flannel", Unsupported),
    ]])
};

/// Decodes `root` to JSON in which each value is null or has its field's type. Unknown fields are
/// reported and omitted.
pub(super) fn decode_config(root: &YamlNode, source_map: &SourceMap, report: &mut Report) -> Value {
    Decoder { source_map, report }.decode_node(root, CONFIG, &FieldPath::default())
}

struct Decoder<'a, 'b> {
    source_map: &'a SourceMap,
    report: &'a mut Report<'b>,
}

impl Decoder<'_, '_> {
    fn decode_node(&mut self, node: &YamlNode, field_type: Type, path: &FieldPath) -> Value {
        let value = match (field_type, &node.content) {
            (_, YamlContent::Scalar(Value::Null)) => Some(Value::Null),
            (Unsupported, _) => {
                self.report.add_unsupported(path);
                Some(Value::Null)
            }
            (Boolean, YamlContent::Scalar(value)) if value.is_boolean() => Some(value.clone()),
            (Integer, YamlContent::Scalar(value)) if value.is_i64() => Some(value.clone()),
            (Text, _) => self
                .decode_scalar(node)
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .map(Value::from),
            (Bytes, _) => self
                .decode_scalar(node)
                .map(|bytes| (!bytes.is_empty()).then(|| encode_data_url(&bytes)).into()),
            (List(item_type), YamlContent::List(items)) => {
                let decode_item =
                    |(index, item)| self.decode_node(item, *item_type, &path.index(index));
                Some(items.iter().enumerate().map(decode_item).collect())
            }
            (Object(groups), YamlContent::Map(entries)) => {
                Some(self.decode_object(entries, groups, path))
            }
            _ => None,
        };
        value.unwrap_or_else(|| {
            let help = match field_type {
                Text | Bytes => "write a string, or valid base64 after !!binary",
                Integer => "write an integer without quotes",
                Boolean => "write true or false without quotes",
                List(_) => "write a list",
                Object(_) | Unsupported => "write a map",
            };
            self.report.has_type_error = true;
            self.report.add_error(path, "has the wrong type", help);
            Value::Null
        })
    }

    /// Returns the bytes of a scalar, or `None` for a list, a map or invalid base64.
    fn decode_scalar(&self, node: &YamlNode) -> Option<Vec<u8>> {
        let YamlContent::Scalar(value) = &node.content else {
            return None;
        };
        let text = node.source_text.as_deref().or(value.as_str())?;
        if self.source_map.is_binary(text) {
            decode_base64(text)
        } else {
            Some(text.into())
        }
    }

    fn decode_object(
        &mut self,
        entries: &[YamlEntry],
        groups: FieldGroups,
        path: &FieldPath,
    ) -> Value {
        let fields = groups.concat();
        let mut object = serde_json::Map::new();
        for YamlEntry { key, value, .. } in entries {
            let path = path.key(key);
            if let Some((_, field_type)) = fields.iter().find(|(name, _)| name == key) {
                object.insert(key.clone(), self.decode_node(value, *field_type, &path));
            } else {
                let help = find_closest_match(key, fields.iter().map(|(name, _)| *name))
                    .map_or("remove the field".into(), |name| {
                        format!("did you mean {name}?")
                    });
                self.report
                    .add_warning(&path, "is not a field of a Container Linux Config", &help);
            }
        }
        object.into()
    }
}
