//! Findings as SARIF 2.1.0, which code-scanning services show on a pull request.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{Code, Finding, Location};

/// Builds a SARIF log of `findings`. `version` is capyard's own.
pub fn to_sarif(findings: &[Finding], version: &str) -> Value {
    let rule = |code: &Code| {
        let help = code.render_help();
        let summary = help.lines().next();
        json!({ "id": code, "shortDescription": { "text": summary }, "help": { "text": help, "markdown": help } })
    };
    let codes: BTreeSet<&Code> = findings.iter().map(|finding| &finding.code).collect();
    let driver = json!({ "name": "capyard", "version": version, "rules": Vec::from_iter(codes.into_iter().map(rule)) });
    let results: Vec<_> = findings.iter().map(build_result).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "columnKind": "unicodeCodePoints", "results": results }],
    })
}

fn build_result(finding: &Finding) -> Value {
    let related_locations = finding.related.iter().enumerate().map(
        |(id, (location, label))| json!({ "id": id, "physicalLocation": build_physical_location(location), "message": { "text": label } }),
    );
    let help = finding
        .help
        .as_ref()
        .map(|help| format!("\nFix: {help}"))
        .unwrap_or_default();
    json!({
        "ruleId": finding.code,
        "level": finding.severity,
        "message": { "text": format!("{}{help}", finding.message) },
        "locations": Vec::from_iter(finding.location.iter().map(|location| json!({ "physicalLocation": build_physical_location(location) }))),
        "relatedLocations": related_locations.collect::<Vec<_>>(),
    })
}

fn build_physical_location(location: &Location) -> Value {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'.')
        .remove(b'-')
        .remove(b'_');
    let name = location.source.name.trim_start_matches("./");
    let uri = format!(
        "{}{}",
        if name.starts_with('/') { "file://" } else { "" },
        utf8_percent_encode(name, RESERVED)
    );
    let end = location.column()
        + location
            .text()
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .count();
    json!({
        "artifactLocation": { "uri": uri },
        "region": { "startLine": location.line(), "startColumn": location.column(), "endColumn": end },
    })
}
