//! Finds text in a bootstrap config that cloud-init's Jinja would drop or reject.

use std::collections::{BTreeSet, HashSet};

use capyard_api::builtin::Secret;
use capyard_api::{FieldPath, PathSegment};
use capyard_findings::Finding;
use capyard_manifest::{Object, ObjectKey, ValidationContext};
use serde_json::json;

use super::strings::{find_strings, read_secret_value};
use crate::bootstrap::jinja::{TagKind, create_environment, find_tags};
use crate::codes::{JINJA_COMMENT, JINJA_INVALID};

/// The top-level keys of cloud-init's instance data, the aliases of those under `v1`, and Jinja's
/// global functions.
const KNOWN_NAMES: &str = "ds v1 sys_info merged_cfg merged_system_cfg features base64_encoded_keys sensitive_keys \
    availability_zone cloud_id cloud_name distro distro_release distro_version instance_id kernel_release \
    local_hostname machine platform public_ssh_keys python_version region subplatform system_platform variant \
    cycler dict joiner lipsum namespace range";
/// The parser recurses once for each operator in a tag.
const MAX_TAG_LENGTH: usize = 1000;
/// The maximum number of consecutive list items that one block, such as `{% if %}`, is expected to
/// span.
const MAX_BLOCK_ITEM_COUNT: usize = 50;

const HELP: &str = "cloud-init renders this text as a Jinja template. Enclose literal text in \
    {% raw %} and {% endraw %}, or set the file's `encoding: base64`";

/// A string that reaches cloud-init.
struct Fragment<'a> {
    object: &'a Object,
    path: FieldPath,
    text: String,
}

/// Checks the strings below `spec_path`, the spec of a bootstrap config, which are written into a
/// cloud-config that cloud-init renders with Jinja.
pub fn check_jinja(context: &mut ValidationContext, spec_path: &FieldPath) {
    let fragments = collect_fragments(context, spec_path);
    // A statement may define or test a name that another string uses.
    let tags = fragments
        .iter()
        .flat_map(|fragment| find_tags(&fragment.text));
    let guards = tags.filter(|tag| match tag.kind {
        TagKind::Expression => tag.text.contains("default") || tag.text.contains("defined"),
        kind => kind == TagKind::Statement,
    });
    let words = guards.flat_map(|tag| {
        tag.text
            .split(|next: char| !next.is_alphanumeric() && next != '_')
    });
    let known_names = HashSet::from_iter(words.chain(KNOWN_NAMES.split(' ')));

    let mut rest = fragments.as_slice();
    while let Some(first_fragment) = rest.first() {
        let (text, fragment_count) =
            join_block(rest).unwrap_or_else(|| (first_fragment.text.clone(), 1));
        if let Some(finding) = check_text(&text, &known_names) {
            context.report_in_object(
                first_fragment.object,
                &first_fragment.path,
                finding.help(HELP),
            );
        }
        rest = &rest[fragment_count..];
    }
}

fn has_tag(text: &str) -> bool {
    ["{{", "{%", "{#"]
        .iter()
        .any(|delimiter| text.contains(delimiter))
}

fn get_parent(path: &FieldPath) -> FieldPath {
    FieldPath(
        path.0
            .split_last()
            .map(|(_, parent)| parent.to_vec())
            .unwrap_or_default(),
    )
}

/// Collects the strings that contain a tag, including the content of referenced Secrets in the
/// input.
fn collect_fragments<'a>(
    context: &ValidationContext<'a>,
    spec_path: &FieldPath,
) -> Vec<Fragment<'a>> {
    let subject = context.subject;
    // `source_path` is the parent of the field, which for a file has `contentFormat`.
    let create_fragment = |source_path: FieldPath, object, path, text: &str| {
        let is_go_template = subject.get_str(source_path.key("contentFormat")) == Some("Template");
        let variables = json!({ "controlPlane": { "version": "v1.34.0" } });
        let text = if is_go_template {
            capyard_go_template::render_template(text, &variables).ok()?
        } else {
            text.into()
        };
        has_tag(&text).then_some(Fragment { object, path, text })
    };
    let inline_strings = find_strings(subject, spec_path, has_tag).into_iter();
    let inline_fragments = inline_strings
        .filter_map(|(path, text)| create_fragment(get_parent(&path), subject, path, text));

    let files_path = spec_path.key("files");
    let file_count = subject.get(&files_path).as_array().map_or(0, Vec::len);
    // Any other field of the spec may also have a `contentFrom`.
    let field_paths = subject
        .get(spec_path)
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| spec_path.key(name));
    let sources = (0..file_count)
        .map(|index| files_path.index(index))
        .chain(field_paths);
    let from_secrets = sources.filter_map(|source_path| {
        let reference = subject
            .get(&source_path)
            .get("contentFrom")?
            .get("secret")?;
        let secret = context
            .objects
            .get_input(&ObjectKey::for_resource::<Secret>(
                context.namespace(),
                reference["name"].as_str()?,
            ))?;
        let (path, text) = read_secret_value(secret, reference["key"].as_str()?)?;
        create_fragment(source_path, secret, path, &text)
    });
    inline_fragments.chain(from_secrets).collect()
}

/// If the first fragment opens a block that a later item of its list closes, returns their joined
/// text and count.
fn join_block(fragments: &[Fragment]) -> Option<(String, usize)> {
    let first = fragments
        .first()
        .filter(|first| matches!(first.path.0.last(), Some(PathSegment::Index(_))))?;
    let list_path = get_parent(&first.path);
    let siblings = fragments
        .iter()
        .take_while(|fragment| get_parent(&fragment.path) == list_path);
    let mut text = String::new();
    for (index, fragment) in siblings.take(MAX_BLOCK_ITEM_COUNT).enumerate() {
        text.extend([fragment.text.as_str(), "\n"]);
        if !text.contains("{%") || has_oversized_tag(&text) {
            return None;
        }
        if fragment.text.contains("{%") && find_undeclared_names(&text).is_ok() {
            return Some((text, index + 1));
        }
    }
    None
}

fn has_oversized_tag(text: &str) -> bool {
    find_tags(text).any(|tag| {
        matches!(tag.kind, TagKind::Expression | TagKind::Statement)
            && tag.text.len() > MAX_TAG_LENGTH
    })
}

/// Returns the variables that `text` uses without defining them, or the line of a syntax error.
fn find_undeclared_names(text: &str) -> Result<BTreeSet<String>, usize> {
    let get_line = |error: minijinja::Error| error.line().unwrap_or(1);
    let environment = create_environment().map_err(get_line)?;
    Ok(environment
        .template_from_str(text)
        .map_err(get_line)?
        .undeclared_variables(false)
        .into_iter()
        .collect())
}

/// Returns the first Jinja problem in `text`. No message quotes `text`, which may come from a
/// Secret.
fn check_text(text: &str, known_names: &HashSet<&str>) -> Option<Finding> {
    let describe_line = |line: usize| {
        if text.trim_end().contains('\n') {
            format!("line {line} of this text")
        } else {
            "this text".into()
        }
    };
    let describe_offset = |offset: usize| describe_line(text[..offset].matches('\n').count() + 1);
    let create_error = |message: String| Some(Finding::error(JINJA_INVALID, message));
    let comments = Vec::from_iter(find_tags(text).filter(|tag| tag.kind == TagKind::Comment));
    if let Some(tag) = comments
        .iter()
        .find(|tag| text[..tag.offset].ends_with('$') || !tag.text.ends_with("#}"))
    {
        let line = describe_offset(tag.offset);
        return create_error(format!(
            "`{{#` in {line} starts a Jinja comment, so cloud-init would drop the subsequent text or reject the user data"
        ));
    }
    if has_oversized_tag(text) {
        return create_error(format!(
            "a Jinja tag in this text is unclosed or longer than {MAX_TAG_LENGTH} bytes"
        ));
    }
    let undeclared_names = match find_undeclared_names(text) {
        Ok(names) => names,
        Err(line) => {
            let line = describe_line(line);
            return create_error(format!(
                "{line} is not valid Jinja, so cloud-init would reject the user data"
            ));
        }
    };
    if let Some(name) = undeclared_names
        .iter()
        .find(|name| !known_names.contains(name.as_str()))
    {
        let tag =
            find_tags(text).find(|tag| tag.kind == TagKind::Expression && tag.text.contains(name));
        let line = describe_offset(tag.map_or(0, |tag| tag.offset));
        return create_error(format!(
            "{line} uses a Jinja variable that cloud-init does not define, such as one outside `ds` and `v1`"
        ));
    }
    let line = describe_offset(comments.first()?.offset);
    Some(Finding::warning(
        JINJA_COMMENT,
        format!("cloud-init drops the Jinja comment `{{# … #}}` in {line}"),
    ))
}
