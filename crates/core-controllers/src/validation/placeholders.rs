//! Rejects a credential that still contains a `${VARIABLE}`, for any provider.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use capyard_api::addons::ClusterResourceSet;
use capyard_api::builtin::Secret;
use capyard_api::{FieldPath, PathSegment, Resource};
use capyard_controller_util::validation::{find_strings, read_secret_value};
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;
use regex::Regex;

use crate::codes::UNSUBSTITUTED_CREDENTIAL;

/// The fields that hold a credential in a kind other than Secret. Distributions declare more.
const CREDENTIAL_FIELDS: [&str; 2] = ["password", "token"];

/// A value that consists of one variable. Without braces, only a name such as `$HCLOUD_TOKEN`
/// matches.
const WHOLE_VALUE: &str = r"\A\s*(?:\$?\$\{ *[A-Za-z_][^}\n]*\}|\$[A-Z]+(?:_[A-Z]+)+)\s*\z";
/// A variable in a single word, such as `${KEY}:${SECRET}`, or after a credential's name in a
/// configuration file.
const PARTIAL_VALUE: &str = r#"(?x)
    \A[^\s=]*\$\{\ *[A-Z_][A-Z0-9_]+\ *\}\S*\s*\z
  | (?i:password|token|secret|key)[a-zA-Z_-]*"?\ *[:=]\ *["']?\$\{\ *[A-Z_][A-Z0-9_]+\ *\}"#;

pub(super) fn check_credentials(context: &mut ValidationContext) {
    let subject = context.subject;
    if !subject.document.has_kind(&Secret::KIND) {
        let declared_fields = &context.scheme.extensions.credential_fields;
        for (path, text) in find_strings(subject, &"spec".into(), |text| text.contains('$')) {
            if let Some(PathSegment::Key(key)) = path.0.last()
                && CREDENTIAL_FIELDS
                    .iter()
                    .chain(declared_fields)
                    .any(|field| key == field)
            {
                check_credential(context, path, text);
            }
        }
    } else if subject.get_str("type") != Some(ClusterResourceSet::SECRET_TYPE) {
        let maps = ["stringData", "data"]
            .into_iter()
            .filter_map(|field| subject.get(field).as_object());
        let keys = BTreeSet::from_iter(maps.flat_map(|map| map.keys()));
        for (path, text) in keys
            .into_iter()
            .filter_map(|key| read_secret_value(subject, key))
        {
            check_credential(context, path, &text);
        }
    }
}

fn check_credential(context: &mut ValidationContext, path: FieldPath, text: &str) {
    static PATTERNS: LazyLock<[Option<Regex>; 2]> =
        LazyLock::new(|| [WHOLE_VALUE, PARTIAL_VALUE].map(|pattern| Regex::new(pattern).ok()));
    if !text.contains('$') {
        return;
    }
    let [is_whole, is_partial] = PATTERNS
        .each_ref()
        .map(|regex| regex.iter().any(|regex| regex.is_match(text)));
    let is_script = ["#!", "#cloud-config", "## template:"]
        .iter()
        .any(|header| text.starts_with(header));
    let is_escaped = || {
        context
            .subject
            .locate(&path)
            .is_some_and(|location| location.text().contains("$${"))
    };
    if is_whole || is_partial && !is_script && !is_escaped() {
        // Never quote the value, which may be a real password.
        let message =
            format!("the credential `{path}` contains a variable that was not substituted");
        let help = "write the variable as ${NAME}, not in base64, and read this object without --no-substitute or \
            `capyard.io/substitute`. If the text is literal, write $${ for ${";
        context.report(
            path,
            Finding::error(UNSUBSTITUTED_CREDENTIAL, message).help(help),
        );
    }
}
