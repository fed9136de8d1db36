//! The names of command-line flags that a distribution passes to Kubernetes components.

use capyard_findings::Finding;
use capyard_manifest::codes::INVALID_VALUE;

/// Returns an error if `name` is not `expected_prefix` followed by a bare flag name.
///
/// `expected_prefix` is empty where the distribution adds the dashes, and `--` where it does not.
pub fn validate_flag_name(name: &str, expected_prefix: &str) -> Option<Finding> {
    let is_separator = |character: char| character == '=' || character.is_whitespace();
    let bare_name = name
        .trim()
        .trim_start_matches('-')
        .split(is_separator)
        .next()
        .unwrap_or_default();
    let expected_name = format!("{expected_prefix}{bare_name}");
    let is_short_flag =
        !expected_prefix.is_empty() && bare_name.len() == 1 && name == format!("-{bare_name}");
    // cloud-init renders Jinja expressions before the component starts.
    if name == expected_name || is_short_flag || name.contains("{{") {
        return None;
    }
    // The text after a separator is a value, which may be a secret.
    let (message, help) = if name.contains(is_separator) {
        let message = format!("the name of the flag {bare_name} contains `=` or whitespace");
        (
            message,
            format!("write the name as {expected_name}, and the value separately"),
        )
    } else if expected_prefix.is_empty() {
        let message =
            format!("the flag name {name} has leading dashes, so the component would get --{name}");
        (message, format!("write it as {expected_name}"))
    } else {
        let message = format!(
            "the flag name {name} is passed unchanged, so it must start with {expected_prefix}"
        );
        (message, format!("write it as {expected_name}"))
    };
    Some(Finding::error(INVALID_VALUE, message).help(help))
}
