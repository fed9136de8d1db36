//! Ignition's constraints on single values, for both a KubeadmConfig's fields and its
//! `additionalConfig`. A violation never quotes the value, which may be a credential.

use std::sync::LazyLock;

use regex::Regex;

use super::entries::decode_base64;

/// The largest file mode, which includes the setuid, setgid and sticky bits.
pub(super) const MAX_MODE: u32 = 0o7777;
/// Ignition's unit parser rejects a line of this many bytes.
const UNIT_LINE_LIMIT_BYTES: usize = 2048;

/// The file systems that Ignition creates, each with its maximum label length in bytes.
const FILESYSTEM_FORMATS: [(&str, usize); 5] = [
    ("ext4", 16),
    ("btrfs", 256),
    ("xfs", 12),
    ("swap", 15),
    ("vfat", 11),
];

/// Why a value is invalid.
pub(super) struct Violation {
    /// The predicate of a sentence whose subject is the field.
    pub reason: String,
    pub help: String,
}

pub(super) type CheckResult = Result<(), Violation>;

/// Returns a violation with `reason` and `help` unless `is_valid`.
pub(super) fn ensure_valid(is_valid: bool, reason: &str, help: &str) -> CheckResult {
    if is_valid {
        return Ok(());
    }
    Err(Violation {
        reason: reason.into(),
        help: help.into(),
    })
}

pub(super) fn check_absolute_path(path: &str) -> CheckResult {
    ensure_valid(
        path.starts_with('/'),
        "is not an absolute path",
        "set a path that starts with /",
    )
}

/// Checks a value that becomes part of one line of a unit or a configuration file.
pub(super) fn check_single_line(text: &str) -> CheckResult {
    ensure_valid(
        !text.contains(char::is_control) && !text.trim_end().ends_with('\\'),
        "has a control character or a trailing backslash",
        "write the value on one line",
    )
}

pub(super) fn check_choice(value: &str, choices: &[&str]) -> CheckResult {
    let help = format!("use one of {}", choices.join(", "));
    ensure_valid(
        choices.contains(&value),
        "is not supported by Ignition",
        &help,
    )
}

pub(super) fn check_filesystem_format(format: &str) -> CheckResult {
    check_choice(format, &FILESYSTEM_FORMATS.map(|(name, _)| name))
}

pub(super) fn check_filesystem_label(format: &str, label: &str) -> CheckResult {
    let limit = FILESYSTEM_FORMATS.iter().find(|(name, _)| *name == format);
    limit.map_or(Ok(()), |(_, max_bytes)| {
        ensure_valid(
            label.len() <= *max_bytes,
            &format!("exceeds the {max_bytes} bytes that {format} allows"),
            "shorten the label",
        )
    })
}

/// Checks a partition's GUID or type GUID, which may be empty.
pub(super) fn check_guid(guid: &str) -> CheckResult {
    let is_guid = guid.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && guid
            .bytes()
            .all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    ensure_valid(
        guid.is_empty() || is_guid,
        "is not a GUID",
        "write it as 01234567-89ab-cdef-0123-456789abcdef",
    )
}

/// Checks the URL of a file, a config or a CA, which may be empty.
pub(super) fn check_url(url: &str) -> CheckResult {
    static DATA_PATTERN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r##"^[!-~&&[^<>#"{}|\\^`\[\]]]*$"##).ok());
    if url.is_empty() {
        return Ok(());
    }
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    ensure_valid(
        ["http", "https", "tftp", "s3", "oem", "data"].contains(&scheme.as_str()),
        "has no URL scheme that Ignition supports",
        "use http, https, tftp, s3, oem or data",
    )?;
    let is_well_formed = if scheme == "data" {
        rest.split_once(',').is_some_and(|(media_type, data)| {
            if media_type.ends_with(";base64") {
                decode_base64(data).is_some()
            } else {
                has_valid_escapes(data)
                    && DATA_PATTERN
                        .as_ref()
                        .is_none_or(|pattern| pattern.is_match(data))
            }
        })
    } else {
        let location = rest.split('?').next().unwrap_or_default();
        let authority = location
            .strip_prefix("//")
            .and_then(|text| text.split('/').next());
        has_valid_escapes(location) && !authority.unwrap_or_default().contains([' ', '{', '}'])
    };
    ensure_valid(
        is_well_formed && !url.contains(char::is_control),
        "is not a valid URL",
        "correct the URL, and percent-encode its special characters",
    )
}

fn has_valid_escapes(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| {
        rest.get(..2)
            .is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
    })
}

/// Checks the syntax of a systemd or networkd unit. Text before the first section is ignored.
pub(super) fn check_unit_syntax(contents: &str) -> CheckResult {
    let mut is_in_section = false;
    let mut is_continuation = false;
    for (index, line) in contents.lines().enumerate() {
        if std::mem::replace(&mut is_continuation, line.ends_with('\\')) {
            continue;
        }
        let line = line.trim();
        let is_valid = if line.starts_with('[') {
            is_in_section = true;
            line.find(']') == Some(line.len() - 1)
        } else {
            !is_in_section || line.is_empty() || line.starts_with(['#', ';']) || line.contains('=')
        };
        ensure_valid(
            is_valid && line.len() < UNIT_LINE_LIMIT_BYTES,
            &format!("has invalid unit syntax in its line {}", index + 1),
            &format!(
                "write [Section], Key=value or a comment, in fewer than {UNIT_LINE_LIMIT_BYTES} bytes"
            ),
        )?;
    }
    Ok(())
}

/// Parses a file's `permissions`, which are octal.
pub(super) fn parse_permissions(text: &str) -> Option<u32> {
    let digits = text.trim().trim_start_matches("0o");
    u32::from_str_radix(digits, 8)
        .ok()
        .filter(|mode| *mode <= MAX_MODE)
}
