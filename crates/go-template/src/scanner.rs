//! Preprocesses a template's source for the engine.

const MAX_NESTING_DEPTH: usize = 50;

pub(crate) struct ScannedTemplate {
    /// The source with raw strings converted to quoted strings, because the engine treats their
    /// backslashes as escapes. `\x` and `\u` escapes are decoded, because the engine can loop
    /// forever on them.
    pub text: String,
    /// The text between `{{` and `}}`, without strings and comments.
    pub code: String,
}

pub(crate) fn scan_template(template: &str) -> Result<ScannedTemplate, String> {
    let (mut text, mut code, mut rest) = (String::new(), String::new(), template);
    let (mut is_in_action, mut depth) = (false, 0_usize);
    while let Some(character) = rest.chars().next() {
        let get_length_through = |end: &str, skip: usize| {
            rest[skip..]
                .find(end)
                .map_or(rest.len(), |offset| skip + offset + end.len())
        };
        let length = match character {
            _ if !is_in_action => get_length_through("{{", 0),
            '`' => get_length_through("`", 1),
            '"' | '\'' => get_quoted_length(rest, character),
            '/' if rest.starts_with("/*") => get_length_through("*/", 2),
            '}' if rest.starts_with("}}") => 2,
            _ => character.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        match token
            .strip_prefix('`')
            .and_then(|raw| raw.strip_suffix('`'))
            .filter(|_| is_in_action)
        {
            Some(raw) => {
                text += &format!(
                    "\"{}\"",
                    raw.replace('\\', "\\\\")
                        .replace('"', "\\\"")
                        .replace('\n', "\\n")
                )
            }
            None if is_in_action && matches!(character, '"' | '\'') => {
                text += &decode_numeric_escapes(token, character)?
            }
            None => text += token,
        }
        let is_code = is_in_action && length == character.len_utf8();
        code.push(if is_code { character } else { ' ' });
        depth = (depth + usize::from(is_code && character == '('))
            .saturating_sub(usize::from(is_code && character == ')'));
        if depth > MAX_NESTING_DEPTH {
            return Err(format!(
                "parentheses are nested too deeply: the limit is {MAX_NESTING_DEPTH} levels"
            ));
        }
        is_in_action = !is_in_action || token != "}}";
        rest = after;
    }
    Ok(ScannedTemplate { text, code })
}

/// Replaces the content of each action of [`ScannedTemplate::text`] with the result of `rewrite`.
/// Its argument has the tokens between the delimiters and trim markers, whitespace included.
pub(crate) fn rewrite_actions(source: &str, mut rewrite: impl FnMut(&[&str]) -> String) -> String {
    let (mut output, mut rest) = (String::new(), source);
    while let Some((text, mut action)) = rest.split_once("{{") {
        let mut tokens = Vec::new();
        while !action.is_empty() && !action.starts_with("}}") {
            let (token, after) = action.split_at(get_token_length(action));
            tokens.push(token);
            action = after;
        }
        let Some(after) = action.strip_prefix("}}") else {
            break;
        };
        let start = match tokens.as_slice() {
            ["-", space, ..] if space.trim().is_empty() => 2,
            _ => 0,
        };
        let (left_marker, content) = tokens.split_at(start);
        let end = match content {
            [before @ .., space, "-"] if space.trim().is_empty() => before.len(),
            _ => content.len(),
        };
        let (content, right_marker) = content.split_at(end);
        output.extend([
            text,
            "{{",
            &left_marker.concat(),
            &rewrite(content),
            &right_marker.concat(),
            "}}",
        ]);
        rest = after;
    }
    output + rest
}

/// Rewrites each `else with`, which the engine lacks, as a `with` inside an `else`.
pub(crate) fn expand_else_with(source: &str) -> String {
    // For each open block, the number of `with` blocks that its `end` must also close.
    let mut nested_counts = Vec::new();
    rewrite_actions(source, |tokens| {
        let mut words = tokens.iter().filter(|token| !token.trim().is_empty());
        let action = tokens.concat();
        match (words.next().copied(), words.next().copied()) {
            (Some("if" | "with" | "range" | "block" | "define"), _) => nested_counts.push(0),
            (Some("else"), Some("with")) if let Some(count) = nested_counts.last_mut() => {
                *count += 1;
                return action.replacen("else", "else}}{{", 1);
            }
            (Some("end"), _) => {
                return action + &"}}{{end".repeat(nested_counts.pop().unwrap_or(0));
            }
            _ => {}
        }
        action
    })
}

/// Returns the length in bytes of the token at the start of `source`, which is inside an action.
pub(crate) fn get_token_length(source: &str) -> usize {
    let is_delimiter =
        |character: char| character.is_whitespace() || "()|,:=}\"'".contains(character);
    match source.chars().next() {
        Some(quote @ ('"' | '\'')) => get_quoted_length(source, quote),
        _ if source.starts_with("/*") => source
            .find("*/")
            .map_or(source.len(), |end| end + "*/".len()),
        _ if source.starts_with("}}") => "}}".len(),
        Some(first) if is_delimiter(first) => first.len_utf8(),
        _ => source.find(is_delimiter).unwrap_or(source.len()),
    }
}

/// Returns the length in bytes of the literal at the start of `text`, including both quotes.
fn get_quoted_length(text: &str, quote: char) -> usize {
    let mut is_escaped = true;
    for (offset, character) in text.char_indices() {
        if character == quote && !is_escaped {
            return offset + 1;
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    text.len()
}

fn decode_numeric_escapes(quoted: &str, quote: char) -> Result<String, String> {
    let build_error = || {
        r"a string has an invalid escape: `\x` takes two hexadecimal digits, and `\u` four"
            .to_owned()
    };
    let (mut bytes, mut rest) = (Vec::new(), quoted);
    while let Some((before, escape)) = rest.split_once('\\') {
        bytes.extend(before.bytes());
        let digit_count = match escape.chars().next() {
            Some('x') => 2,
            Some('u') => 4,
            other => {
                let (character, after) = escape.split_at(other.map_or(0, char::len_utf8));
                bytes.extend(format!("\\{character}").bytes());
                rest = after;
                continue;
            }
        };
        let hex = escape
            .get(1..=digit_count)
            .filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let number = hex
            .and_then(|hex| u32::from_str_radix(hex, 16).ok())
            .ok_or_else(build_error)?;
        match char::from_u32(number).ok_or_else(build_error)? {
            character @ ('"' | '\'' | '\\' | '\n') => {
                bytes.extend(character.escape_default().to_string().bytes())
            }
            // In a string, `\x` gives one byte of a character.
            _ if digit_count == 2 && quote == '"' => bytes.push(number.to_le_bytes()[0]),
            character => bytes.extend(character.to_string().bytes()),
        }
        rest = &escape[1 + digit_count..];
    }
    bytes.extend(rest.bytes());
    String::from_utf8(bytes).map_err(|_| "a string's escapes are not valid UTF-8".into())
}
