//! Suggestions for misspelled fields, misindented fields and fields of another API version.

use capyard_api::conversion::Direction;
use capyard_api::crd::CrdDefinition;
use capyard_api::{FieldPath, PathSegment};
use serde_json::Value;

use crate::Document;

/// Returns the candidate with the smallest edit distance to `word`, if `word` is plausibly a
/// misspelling of it.
pub fn find_closest_match<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let max_distance = word.len().div_ceil(4).min(3);
    let word = word.to_lowercase();
    let candidates =
        candidates.filter(|candidate| candidate.len().abs_diff(word.len()) <= max_distance);
    let scored_candidates = candidates.map(|candidate| {
        (
            strsim::osa_distance(&word, &candidate.to_lowercase()),
            candidate,
        )
    });
    scored_candidates
        .min()
        .filter(|(distance, _)| *distance <= max_distance)
        .map(|(_, candidate)| candidate)
}

/// Returns the served version that `document` does not use, and the schema of `path` in it.
fn find_field_in_other_version<'a>(
    definition: &'a CrdDefinition,
    document: &Document,
    path: &FieldPath,
) -> Option<(&'a str, &'a Value)> {
    let other_version = definition
        .versions()
        .find(|version| *version != document.version())?;
    Some((
        other_version,
        path.get_schema(definition.get_version_schema(other_version)?)?,
    ))
}

/// For a field that only the other API version has, returns the help message and the equivalent
/// path in the document's version.
pub(super) fn suggest_renamed_field(
    definition: &CrdDefinition,
    document: &Document,
    path: &FieldPath,
    value: &Value,
) -> Option<(String, Option<FieldPath>)> {
    let (other_version, _) = find_field_in_other_version(definition, document, path)?;
    let own_version = document.version();
    let direction = if own_version == definition.kind.version {
        Direction::Up
    } else {
        Direction::Down
    };
    let table = definition.conversion_table()?;
    let schema = definition.get_version_schema(own_version)?;
    // A field that only groups other fields has no equivalent, but its descendants do.
    let descendants = std::iter::successors(Some((path.clone(), value)), |(path, value)| {
        value
            .as_object()?
            .iter()
            .next()
            .map(|(name, child)| (path.key(name), child))
    });
    let find_counterpart = |(written_path, _): (FieldPath, _)| {
        let expected_path = table
            .translate_path(&written_path, direction)
            .filter(|path| path.get_schema(schema).is_some())?;
        Some((written_path, expected_path))
    };
    let Some((written_path, expected_path)) = descendants.into_iter().find_map(find_counterpart)
    else {
        return Some((
            format!("only {other_version} has this field; remove the field"),
            None,
        ));
    };
    let field_type = expected_path.get_schema(schema).map(|field| &field["type"]);
    let is_duration = expected_path.to_string().ends_with("Seconds")
        != written_path.to_string().ends_with("Seconds");
    let format_hint = match (&expected_path.0[..], field_type) {
        ([.., PathSegment::Key(name)], _) if name == "apiGroup" => ", without the version",
        (_, Some(type_)) if is_duration && type_ == "integer" => ", in seconds",
        _ if is_duration => ", as a duration such as 5m",
        _ => "",
    };
    let help = format!(
        "this is a {other_version} field; in {own_version}, `{written_path}` is `{expected_path}`{format_hint}"
    );
    Some((help, Some(expected_path)))
}

/// Returns a help message if `value` has the type that the other API version requires.
pub(super) fn suggest_value_type(
    definition: &CrdDefinition,
    document: &Document,
    path: &FieldPath,
    value: &Value,
) -> Option<String> {
    let (other_version, schema) = find_field_in_other_version(definition, document, path)?;
    let expected_format = match value {
        Value::Object(_) if schema["type"] == "object" => "a list of `- {name: …, value: …}`",
        Value::Array(_) if schema["type"] == "array" => "a map of `name: value`",
        _ => return None,
    };
    Some(format!(
        "this is the {other_version} format; in {}, the format is {expected_format}",
        document.version()
    ))
}

/// Returns a help message if the field `name` exists up to two levels above or below `parent`.
pub(super) fn suggest_nesting_level(
    definition: &CrdDefinition,
    document: &Document,
    parent: &FieldPath,
    name: &str,
) -> Option<String> {
    let schema = definition.get_version_schema(document.version())?;
    let ancestors = (0..parent.0.len())
        .rev()
        .take(2)
        .map(|length| FieldPath(parent.0[..length].to_vec()));
    let list_children = |path: &FieldPath| {
        let names = path
            .get_schema(schema)
            .and_then(|field_schema| field_schema["properties"].as_object())
            .into_iter()
            .flatten();
        names.map(|(child, _)| path.key(child)).collect::<Vec<_>>()
    };
    let descendants = list_children(parent).into_iter().chain(
        list_children(parent)
            .into_iter()
            .flat_map(|child| list_children(&child)),
    );
    let has_field = |path: &FieldPath| {
        path.get_schema(schema)
            .is_some_and(|field_schema| field_schema["properties"].get(name).is_some())
    };
    let candidate = ancestors.chain(descendants).find(has_field)?;
    Some(format!(
        "did you mean `{}`? Check the indentation",
        candidate.key(name)
    ))
}
