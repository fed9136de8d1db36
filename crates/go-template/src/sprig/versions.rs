//! sprig's functions for semantic versions, and the methods of a version.

use std::cmp::Ordering;

use semver::{BuildMetadata, Prerelease, Version};
use serde_json::Value::{self, String as Text};

use super::constraint::{parse_version, satisfies_constraint};
use super::heap::{build_struct, get_struct_state};
use super::table::functions;

const TYPE_NAME: &str = "*semver.Version";

functions! {
    "semverCompare" [Text(constraint), Text(version)] => satisfies_constraint(constraint, version)?,
    "semver" [Text(text)] => build_version(text)?,

    "*semver.Version.Original" [version] => get_original(version)?,
    "*semver.Version.String" [version] => to_version(version)?.to_string(),
    "*semver.Version.Major" [version] => to_version(version)?.major,
    "*semver.Version.Minor" [version] => to_version(version)?.minor,
    "*semver.Version.Patch" [version] => to_version(version)?.patch,
    "*semver.Version.Prerelease" [version] => to_version(version)?.pre.as_str(),
    "*semver.Version.Metadata" [version] => to_version(version)?.build.as_str(),
    "*semver.Version.Compare" [left, right] => compare_versions(left, right)? as i8,
    "*semver.Version.Equal" [left, right] => compare_versions(left, right)?.is_eq(),
    "*semver.Version.LessThan" [left, right] => compare_versions(left, right)?.is_lt(),
    "*semver.Version.LessThanEqual" [left, right] => compare_versions(left, right)?.is_le(),
    "*semver.Version.GreaterThan" [left, right] => compare_versions(left, right)?.is_gt(),
    "*semver.Version.GreaterThanEqual" [left, right] => compare_versions(left, right)?.is_ge(),
    "*semver.Version.IncMajor" [version] => derive_version(version, |old| Version::new(old.major.wrapping_add(1), 0, 0))?,
    "*semver.Version.IncMinor" [version] => derive_version(version, |old| Version::new(old.major, old.minor.wrapping_add(1), 0))?,
    // The successor of a pre-release is its release.
    "*semver.Version.IncPatch" [version] =>
        derive_version(version, |old| Version::new(old.major, old.minor, old.patch.wrapping_add(old.pre.is_empty().into())))?,
    "*semver.Version.SetPrerelease" [version, Text(text)] => {
        let pre = Prerelease::new(text).map_err(|error| error.to_string())?;
        derive_version(version, |old| Version { pre, ..old })?
    },
    "*semver.Version.SetMetadata" [version, Text(text)] => {
        let build = BuildMetadata::new(text).map_err(|error| error.to_string())?;
        derive_version(version, |old| Version { build, ..old })?
    },
}

fn build_version(original: &str) -> Result<Value, String> {
    let text = parse_version(original)?.to_string();
    Ok(build_struct(TYPE_NAME, original.into(), &text))
}

fn get_original(version: &Value) -> Result<&str, String> {
    Ok(get_struct_state(version, TYPE_NAME)?
        .as_str()
        .unwrap_or_default())
}

fn to_version(version: &Value) -> Result<Version, String> {
    parse_version(get_original(version)?)
}

fn compare_versions(left: &Value, right: &Value) -> Result<Ordering, String> {
    Ok(to_version(left)?.cmp_precedence(&to_version(right)?))
}

/// Applies `change` to `version`, and keeps its `v` prefix.
fn derive_version(
    version: &Value,
    change: impl FnOnce(Version) -> Version,
) -> Result<Value, String> {
    let prefix = if get_original(version)?.starts_with('v') {
        "v"
    } else {
        ""
    };
    build_version(&format!("{prefix}{}", change(to_version(version)?)))
}
