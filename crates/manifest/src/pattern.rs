//! Compiles regular expressions that are written in Go's syntax.

use regex::Regex;

/// Compiles `pattern` with Go's semantics: character classes such as `\w` are ASCII-only, and some
/// characters that the `regex` crate rejects or treats as operators are literals.
pub fn compile_go_regex(pattern: &str) -> Result<Regex, String> {
    let mut translated_pattern = String::new();
    let mut rest = pattern;
    // The offset in `translated_pattern` at which the content of the open character class starts.
    let mut class_start = None;
    while let Some(character) = rest.chars().next() {
        let remainder = &rest[character.len_utf8()..];
        let (text, consumed_length) = match (character, class_start) {
            ('\\', _) => translate_escape(remainder, class_start.is_some()),
            ('[', None) => {
                let start = if remainder.starts_with('^') {
                    "[^"
                } else {
                    "["
                };
                class_start = Some(translated_pattern.len() + start.len());
                (start.into(), start.len() - 1)
            }
            ('[', Some(_)) if remainder.starts_with(':') && remainder.contains(":]") => {
                let end = remainder.find(":]").unwrap_or(0) + 2;
                (format!("[{}", &remainder[..end]), end)
            }
            (']', Some(start)) if start < translated_pattern.len() => {
                class_start = None;
                ("]".into(), 0)
            }
            ('[' | ']' | '&' | '~', Some(_)) => (format!("\\{character}"), 0),
            ('-', Some(_))
                if translated_pattern.ends_with(":]")
                    || translated_pattern.ends_with('-')
                    || remainder.starts_with('-') =>
            {
                ("\\-".into(), 0)
            }
            ('{', None) if !is_repetition(remainder) => ("\\{".into(), 0),
            _ => (character.into(), 0),
        };
        translated_pattern += &text;
        rest = &remainder[consumed_length..];
    }
    Regex::new(&translated_pattern).map_err(|error| {
        error
            .to_string()
            .lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("error: ")
            .into()
    })
}

/// Translates the escape sequence that follows a backslash. Returns the translation and the number
/// of bytes consumed from `remainder`.
fn translate_escape(remainder: &str, is_in_class: bool) -> (String, usize) {
    let Some(character) = remainder.chars().next() else {
        return ("\\".into(), 0);
    };
    let class = |name: &str| {
        let class = format!(
            "[:{}{name}:]",
            if character.is_uppercase() { "^" } else { "" }
        );
        (
            if is_in_class {
                class
            } else {
                format!("[{class}]")
            },
            1,
        )
    };
    match character {
        'w' | 'W' => class("word"),
        'd' | 'D' => class("digit"),
        's' | 'S' => class("space"),
        'b' if !is_in_class => ("(?-u:\\b)".into(), 1),
        '<' | '>' => (character.into(), 1),
        'Q' => {
            let literal = remainder[1..].split("\\E").next().unwrap_or_default();
            (
                regex::escape(literal),
                (literal.len() + 3).min(remainder.len()),
            )
        }
        'p' | 'P' | 'x' if remainder[1..].starts_with('{') => {
            let end = remainder.find('}').map_or(remainder.len(), |end| end + 1);
            (format!("\\{}", &remainder[..end]), end)
        }
        _ => (format!("\\{character}"), character.len_utf8()),
    }
}

fn is_repetition(remainder: &str) -> bool {
    let bounds = remainder
        .split_once('}')
        .map(|(bounds, _)| bounds.split_once(',').unwrap_or((bounds, "")));
    bounds.is_some_and(|(min_count, max_count)| {
        !min_count.is_empty()
            && min_count
                .bytes()
                .chain(max_count.bytes())
                .all(|byte| byte.is_ascii_digit())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_with_go_semantics() {
        for (pattern, matching_text, non_matching_text) in [
            (r"^[\w-.]{1,253}$", "a-b.c", "é"),
            (r"^\${[a-z]+}$", "${a}", "$a"),
            (r"^{{.*}}$", "{{ a }}", "a"),
            (r"^[]a[&&]+\<\d{2,}$", "][&<12", "a<1"),
            (r"^\Q1.2\E\p{Lu}[[:alpha:]][^\s]$", "1.2Abc", "1x2Abc"),
        ] {
            let regex = compile_go_regex(pattern).unwrap();
            assert!(
                regex.is_match(matching_text) && !regex.is_match(non_matching_text),
                "{pattern}"
            );
        }
    }

    #[test]
    fn rejects_lookahead() {
        assert!(
            compile_go_regex("(?=a)")
                .unwrap_err()
                .contains("look-around")
        );
    }
}
