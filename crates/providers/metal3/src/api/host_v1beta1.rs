//! The conversion rules between v1beta1 of BareMetalHost and HardwareData and their storage version,
//! v1alpha1. v1beta1 is the newer version, but the rules call any version that is not stored "older".

use capyard_api::Kind;
use capyard_api::conversion::ConversionRule;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

/// The Secret references of a host's spec, as pairs of the v1beta1 and the v1alpha1 field name.
const SECRET_FIELDS: [(&str, &str); 3] = [
    ("userDataName", "userData"),
    ("metaDataName", "metaData"),
    ("networkDataName", "networkData"),
];

/// Returns the rules for BareMetalHost.
pub(super) fn convert_host() -> Vec<ConversionRule> {
    // What v1beta1 lacks in one of these fields does not apply to a new value, as with the checksum
    // type of another image.
    let indivisible_paths = [
        "spec.consumerRef",
        "spec.image",
        "spec.userData",
        "spec.metaData",
        "spec.networkData",
        "status.lastAttemptedImage",
        "status.provisioning.image",
    ];
    let mut rules = vec![
        ConversionRule::nested("spec", convert_spec()),
        ConversionRule::nested("status", convert_status()),
    ];
    rules.extend(indivisible_paths.map(ConversionRule::indivisible));
    rules
}

/// Returns the rules for HardwareData.
pub(super) fn convert_hardware_data() -> Vec<ConversionRule> {
    let vendor_schema = json!({ "type": "string", "description": "The PCI vendor ID." });
    let nic = [
        ConversionRule::moved("deviceID", "model"),
        set_description("deviceID", "The PCI device ID."),
        ConversionRule::dropped("vendor", vendor_schema, None),
        ConversionRule::rewritten(join_nic_model, split_nic_model),
    ];
    let hardware = [
        ConversionRule::moved("cpu.threadCount", "cpu.count"),
        ConversionRule::nested("nics", nic),
    ];
    vec![ConversionRule::nested("spec.hardware", hardware)]
}

fn set_description(path: &'static str, description: &str) -> ConversionRule {
    ConversionRule::schema_keyword(path, "description", description.into())
}

fn remove_keyword(path: &'static str, keyword: &'static str) -> ConversionRule {
    ConversionRule::schema_keyword(path, keyword, Value::Null)
}

/// Replaces the field `name` with the result of `convert`, or removes it if that is `None`.
fn convert_field(fields: &mut Fields, name: &str, convert: impl FnOnce(Value) -> Option<Value>) {
    if let Some(value) = fields.remove(name).and_then(convert) {
        fields.insert(name.into(), value);
    }
}

fn convert_spec() -> Vec<ConversionRule> {
    let mut rules = vec![
        ConversionRule::added("firmware"),
        ConversionRule::added("hardwareProfile"),
        // As in upstream, a host that is created in v1beta1 has no default root device hints.
        ConversionRule::rewritten(
            |spec| drop(spec.insert("hardwareProfile".into(), "empty".into())),
            |_| {},
        ),
        convert_consumer_ref(),
        convert_image("image"),
        convert_hints("rootDeviceHints"),
        convert_raid(),
        ConversionRule::schema_keyword("taints", "x-kubernetes-list-type", "map".into()),
        ConversionRule::schema_keyword(
            "taints",
            "x-kubernetes-list-map-keys",
            json!(["key", "effect"]),
        ),
    ];
    rules.extend(convert_power_state(
        "online",
        &["poweredOn", "poweredOff"],
        "The desired power state.",
    ));
    rules.extend(convert_secret_references());
    rules
}

fn convert_status() -> Vec<ConversionRule> {
    let provisioning = [
        ConversionRule::moved("id", "ID"),
        ConversionRule::added("firmware"),
        convert_image("image"),
        convert_hints("rootDeviceHints"),
        convert_raid(),
    ];
    let mut rules = vec![
        ConversionRule::added("hardware"),
        ConversionRule::added("hardwareProfile"),
        ConversionRule::nested("provisioning", provisioning),
        convert_image("lastAttemptedImage"),
        ConversionRule::zero_if_absent("powerState", "unknown"),
    ];
    rules.extend(convert_power_state(
        "poweredOn",
        &["poweredOn", "poweredOff", "unknown"],
        "The last observed power state.",
    ));
    rules
}

/// Converts `powerState`, whose values are `states`, to the boolean field `flag_name`.
fn convert_power_state(
    flag_name: &'static str,
    states: &[&str],
    description: &str,
) -> [ConversionRule; 5] {
    const FIELD: &str = "powerState";
    let parse_state = |fields: &mut Fields| {
        convert_field(fields, FIELD, |state| match state.as_str() {
            Some("poweredOn") => Some(true.into()),
            Some("poweredOff") => Some(false.into()),
            _ => Some(state),
        });
    };
    let format_state = |fields: &mut Fields| {
        convert_field(fields, FIELD, |flag| match flag.as_bool() {
            Some(true) => Some("poweredOn".into()),
            Some(false) => Some("poweredOff".into()),
            None => Some(flag),
        });
    };
    [
        ConversionRule::moved(FIELD, flag_name),
        ConversionRule::rewritten(parse_state, format_state),
        ConversionRule::schema_keyword(FIELD, "type", "string".into()),
        ConversionRule::schema_keyword(FIELD, "enum", json!(states)),
        set_description(FIELD, description),
    ]
}

/// Converts the name of each Secret to a reference without a namespace.
fn convert_secret_references() -> impl Iterator<Item = ConversionRule> {
    let wrap_names = |spec: &mut Fields| {
        for (field, _) in SECRET_FIELDS {
            convert_field(spec, field, |name| {
                (name != "").then(|| json!({ "name": name }))
            });
        }
    };
    let unwrap_names = |spec: &mut Fields| {
        for (field, _) in SECRET_FIELDS {
            convert_field(spec, field, |reference| reference.get("name").cloned());
        }
    };
    let field_rules = SECRET_FIELDS
        .into_iter()
        .flat_map(|(field, reference_field)| {
            [
                ConversionRule::moved(field, reference_field),
                ConversionRule::schema_keyword(field, "type", "string".into()),
                remove_keyword(field, "properties"),
                remove_keyword(field, "x-kubernetes-map-type"),
            ]
        });
    field_rules.chain([ConversionRule::rewritten(wrap_names, unwrap_names)])
}

/// v1beta1 has only the consumer's API group. Like upstream, this stores it as `<group>/`.
fn convert_consumer_ref() -> ConversionRule {
    const FIELD: &str = "apiGroup";
    let append_separator = |reference: &mut Fields| {
        convert_field(reference, FIELD, |group| {
            Some(format!("{}/", group.as_str()?).into())
        });
    };
    let remove_version = |reference: &mut Fields| {
        convert_field(reference, FIELD, |api_version| {
            let (group, _) = Kind::split_api_version(api_version.as_str()?);
            (!group.is_empty()).then(|| group.into())
        });
    };
    ConversionRule::nested(
        "consumerRef",
        [
            ConversionRule::moved(FIELD, "apiVersion"),
            set_description(FIELD, "The API group of the referenced object."),
            ConversionRule::rewritten(append_separator, remove_version),
            ConversionRule::added("uid"),
            ConversionRule::added("resourceVersion"),
            ConversionRule::added("fieldPath"),
        ],
    )
}

/// v1beta1 has no `md5`, `vdi` or `vmdk`, so the field that has such a value is omitted.
fn convert_image(path: &'static str) -> ConversionRule {
    let remove_obsolete_values = |image: &mut Fields| {
        convert_field(image, "checksumType", |algorithm| {
            (algorithm != "md5").then_some(algorithm)
        });
        convert_field(image, "format", |format| {
            (format != "vdi" && format != "vmdk").then_some(format)
        });
    };
    ConversionRule::nested(
        path,
        [
            ConversionRule::rewritten(|_| {}, remove_obsolete_values),
            ConversionRule::schema_keyword(
                "checksumType",
                "enum",
                json!(["sha256", "sha512", "auto"]),
            ),
            set_description(
                "checksumType",
                "The checksum algorithm. The default is auto.",
            ),
            ConversionRule::schema_keyword("format", "enum", json!(["raw", "qcow2", "live-iso"])),
        ],
    )
}

fn convert_hints(path: &'static str) -> ConversionRule {
    ConversionRule::nested(
        path,
        [
            ConversionRule::moved("devicePath", "deviceName"),
            ConversionRule::moved("modelContains", "model"),
            ConversionRule::moved("vendorContains", "vendor"),
        ],
    )
}

fn convert_raid() -> ConversionRule {
    ConversionRule::nested("raid.softwareRAIDVolumes", [convert_hints("physicalDisks")])
}

/// Prefixes `deviceID` with `vendor` and a space, which is the format of v1alpha1's `model`.
fn join_nic_model(nic: &mut Fields) {
    let get_text = |name: &str| nic.get(name).and_then(Value::as_str).unwrap_or_default();
    if !get_text("vendor").is_empty() {
        let model = format!("{} {}", get_text("vendor"), get_text("deviceID"));
        nic.insert("deviceID".into(), model.into());
    }
}

/// Reverses [`join_nic_model`]. A model without a space is a device ID.
fn split_nic_model(nic: &mut Fields) {
    let model = nic.get("deviceID").cloned().unwrap_or_default();
    let Some((vendor, device_id)) = model.as_str().and_then(|model| model.split_once(' ')) else {
        return;
    };
    nic.remove("deviceID");
    for (name, id) in [("vendor", vendor), ("deviceID", device_id)] {
        if !id.is_empty() {
            nic.insert(name.into(), id.into());
        }
    }
}
