//! The shell's parameter expansion operators, such as `${VERSION#v}`.

use regex::{NoExpand, Regex};

/// Applies `operator`, the text after the variable's name, to `value`. Returns `None` for an
/// operator that clusterctl does not support.
pub(super) fn apply_operator(value: &str, operator: &str) -> Option<String> {
    let (first, rest) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    let iter_splits = || {
        (0..=value.len())
            .filter(|offset| value.is_char_boundary(*offset))
            .map(|offset| value.split_at(offset))
    };
    let symbol = ["##", "#", "%%", "%", "//", "/", ":"]
        .into_iter()
        .find(|symbol| operator.starts_with(symbol));
    Some(
        match symbol.map(|symbol| (symbol, &operator[symbol.len()..])) {
            None => match operator.trim_end() {
                "" => value.into(),
                "^^" => value.to_uppercase(),
                ",," => value.to_lowercase(),
                "^" => first.to_uppercase() + rest,
                "," => first.to_lowercase() + rest,
                _ => return None,
            },
            Some((symbol @ ("#" | "##"), pattern)) => {
                let pattern = compile_glob(pattern)?;
                let mut matching_splits = iter_splits().filter(|(head, _)| pattern.is_match(head));
                (if symbol == "#" {
                    matching_splits.next()
                } else {
                    matching_splits.next_back()
                })
                .map_or(value, |(_, tail)| tail)
                .into()
            }
            Some((symbol @ ("%" | "%%"), pattern)) => {
                let pattern = compile_glob(pattern)?;
                let mut matching_splits = iter_splits().filter(|(_, tail)| pattern.is_match(tail));
                (if symbol == "%" {
                    matching_splits.next_back()
                } else {
                    matching_splits.next()
                })
                .map_or(value, |(head, _)| head)
                .into()
            }
            Some((":", range)) => {
                let (offset, length) = range
                    .split_once(':')
                    .map_or((range, None), |(from, count)| (from, Some(count)));
                let length = length.map_or(Ok(usize::MAX), str::parse).ok()?;
                value
                    .chars()
                    .skip(offset.parse().ok()?)
                    .take(length)
                    .collect()
            }
            Some((symbol, arguments)) => {
                let (old, new) = arguments.split_once('/').unwrap_or((arguments, ""));
                let pattern = match old.split_at_checked(1)? {
                    ("#", prefix) => format!("^{}", regex::escape(prefix)),
                    ("%", suffix) => format!("{}$", regex::escape(suffix)),
                    _ => regex::escape(old),
                };
                Regex::new(&pattern)
                    .ok()?
                    .replacen(value, usize::from(symbol == "/"), NoExpand(new))
                    .into()
            }
        },
    )
}

fn compile_glob(pattern: &str) -> Option<Regex> {
    Regex::new(&format!(
        "(?s)^{}$",
        regex::escape(pattern)
            .replace(r"\*", ".*")
            .replace(r"\?", ".")
    ))
    .ok()
}
