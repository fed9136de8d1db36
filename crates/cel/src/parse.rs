//! Parses a CEL expression, and rejects one that could never be evaluated.

use kube_cel::cel::parser::{Expression, Parser};

pub(super) const TYPES: [&str; 9] = [
    "list",
    "map",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "bool",
    "null_type",
];

pub(super) const LIBRARIES: [&str; 10] = [
    "base64",
    "cel",
    "cidr",
    "format",
    "ip",
    "jsonpatch",
    "lists",
    "math",
    "optional",
    "sets",
];

/// Parses `text`, which may refer to `variables`, for inspection. [`crate::compile`] prepares it for
/// evaluation.
pub fn parse_expression(text: &str, variables: &[&str]) -> Result<Expression, String> {
    let (mut depth, mut operators, mut quote, mut is_escaped) = (0_usize, 0, None, false);
    let (mut optional_fields, mut without_double_negation) = (Vec::new(), text.to_owned());
    let mut unpaired_negation = None;
    for (offset, character) in text.char_indices() {
        if quote.is_none() && text[offset..].starts_with(".?") {
            optional_fields.push(offset);
        }
        // The parser reads `!!x` as `!x`, and `--x` as `-x`, so each such pair is replaced with
        // spaces.
        if !character.is_whitespace() {
            match unpaired_negation.take() {
                Some((first, operator)) if operator == character => {
                    for offset in [first, offset] {
                        without_double_negation.replace_range(offset..=offset, " ");
                    }
                }
                _ if quote.is_none() && is_unary_operator(character, &text[..offset]) => {
                    unpaired_negation = Some((offset, character))
                }
                _ => {}
            }
        }
        match (quote, character) {
            (Some(_), _) if is_escaped => {}
            (Some(opening_quote), _) => {
                quote = Some(opening_quote).filter(|opening_quote| *opening_quote != character)
            }
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => operators += usize::from(character.is_ascii_punctuation()),
        }
        is_escaped = character == '\\' && !is_escaped;
        if depth > 32 || operators > 1000 {
            return Err("the expression is nested too deeply, or has too many operators".into());
        }
    }
    let parse_result = Parser::new()
        .enable_optional_syntax(true)
        .max_recursion_depth(2000)
        .parse(&rewrite_optional_fields(
            &without_double_negation,
            &optional_fields,
        ));
    let expression = parse_result.map_err(|errors| {
        errors
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned()
    })?;
    let is_declared = |name: &&str| {
        let is_bound = text
            .match_indices(name)
            .any(|(offset, _)| text[offset + name.len()..].trim_start().starts_with(','));
        variables
            .iter()
            .chain(&TYPES)
            .chain(&LIBRARIES)
            .any(|known_name| known_name == name)
            || name.starts_with(['@', '_'])
            || is_bound
    };
    if let Some(name) = expression
        .references()
        .variables()
        .into_iter()
        .filter(|name| !is_declared(name))
        .min()
    {
        return Err(format!(
            "undeclared variable `{name}`; only `{}` are defined",
            variables.join("` and `")
        ));
    }
    Ok(expression)
}

fn is_unary_operator(character: char, preceding_text: &str) -> bool {
    let ends_operand = |last: char| last.is_alphanumeric() || "_)]}'\"".contains(last);
    character == '!' || character == '-' && !preceding_text.trim_end().ends_with(ends_operand)
}

/// Rewrites the `.?name` at each of `offsets` as `[?'name']`, because the interpreter fails on the
/// former if the field is absent.
fn rewrite_optional_fields(text: &str, offsets: &[usize]) -> String {
    offsets.iter().rfold(text.to_owned(), |text, &offset| {
        let rest = &text[offset + 2..];
        let (name, rest) = rest.split_at(
            rest.find(|character: char| !character.is_ascii_alphanumeric() && character != '_')
                .unwrap_or(rest.len()),
        );
        format!("{}[?'{}']{rest}", &text[..offset], unescape_keyword(name))
    })
}

/// Returns the field that `name` selects. Kubernetes writes a field whose name is a CEL keyword as
/// `__name__`.
pub(super) fn unescape_keyword(name: &str) -> &str {
    const KEYWORDS: &str = "as break const continue else false for function if import in let loop \
        namespace null package return true var void while";
    name.strip_prefix("__")
        .and_then(|name| name.strip_suffix("__"))
        .filter(|name| KEYWORDS.split(' ').any(|keyword| keyword == *name))
        .unwrap_or(name)
}
