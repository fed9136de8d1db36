//! Distinguishes a misspelled built-in kind from a third party's kind with a similar name.

use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_findings::Severity;

use crate::Document;

/// The groups in which any provider may define kinds.
const SHARED_GROUPS: [&str; 3] = [
    group::INFRASTRUCTURE,
    group::BOOTSTRAP,
    group::CONTROL_PLANE,
];

/// A kind in a shared group is a provider's name followed by one of these, and sometimes by
/// `Template`.
const ROLE_SUFFIXES: [&str; 5] = [
    "Cluster",
    "Machine",
    "Config",
    "ControlPlane",
    "Remediation",
];

/// Shorter names of distinct providers can be one edit apart, as Metal and Metal3, or HCloud and
/// UCloud.
const MIN_DISTINCTIVE_NAME_LENGTH: usize = 7;

/// Returns the severity with which to suggest `definition` for `document`, or `None` if the kinds
/// are unrelated.
pub(crate) fn get_misspelling_severity(
    document: &Document,
    definition: &CrdDefinition,
) -> Option<Severity> {
    let (api_group, kind, served_kind) = (document.group(), document.kind(), &definition.kind);
    if served_kind.group != api_group {
        let is_similar_group = api_group.ends_with(group::CORE)
            || api_group.is_empty()
            || count_edits(&served_kind.group, api_group) <= 2;
        return (served_kind.name == kind && is_similar_group).then_some(Severity::Error);
    }
    let edit_count = count_edits(&served_kind.name, kind);
    if edit_count > if api_group == group::CORE { 2 } else { 1 } {
        return None;
    }
    let has_other_provider_name = edit_count > 0
        && SHARED_GROUPS.contains(&api_group)
        && get_provider_name(kind)
            .zip(get_provider_name(&served_kind.name))
            .is_some_and(|(written, served)| {
                written != served && served.len() < MIN_DISTINCTIVE_NAME_LENGTH
            });
    if has_other_provider_name {
        definition
            .get_version_schema(document.version())
            .map(|_| Severity::Warning)
    } else {
        Some(Severity::Error)
    }
}

fn count_edits(first: &str, second: &str) -> usize {
    strsim::osa_distance(&first.to_lowercase(), &second.to_lowercase())
}

fn get_provider_name(kind: &str) -> Option<&str> {
    let kind = kind.strip_suffix("Template").unwrap_or(kind);
    ROLE_SUFFIXES
        .iter()
        .find_map(|suffix| kind.strip_suffix(suffix))
}
