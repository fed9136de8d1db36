//! `serialize_with` functions that write findings in their documented JSON form.

use capyard_findings::Finding;
use serde::{Serialize, Serializer};

pub(crate) fn serialize_finding<S: Serializer>(
    finding: &Finding,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    finding.to_json().serialize(serializer)
}

pub(crate) fn serialize_findings<S: Serializer>(
    findings: &[Finding],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(Finding::to_json))
}
