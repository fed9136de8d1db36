//! Rewrites a template to call an [operator](super::operators) wherever the engine would inspect a
//! map or a struct: `{{ if $a.b }}` becomes `{{ if FIELD "b" $a | CONDITION }}`.

use super::operators::{CONDITION, ENTRIES, FIELD, PRINTABLE};
use crate::scanner::rewrite_actions;

/// Rewrites [`ScannedTemplate::text`](crate::scanner::ScannedTemplate::text), keeping its line
/// numbers. Invalid syntax is copied, for the engine to report.
pub(super) fn insert_operators(source: &str) -> String {
    rewrite_actions(source, rewrite_action)
}

fn rewrite_action(tokens: &[&str]) -> String {
    let (indexes, words): (Vec<usize>, Vec<&str>) = tokens
        .iter()
        .copied()
        .enumerate()
        .filter(|(_, token)| !token.trim().is_empty() && !token.starts_with("/*"))
        .unzip();
    let (keyword_count, operator) = match words.as_slice() {
        ["else", "if" | "with", ..] => (2, Some(CONDITION)),
        ["if" | "with", ..] => (1, Some(CONDITION)),
        ["range", ..] => (1, Some(ENTRIES)),
        ["template" | "block", _, ..] => (2, None),
        ["define" | "else" | "end" | "break" | "continue", ..] => (words.len(), None),
        [_, ":" | "=", ..] => (0, None),
        _ => (0, Some(PRINTABLE)),
    };
    let Some(&start) = indexes.get(keyword_count) else {
        return tokens.concat();
    };
    let (keywords, mut rest) = tokens.split_at(start);
    let pipeline = rewrite_pipeline(&mut rest);
    let suffix = operator
        .map(|name| format!(" | {name}"))
        .unwrap_or_default();
    [keywords.concat(), pipeline, rest.concat(), suffix].concat()
}

/// Consumes `tokens` up to an unmatched `)`. The scanner limits the depth of the recursion.
fn rewrite_pipeline(tokens: &mut &[&str]) -> String {
    let mut output = String::new();
    loop {
        let is_piped = output.ends_with('|');
        output += &rewrite_command(tokens, is_piped);
        match tokens.split_first() {
            Some((&separator @ ("|" | ":" | "=" | ","), rest)) => {
                output += separator;
                *tokens = rest;
            }
            _ => return output,
        }
    }
}

fn rewrite_command(tokens: &mut &[&str], is_piped: bool) -> String {
    // Each operand, with the whitespace before it.
    let mut operands = Vec::<(String, String)>::new();
    let mut whitespace = String::new();
    while let Some((&token, rest)) = tokens.split_first()
        && !["|", ":", "=", ",", ")"].contains(&token)
    {
        *tokens = rest;
        if token.trim().is_empty() {
            whitespace += token;
            continue;
        }
        let operand = match parse_operand(token, tokens) {
            // The command's other operands are the arguments of a method.
            (receiver, Some(path)) if operands.is_empty() => {
                format!(" {FIELD} \"{path}\" {receiver}")
            }
            (receiver, Some(path)) => format!("({FIELD} \"{path}\" {receiver})"),
            (operand, None) => operand,
        };
        operands.push((std::mem::take(&mut whitespace), operand));
    }
    // `and` and `or` return their last argument without testing it, unless a pipe supplies another.
    // A wrapper for these functions would not short-circuit.
    if let [(_, function), arguments @ ..] = operands.as_mut_slice()
        && ["and", "or"].contains(&function.as_str())
    {
        let tested_count = arguments.len().saturating_sub(usize::from(!is_piped));
        for (_, argument) in arguments.iter_mut().take(tested_count) {
            *argument = format!("({CONDITION} {argument})");
        }
    }
    let operands = operands.into_iter().flat_map(<[String; 2]>::from);
    operands.chain([whitespace]).collect()
}

/// Parses the operand that starts with `token` into a receiver and the path of its field, if any.
fn parse_operand<'a>(token: &'a str, tokens: &mut &[&'a str]) -> (String, Option<&'a str>) {
    if token != "(" {
        let is_name = |first: char| first.is_alphabetic() || "$.".contains(first);
        return match token.split_once('.') {
            Some(("", path)) if is_field_path(path) => (".".into(), Some(path)),
            Some((name, path)) if name.starts_with(is_name) && is_field_path(path) => {
                (name.into(), Some(path))
            }
            _ => (token.into(), None),
        };
    }
    let pipeline = rewrite_pipeline(tokens);
    let Some((&")", rest)) = tokens.split_first() else {
        return (format!("({pipeline}"), None);
    };
    let path = rest
        .first()
        .and_then(|next| next.strip_prefix('.'))
        .filter(|path| is_field_path(path));
    *tokens = &rest[usize::from(path.is_some())..];
    (format!("({pipeline})"), path)
}

fn is_field_path(path: &str) -> bool {
    path.split('.').all(|name| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name
                .chars()
                .all(|character| character.is_alphanumeric() || character == '_')
    })
}
