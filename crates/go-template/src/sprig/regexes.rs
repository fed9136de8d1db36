//! sprig's functions for regular expressions.

use regex::{NoExpand, Regex};
use serde_json::Value::String as Text;

use super::numbers::to_limit;
use super::table::{check_output_size, functions};
use crate::budget::compile_regex;

functions! {
    "regexMatch" | "mustRegexMatch" [Text(pattern), Text(text)] => compile_regex(pattern, text.len())?.is_match(text),
    "regexFind" | "mustRegexFind" [Text(pattern), Text(text)] => compile_regex(pattern, text.len())?.find(text).map_or("", |matched| matched.as_str()),
    "regexFindAll" | "mustRegexFindAll" [Text(pattern), Text(text), max_count] =>
        Vec::from_iter(compile_regex(pattern, text.len())?.find_iter(text).take(to_limit(max_count)).map(|matched| matched.as_str())),
    "regexSplit" | "mustRegexSplit" [Text(pattern), Text(text), max_count] =>
        split_text(pattern, text, to_limit(max_count))?,
    "regexReplaceAll" | "mustRegexReplaceAll" [Text(pattern), Text(text), Text(new)] =>
        compile_replacement_regex(pattern, text, new)?.replace_all(text, new),
    "regexReplaceAllLiteral" | "mustRegexReplaceAllLiteral" [Text(pattern), Text(text), Text(new)] =>
        compile_replacement_regex(pattern, text, new)?.replace_all(text, NoExpand(new)),
    "regexQuoteMeta" [Text(text)] => quote_metacharacters(text),
}

/// Splits `text` as Go does: an empty match at either end gives no empty part.
fn split_text<'a>(pattern: &str, text: &'a str, max_count: usize) -> Result<Vec<&'a str>, String> {
    let regex = compile_regex(pattern, text.len())?;
    if max_count == 0 || text.is_empty() && pattern.is_empty() {
        return Ok(Vec::new());
    }
    let separators = regex
        .find_iter(text)
        .filter(|matched| matched.end() > 0 && matched.start() < text.len());
    let (mut parts, mut start) = (Vec::new(), 0);
    for separator in separators.take(max_count - 1) {
        parts.push(&text[start..separator.start()]);
        start = separator.end();
    }
    parts.push(&text[start..]);
    Ok(parts)
}

/// Unlike `regex::escape`, it leaves `-`, `#`, `&` and `~` unescaped.
fn quote_metacharacters(text: &str) -> String {
    let mut quoted = String::new();
    for character in text.chars() {
        if r"\.+*?()|[]{}^$".contains(character) {
            quoted.push('\\');
        }
        quoted.push(character);
    }
    quoted
}

/// Compiles `pattern` after checking the output size. Each `$` in `new` may expand to all of
/// `text`.
fn compile_replacement_regex(pattern: &str, text: &str, new: &str) -> Result<Regex, String> {
    let regex = compile_regex(pattern, text.len())?;
    let copies = new.matches('$').count().saturating_mul(text.len());
    check_output_size(
        regex
            .find_iter(text)
            .count()
            .saturating_mul(new.len())
            .saturating_add(copies),
    )
    .map(|_| regex)
}
