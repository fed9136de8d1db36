//! sprig's functions for strings. As in Go, lengths and offsets count bytes. A character that a
//! bound would split is omitted.

use gtmpl_ng::Value as GoValue;
use serde_json::Value::{self, String as Text};

use super::numbers::{to_integer, to_limit};
use super::table::{check_output_size, format_value, functions};

const ELLIPSIS: &str = "...";

functions! {
    "hello" [] => "Hello!",
    "trim" [Text(text)] => text.trim(),
    "trimAll" | "trimall" [Text(set), Text(text)] => text.trim_matches(|character| set.contains(character)),
    "trimPrefix" [Text(start), Text(text)] => text.strip_prefix(start).unwrap_or(text),
    "trimSuffix" [Text(end), Text(text)] => text.strip_suffix(end).unwrap_or(text),
    "nospace" [Text(text)] => text.replace(char::is_whitespace, ""),
    "contains" [Text(part), Text(text)] => text.contains(part),
    "hasPrefix" [Text(start), Text(text)] => text.starts_with(start),
    "hasSuffix" [Text(end), Text(text)] => text.ends_with(end),
    "replace" [Text(old), Text(new), Text(text)] => replace_text(text, old, new)?,
    "repeat" [count, Text(text)] => repeat_text(text, count)?,
    "trunc" [length, Text(text)] => match to_integer(length) {
        0.. => slice_text(text, 0, to_limit(length)),
        negative_length => get_suffix(text, negative_length.unsigned_abs().try_into().unwrap_or(usize::MAX)),
    },
    "substr" [start, end, Text(text)] => slice_text(text, to_size(start), to_limit(end)),
    "abbrev" [width, Text(text)] => abbreviate_end(text, to_size(width)),
    "abbrevboth" [offset, width, Text(text)] => abbreviate_both_ends(text, to_size(offset), to_size(width)),
    "initials" [Text(text)] => String::from_iter(text.split_whitespace().filter_map(|word| word.chars().next())),
    "plural" [Text(singular), Text(plural), count] => if to_integer(count) == 1 { singular } else { plural }.as_str(),
    "wrap" [width, Text(text)] => wrap_text(text, to_size(width), "\n", false)?,
    "wrapWith" [width, Text(separator), Text(text)] =>
        wrap_text(text, to_size(width), if separator.is_empty() { "\n" } else { separator }, true)?,
    "indent" [width, Text(text)] => indent_text(text, width)?,
    "nindent" [width, Text(text)] => format!("\n{}", indent_text(text, width)?),
    "quote" [values @ ..] => join_words(values, quote_text),
    "squote" [values @ ..] => join_words(values, |word| format!("'{word}'")),
    "cat" [values @ ..] => join_words(values, |word| word),
    "toString" [value] => format_value(value),
    "splitList" [Text(separator), Text(text)] => split_text(text, separator, usize::MAX),
    "split" [Text(separator), Text(text)] => to_indexed_map(split_text(text, separator, usize::MAX)),
    "splitn" [Text(separator), max_count, Text(text)] => to_indexed_map(split_text(text, separator, to_limit(max_count))),
    "fail" [Text(message)] => Err::<Value, _>(message)?,
}

/// Converts `value` to a size. A negative value is 0.
fn to_size(value: &Value) -> usize {
    to_integer(value).try_into().unwrap_or(0)
}

fn slice_text(text: &str, start: usize, end: usize) -> &str {
    text.get(text.ceil_char_boundary(start)..text.floor_char_boundary(end))
        .unwrap_or_default()
}

fn get_suffix(text: &str, length: usize) -> &str {
    slice_text(text, text.len().saturating_sub(length), usize::MAX)
}

fn abbreviate_end(text: &str, width: usize) -> String {
    if width <= ELLIPSIS.len() || text.len() <= width {
        return text.into();
    }
    [slice_text(text, 0, width - ELLIPSIS.len()), ELLIPSIS].concat()
}

/// Shortens `text` to `width` bytes that include the one at `offset`.
fn abbreviate_both_ends(text: &str, offset: usize, width: usize) -> String {
    let ellipsis_count = if offset > 0 { 2 } else { 1 };
    if width <= ellipsis_count * ELLIPSIS.len() || text.len() <= width {
        return text.into();
    }
    let remaining_width = width - ELLIPSIS.len();
    match offset.min(text.len() - remaining_width) {
        ..=4 => abbreviate_end(text, width),
        start => {
            ELLIPSIS.to_owned()
                + &abbreviate_end(slice_text(text, start, usize::MAX), remaining_width)
        }
    }
}

/// Breaks `text` at spaces into lines of `width` bytes. A longer word is split if `splits_words`.
fn wrap_text(
    text: &str,
    width: usize,
    separator: &str,
    splits_words: bool,
) -> Result<String, String> {
    let (width, mut output, mut rest) = (width.max(1), String::new(), text);
    while rest.len() > width {
        if let Some(trimmed) = rest.strip_prefix(' ') {
            rest = trimmed;
            continue;
        }
        let (line, after) = match slice_text(rest, 0, width + 1).rfind(' ') {
            Some(space) => (&rest[..space], &rest[space + 1..]),
            None if splits_words => rest.split_at(rest.ceil_char_boundary(width)),
            None if let Some(parts) = rest.split_once(' ') => parts,
            None => break,
        };
        output.extend([line, separator]);
        check_output_size(output.len())?;
        rest = after;
    }
    Ok(output + rest)
}

fn quote_text(text: String) -> String {
    gtmpl_ng::funcs::printf(&["%q".into(), GoValue::String(text)])
        .map(|quoted| quoted.to_string())
        .unwrap_or_default()
}

fn repeat_text(text: &str, count: &Value) -> Result<String, String> {
    let count = usize::try_from(to_integer(count)).map_err(|_| "the count is negative")?;
    check_output_size(count.saturating_mul(text.len())).map(|_| text.repeat(count))
}

fn replace_text(text: &str, old: &str, new: &str) -> Result<String, String> {
    check_output_size(text.matches(old).count().saturating_mul(new.len()))
        .map(|_| text.replace(old, new))
}

fn indent_text(text: &str, width: &Value) -> Result<String, String> {
    let padding = repeat_text(" ", width)?;
    Ok(format!(
        "{padding}{}",
        replace_text(text, "\n", &format!("\n{padding}"))?
    ))
}

fn join_words(values: &[Value], wrap: fn(String) -> String) -> String {
    Vec::from_iter(
        values
            .iter()
            .filter(|value| !value.is_null())
            .map(format_value)
            .map(wrap),
    )
    .join(" ")
}

fn split_text(text: &str, separator: &str, max_count: usize) -> Vec<String> {
    match separator {
        "" => {
            let starts =
                Vec::from_iter(text.char_indices().map(|(start, _)| start).take(max_count));
            let ends = starts.iter().copied().skip(1).chain([text.len()]);
            starts
                .iter()
                .zip(ends)
                .map(|(&start, end)| text[start..end].into())
                .collect()
        }
        _ => text.splitn(max_count, separator).map(Into::into).collect(),
    }
}

fn to_indexed_map(parts: Vec<String>) -> Value {
    parts
        .into_iter()
        .enumerate()
        .map(|(index, part)| (format!("_{index}"), part))
        .collect()
}
