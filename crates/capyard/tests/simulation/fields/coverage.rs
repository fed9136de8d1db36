//! The kinds of evidence that a field is implemented, and the waivers for fields without any.

use std::collections::BTreeMap;

use capyard_findings::Source;
use capyard_manifest::parse_values;
use regex::Regex;
use serde::de::DeserializeOwned;

/// The evidence for one leaf field. Where several apply, the later variant is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FieldCoverage {
    /// Setting the leaf raises `unsupported`, `ignored-field` or `reference-namespace`.
    Reported,
    /// The leaf belongs to an older API version, and converts to or from a stored leaf.
    Converted,
    /// A case sets the leaf, and no effect has been shown yet.
    Set,
    /// The leaf's generated string occurs in the effects of a run.
    Traced,
    /// A run with another value has different effects.
    Changed,
    /// A controller writes this status leaf.
    Written,
    /// A waiver with this reason matches the leaf.
    Waived(&'static str),
}

/// The coverage by leaf name. `None` means uncovered.
pub(super) type CoverageMap = BTreeMap<String, Option<FieldCoverage>>;

/// Regular expressions for leaf names, by the reason of their waiver.
pub(super) type Waivers = BTreeMap<String, Vec<String>>;

pub(super) fn parse_documents<T: DeserializeOwned>(yaml: &str) -> Vec<T> {
    let documents = parse_values(&Source::new("", yaml)).unwrap();
    documents
        .into_iter()
        .map(|document| serde_json::from_value(document).unwrap())
        .collect()
}

pub(super) fn read_data_file(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/simulation/fields/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// Marks the waived leaves. Returns a failure for each obsolete waiver, and one with
/// `uncovered_message` for each uncovered leaf.
pub(super) fn apply_waivers(
    coverage_map: &mut CoverageMap,
    waivers: &'static Waivers,
    uncovered_message: &str,
) -> Vec<String> {
    let mut failures = Vec::new();
    for (reason, patterns) in waivers {
        for pattern in patterns {
            let regex = Regex::new(&format!(
                "^{}$",
                pattern.replace("[]", r"\[\]").replace("{}", r"\{\}")
            ))
            .unwrap();
            let matches = Vec::from_iter(
                coverage_map
                    .iter_mut()
                    .filter(|(name, _)| regex.is_match(name)),
            );
            if matches.is_empty() {
                failures.push(format!("{pattern}: this waiver matches no leaf"));
            }
            for (name, coverage) in matches {
                if let Some(previous) = coverage.replace(FieldCoverage::Waived(reason))
                    && previous != FieldCoverage::Set
                {
                    failures.push(format!(
                        "{name}: is waived, but has the coverage {previous:?}"
                    ));
                }
            }
        }
    }
    let uncovered_leaves = coverage_map
        .iter()
        .filter(|(_, coverage)| coverage.is_none());
    failures.extend(uncovered_leaves.map(|(name, _)| format!("{name}: {uncovered_message}")));
    failures
}

#[expect(
    clippy::print_stdout,
    reason = "the counts are part of the test's output"
)]
pub(super) fn print_counts(coverage_map: &CoverageMap) {
    let mut counts = BTreeMap::<_, usize>::new();
    for coverage in coverage_map.values().flatten() {
        *counts.entry(coverage).or_default() += 1;
    }
    println!("{counts:#?}");
}
