//! Reports the findings of the ignition format at their locations in the manifest.

use capyard_api::FieldPath;
use capyard_findings::Location;
use capyard_manifest::ValidationContext;

use crate::api::{Format, KubeadmConfigSpec};
use crate::ignition;

pub(super) fn validate_ignition(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &KubeadmConfigSpec,
) {
    if spec.format != Some(Format::Ignition) {
        if spec.ignition != Default::default() {
            context.report_invalid(
                spec_path.key("ignition"),
                "these settings are for the ignition format",
                "set `format: ignition`, or remove the `ignition` field",
            );
        }
        return;
    }
    for mut finding in ignition::validate_spec(spec) {
        let path = spec_path.concat(&finding.path.take().unwrap_or_default());
        let embedded_line = finding
            .location
            .take()
            .and_then(|embedded| locate_embedded_line(&context.subject.locate(&path)?, &embedded));
        if let Some(line) = embedded_line {
            finding = finding.related(Some(line), "this line");
        }
        context.report(path, finding);
    }
}

/// Maps `embedded`, a location in the value of the YAML scalar at `scalar`, to the manifest. Returns
/// `None` unless the scalar is a block that has that line verbatim.
fn locate_embedded_line(scalar: &Location, embedded: &Location) -> Option<Location> {
    let expected_text = embedded.source.text[embedded.first_line()].trim();
    let text = &scalar.source.text;
    let mut offset = scalar.first_line().start;
    // The scalar's span starts at either its first line or the block's header.
    for (index, line) in text[offset..]
        .split_inclusive('\n')
        .take(embedded.line() + 1)
        .enumerate()
    {
        if index + 1 >= embedded.line() && line.trim() == expected_text {
            let start = offset + line.len() - line.trim_start().len();
            return Some(Location::new(
                &scalar.source,
                start..start + expected_text.len(),
            ));
        }
        offset += line.len();
    }
    None
}
