//! The validation rules of a decoded Container Linux Config: the transpiler's and Ignition's.

use capyard_api::FieldPath;
use capyard_api::conversion::parse_duration_seconds;
use capyard_api::json::{as_str_or_empty, has_content, iter_items};
use serde_json::Value;

use super::conversion::{parse_mebibytes, resolve_type_guid};
use super::report::Report;
use crate::ignition::constraints::{
    CheckResult, MAX_MODE, check_absolute_path, check_choice, check_filesystem_format,
    check_filesystem_label, check_guid, check_single_line, check_unit_syntax, check_url,
    ensure_valid,
};
use crate::ignition::entries::ROOT_FILESYSTEM;

const SYSTEMD_UNIT_TYPES: &[&str] = &[
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];
const NETWORKD_UNIT_TYPES: &[&str] = &["link", "netdev", "network"];
const NON_REDUNDANT_RAID_LEVELS: &[&str] = &["linear", "raid0", "0", "stripe"];
const REDUNDANT_RAID_LEVELS: &[&str] = &[
    "raid1", "1", "mirror", "raid4", "4", "raid5", "5", "raid6", "6", "raid10", "10",
];
const SHA512_HEX_LENGTH: usize = 128;
const MAX_PARTITION_LABEL_BYTES: usize = 36;

/// A value in the config, which is null if absent, and its path.
struct Field<'a> {
    value: &'a Value,
    path: FieldPath,
}

impl<'a> Field<'a> {
    fn get(&self, relative_path: &str) -> Self {
        Self {
            value: FieldPath::from(relative_path).get(self.value),
            path: self.path.join(relative_path),
        }
    }

    /// Returns the items of the list at `relative_path` that are not null.
    fn list_items(&self, relative_path: &str) -> Vec<Self> {
        let list = self.get(relative_path);
        iter_items(list.value)
            .enumerate()
            .filter(|(_, value)| !value.is_null())
            .map(|(index, value)| Self {
                value,
                path: list.path.index(index),
            })
            .collect()
    }

    fn as_str(&self) -> &'a str {
        as_str_or_empty(self.value)
    }

    fn is_present(&self) -> bool {
        !self.value.is_null()
    }

    /// Whether the value is other than null, false or empty.
    fn is_set(&self) -> bool {
        has_content(self.value) && *self.value != false
    }

    fn check_text(&self, report: &mut Report, check: impl FnOnce(&str) -> CheckResult) {
        report.add_violation(&self.path, check(self.as_str()));
    }

    /// Reports this field if `has_conflict` with the field `other_name`.
    fn check_conflict(&self, report: &mut Report, has_conflict: bool, other_name: &str) {
        if has_conflict {
            report.add_error(
                &self.path,
                &format!("conflicts with `{other_name}`"),
                "remove one of the two fields",
            );
        }
    }
}

pub(super) fn validate_config(config: &Value, report: &mut Report) {
    let root = Field {
        value: config,
        path: FieldPath::default(),
    };
    if config["version"]
        .as_i64()
        .is_some_and(|version| version != 0)
    {
        report.add_error(&"version".into(), "is not 0", "remove the field");
    }
    let references = root
        .list_items("ignition.config.append")
        .into_iter()
        .chain([root.get("ignition.config.replace")])
        .chain(root.list_items("ignition.security.tls.certificate_authorities"));
    for reference in references {
        reference.get("source").check_text(report, check_url);
        validate_hash(&reference, report);
    }
    validate_storage(&root.get("storage"), report);
    for unit in root.list_items("systemd.units") {
        validate_unit(&unit, SYSTEMD_UNIT_TYPES, report);
    }
    for unit in root.list_items("networkd.units") {
        validate_unit(&unit, NETWORKD_UNIT_TYPES, report);
    }
    for user in root.list_items("passwd.users") {
        validate_user(&user, report);
    }
    for gid in root
        .list_items("passwd.groups")
        .iter()
        .map(|group| group.get("gid"))
    {
        if gid.value.as_i64().is_some_and(i64::is_negative) {
            report.add_error(&gid.path, "is negative", "use a group ID of 0 or more");
        }
    }
    for flag in root.list_items("docker.flags") {
        flag.check_text(report, check_single_line);
    }
    validate_update(&root.get("update"), report);
    validate_locksmith(&root.get("locksmith"), report);
}

fn validate_hash(resource: &Field, report: &mut Report) {
    let [function, sum] =
        ["function", "sum"].map(|name| resource.get("verification.hash").get(name));
    if function.is_set() && sum.is_set() {
        function.check_text(report, |name| check_choice(name, &["sha512"]));
        sum.check_text(report, |sum| {
            ensure_valid(
                sum.len() == SHA512_HEX_LENGTH,
                "is not a SHA-512 digest",
                "write the output of sha512sum",
            )
        });
    }
}

fn validate_storage(storage: &Field, report: &mut Report) {
    for disk in storage.list_items("disks") {
        validate_disk(&disk, report);
    }
    for array in storage.list_items("raid") {
        validate_raid(&array, report);
    }
    let mut filesystem_names = vec![ROOT_FILESYSTEM];
    for filesystem in storage.list_items("filesystems") {
        let name = filesystem.get("name");
        if filesystem_names.contains(&name.as_str()) {
            report.add_warning(
                &name.path,
                "shadows an earlier file system",
                "use another name",
            );
        }
        filesystem_names.push(name.as_str());
        validate_filesystem(&filesystem, report);
    }
    for list in ["files", "directories", "links"] {
        for node in storage.list_items(list) {
            validate_node(&node, &filesystem_names, report);
            if list != "links" {
                validate_mode(&node.get("mode"), report);
            }
        }
    }
    for file in storage.list_items("files") {
        validate_file(&file, report);
    }
}

fn validate_disk(disk: &Field, report: &mut Report) {
    disk.get("device").check_text(report, check_absolute_path);
    let mut numbers = Vec::new();
    for partition in disk.list_items("partitions") {
        let number = partition.get("number");
        if number.is_present() && *number.value != 0 && numbers.contains(&number.value) {
            report.add_error(
                &number.path,
                "is the number of an earlier partition",
                "use another number",
            );
        }
        numbers.push(number.value);
        for dimension in ["size", "start"] {
            partition.get(dimension).check_text(report, |text| {
                let is_valid = text.is_empty() || parse_mebibytes(text).is_some();
                ensure_valid(
                    is_valid,
                    "is not a multiple of 1MiB",
                    "write a size such as 512MiB or 10GiB",
                )
            });
        }
        partition.get("guid").check_text(report, check_guid);
        partition
            .get("type_guid")
            .check_text(report, |text| check_guid(resolve_type_guid(text)));
        let label = partition.get("label");
        if label.as_str().len() > MAX_PARTITION_LABEL_BYTES {
            report.add_error(
                &label.path,
                &format!("exceeds {MAX_PARTITION_LABEL_BYTES} bytes"),
                "shorten the label",
            );
        }
        if label.as_str().contains(':') {
            report.add_warning(&label.path, "is truncated at its colon", "remove the colon");
        }
    }
}

fn validate_raid(array: &Field, report: &mut Report) {
    let (level, spares) = (array.get("level"), array.get("spares"));
    level.check_text(report, |level| {
        check_choice(
            level,
            &[NON_REDUNDANT_RAID_LEVELS, REDUNDANT_RAID_LEVELS].concat(),
        )
    });
    let has_spares = spares.is_present() && *spares.value != 0;
    spares.check_conflict(
        report,
        has_spares && NON_REDUNDANT_RAID_LEVELS.contains(&level.as_str()),
        "level",
    );
    for device in array.list_items("devices") {
        device.check_text(report, check_absolute_path);
    }
}

fn validate_filesystem(filesystem: &Field, report: &mut Report) {
    let (mount, path) = (filesystem.get("mount"), filesystem.get("path"));
    path.check_conflict(report, path.is_present() && mount.is_present(), "mount");
    if !mount.is_present() {
        return path.check_text(report, check_absolute_path);
    }
    let format = mount.get("format");
    format.check_text(report, check_filesystem_format);
    mount.get("device").check_text(report, check_absolute_path);
    mount.get("label").check_text(report, |label| {
        check_filesystem_label(format.as_str(), label)
    });
    validate_create_field(&mount, ["wipe_filesystem", "options"], report);
}

/// Validates the deprecated field `create` of `parent`, which excludes `replacement_fields`.
fn validate_create_field<'a>(
    parent: &Field,
    replacement_fields: impl IntoIterator<Item = &'a str>,
    report: &mut Report,
) {
    let create = parent.get("create");
    if create.is_present() {
        report.add_strict_error(
            &create.path,
            "is deprecated",
            "move its settings to the parent object",
        );
        for field in replacement_fields.into_iter().map(|name| parent.get(name)) {
            field.check_conflict(report, field.is_set(), "create");
        }
    }
}

/// Validates the fields that files, directories and links share.
fn validate_node(node: &Field, filesystem_names: &[&str], report: &mut Report) {
    node.get("path").check_text(report, check_absolute_path);
    let filesystem = node.get("filesystem");
    if filesystem.is_set() && !filesystem_names.contains(&filesystem.as_str()) {
        report.add_strict_error(
            &filesystem.path,
            "is not in storage.filesystems",
            "define the file system",
        );
    }
    for owner in [node.get("user"), node.get("group")] {
        let name = owner.get("name");
        name.check_conflict(report, name.is_set() && owner.get("id").is_present(), "id");
    }
}

fn validate_mode(mode: &Field, report: &mut Report) {
    let help = "set an octal mode with a leading zero, such as 0644";
    match mode.value.as_i64() {
        None => report.add_strict_error(&mode.path, "is not set", help),
        Some(bits) if (0..=i64::from(MAX_MODE)).contains(&bits) => {}
        Some(_) => report.add_error(&mode.path, "is not a file mode", help),
    }
}

fn validate_file(file: &Field, report: &mut Report) {
    let append = file.get("append");
    append.check_conflict(
        report,
        append.is_set() && file.get("overwrite").is_set(),
        "overwrite",
    );
    let local = file.get("contents.local");
    if local.is_set() {
        report.add_error(
            &local.path,
            "needs a directory of files, which a controller lacks",
            "use `inline` or `remote`",
        );
    }
    let remote = file.get("contents.remote");
    let (url, compression) = (remote.get("url"), remote.get("compression"));
    url.check_conflict(
        report,
        url.is_set() && file.get("contents.inline").is_set(),
        "inline",
    );
    url.check_text(report, check_url);
    if compression.is_set() {
        compression.check_text(report, |name| check_choice(name, &["gzip"]));
    }
    validate_hash(&remote, report);
}

fn validate_unit(unit: &Field, unit_types: &[&str], report: &mut Report) {
    validate_unit_file(unit, unit_types, report);
    for drop_in in unit.list_items("dropins") {
        validate_unit_file(&drop_in, &["conf"], report);
    }
    let contents = unit.get("contents");
    if (unit.get("enable").is_set() || unit.get("enabled").is_set())
        && contents.as_str().contains('=')
        && !contents
            .as_str()
            .lines()
            .any(|line| line.trim() == "[Install]")
    {
        report.add_warning(
            &contents.path,
            "has no [Install] section, so enabling the unit has no effect",
            "add [Install] with WantedBy=multi-user.target",
        );
    }
}

fn validate_unit_file(file: &Field, extensions: &[&str], report: &mut Report) {
    file.get("contents").check_text(report, check_unit_syntax);
    file.get("name").check_text(report, |name| {
        let is_valid = name
            .rsplit_once('.')
            .is_some_and(|(_, extension)| extensions.contains(&extension));
        ensure_valid(
            is_valid,
            "has no valid extension",
            &format!("end the name with .{}", extensions.join(", .")),
        )
    });
}

fn validate_user(user: &Field, report: &mut Report) {
    let names = user
        .value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys());
    let account_fields = names
        .map(String::as_str)
        .filter(|name| !["name", "password_hash", "ssh_authorized_keys", "create"].contains(name));
    validate_create_field(user, account_fields, report);
}

fn validate_update(update: &Field, report: &mut Report) {
    for name in update
        .value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
    {
        update.get(name).check_text(report, check_single_line);
    }
    let group = update.get("group");
    if update.is_present()
        && !update.get("server").is_set()
        && !["stable", "beta", "alpha"].contains(&group.as_str().to_lowercase().as_str())
    {
        report.add_strict_error(
            &group.path,
            "is not stable, beta or alpha",
            "use one of those groups, or set `server`",
        );
    }
}

fn validate_locksmith(locksmith: &Field, report: &mut Report) {
    let [strategy, start, length] =
        ["reboot_strategy", "window_start", "window_length"].map(|name| locksmith.get(name));
    if strategy.is_set() {
        strategy.check_text(report, |name| {
            check_choice(&name.to_lowercase(), &["reboot", "etcd-lock", "off"])
        });
    }
    if !start.is_set() && !length.is_set() {
        return;
    }
    start.check_text(report, |text| {
        let (day, time) = text.split_once(' ').unwrap_or(("sun", text));
        let is_valid = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
            .contains(&day.to_lowercase().as_str())
            && jiff::civil::Time::strptime("%H:%M", time.trim()).is_ok();
        ensure_valid(
            is_valid,
            "is not a time with an optional weekday",
            "write a value such as \"Thu 04:00\"",
        )
    });
    length.check_text(report, |text| {
        let is_valid = !text.is_empty() && parse_duration_seconds(text).is_some();
        ensure_valid(is_valid, "is not a duration", "write a value such as 1h30m")
    });
}
