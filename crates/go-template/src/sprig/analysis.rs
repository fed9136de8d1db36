//! Static analysis of a patch's template.

use crate::scanner::scan_template;

/// Returns the top-level variables that `template` definitely uses. After `range` or `with`, the
/// dot may be another value, so only `$.name` counts.
pub fn find_variables(template: &str) -> Vec<String> {
    let code = scan_template(template)
        .map(|scanned| scanned.code)
        .unwrap_or_default();
    let words =
        code.split(|character: char| character.is_whitespace() || "(|,".contains(character));
    let mut is_root = true;
    let parse_variable = |word: &str| {
        is_root &= !["range", "with", "define", "block"].contains(&word);
        let path = word
            .strip_prefix("$.")
            .or(word.strip_prefix('.').filter(|_| is_root))?;
        path.split(['.', ')'])
            .next()
            .filter(|name| !name.is_empty())
            .map(String::from)
    };
    words.filter_map(parse_variable).collect()
}
