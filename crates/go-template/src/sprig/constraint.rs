//! Version constraints for `semverCompare`. They differ from Cargo's in the meaning of a bare or
//! partial version.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;
use semver::Version;

/// Parses a version that may have a `v` prefix and may lack trailing numbers.
pub(super) fn parse_version(text: &str) -> Result<Version, String> {
    parse_partial_version(text).map(|(version, _)| version)
}

/// Returns the version padded with zeros, and how many of its numbers `text` specifies.
fn parse_partial_version(text: &str) -> Result<(Version, usize), String> {
    let bare = text.strip_prefix('v').unwrap_or(text);
    let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
    let given_numbers = Vec::from_iter(
        numbers
            .split('.')
            .take_while(|number| !["x", "X", "*"].contains(number))
            .map(remove_leading_zeros),
    );
    let padded = [&given_numbers[..], &["0"; 3][given_numbers.len().min(3)..]]
        .concat()
        .join(".");
    Ok((
        format!("{padded}{suffix}")
            .parse()
            .map_err(|_| format!("{text:?} is not a semantic version"))?,
        given_numbers.len(),
    ))
}

fn remove_leading_zeros(number: &str) -> &str {
    match number.trim_start_matches('0') {
        "" if !number.is_empty() => "0",
        digits => digits,
    }
}

pub(super) fn satisfies_constraint(constraint: &str, version: &str) -> Result<bool, String> {
    static COMPARISON: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"([=!<>~^]*)\s*([^\s,=!<>~^]+)"));
    let (version, comparison_regex) = (
        self::parse_version(version)?,
        COMPARISON.as_ref().map_err(ToString::to_string)?,
    );
    let mut is_satisfied = false;
    for alternative in constraint.split("||") {
        let range = alternative
            .split_once(" - ")
            .map(|(lowest, highest)| format!(">={lowest} <={highest}"));
        let (mut is_match, mut has_bound, mut allows_prerelease) = (true, false, false);
        for captures in comparison_regex.captures_iter(range.as_deref().unwrap_or(alternative)) {
            let (bound, given_count) = parse_partial_version(&captures[2])?;
            is_match &= compare_version(&captures[1], &bound, given_count, &version)?;
            has_bound = true;
            allows_prerelease |= !bound.pre.is_empty();
        }
        // A pre-release satisfies only an alternative in which some bound is also a pre-release.
        is_satisfied |= is_match && has_bound && (version.pre.is_empty() || allows_prerelease);
    }
    Ok(is_satisfied)
}

fn compare_version(
    operator: &str,
    bound: &Version,
    given_count: usize,
    version: &Version,
) -> Result<bool, String> {
    let get_numbers = |version: &Version| [version.major, version.minor, version.patch];
    let shares_prefix = |count: usize| get_numbers(version)[..count] == get_numbers(bound)[..count];
    let order = version.cmp_precedence(bound);
    // A partial version matches every version with that prefix.
    let is_same = if given_count < 3 {
        shares_prefix(given_count)
    } else {
        order == Ordering::Equal
    };
    Ok(match operator {
        "" | "=" => is_same,
        "!=" => !is_same,
        ">" => order.is_gt() && !is_same,
        "<" => order.is_lt(),
        ">=" | "=>" => order.is_ge(),
        "<=" | "=<" => order.is_le() || is_same,
        "~" | "~>" => order.is_ge() && shares_prefix(given_count.min(2)),
        "^" => {
            order.is_ge()
                && shares_prefix(
                    get_numbers(bound)
                        .iter()
                        .position(|number| *number > 0)
                        .map_or(3, |first| first + 1)
                        .min(given_count),
                )
        }
        _ => return Err(format!("{operator} is not a comparison operator")),
    })
}
