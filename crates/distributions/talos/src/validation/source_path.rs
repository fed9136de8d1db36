//! Attributes a finding about a built config to the patch that caused it.

use capyard_api::FieldPath;

use crate::api::TalosConfigSpec;

/// Returns the path of the last patch that contains `text`, or else `spec_path`.
pub(super) fn find_source_path(
    spec_path: &FieldPath,
    spec: &TalosConfigSpec,
    text: &str,
) -> FieldPath {
    let text = text.trim();
    if let Some(index) = spec
        .strategic_patches
        .iter()
        .rposition(|patch| patch.contains(text))
    {
        return spec_path.key("strategicPatches").index(index);
    }
    let index = spec
        .config_patches
        .iter()
        .rposition(|patch| serde_json::json!(patch).to_string().contains(text));
    index.map_or_else(
        || spec_path.clone(),
        |index| spec_path.key("configPatches").index(index),
    )
}
