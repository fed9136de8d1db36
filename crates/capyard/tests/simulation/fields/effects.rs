//! Collects the observable effects of a run. A copy in another spec or in a status is not an
//! effect, nor is a message that quotes the value.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::FieldPath;
use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_manifest::{Document, ObjectSet};
use capyard_simulation::SimulationState;
use capyard_simulation_harness::{Simulation, capture_requests};
use regex::Regex;
use serde_json::Value;

use super::leaf::{FULL_SCHEME, MARKER_PREFIX};

/// Runs for `seconds` and returns the effects as text. The values of `output_fields`, each given as
/// `Kind path`, count as effects too.
pub(super) fn collect_effects(
    simulation: &mut Simulation,
    seconds: u64,
    output_fields: &[String],
) -> String {
    // Signatures differ between runs, and so do certificates and the data that embeds them.
    static KEY_MATERIAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)-----BEGIN.*?-----END|[A-Za-z0-9+/=]{60,}").unwrap());
    // The cases set health checks, rollout limits, preflight checks and addresses to values that
    // violate these invariants.
    let ignored_invariants = [
        "no unnecessary remediation",
        "surge",
        "availability",
        "control plane upgraded first",
        "address allocated while in use",
        "no duplicate address",
    ];
    let mut lines =
        capture_requests(|| simulation.run_ignoring_invariants(&ignored_invariants, seconds, &[]));
    let state = &simulation.state;
    lines.extend(
        simulation
            .event_log
            .iter()
            .filter(|line| !line.contains(" write "))
            .cloned(),
    );
    lines.extend(
        state
            .workload_clusters
            .values()
            .flat_map(|cluster| cluster.store.list_all())
            .map(|object| decode_secret(object).unwrap_or(object.to_string())),
    );
    for object in state.management.list_all() {
        let (kind, metadata, status) = (
            as_str_or_empty(&object["kind"]),
            &object["metadata"],
            &object["status"],
        );
        let conditions = iter_items(&status.get("v1beta2").unwrap_or(status)["conditions"]);
        lines.extend(conditions.map(|condition| {
            format!(
                "{kind} {} {} {}",
                condition["type"], condition["status"], condition["lastTransitionTime"]
            )
        }));
        // Only generated keys count, because other labels contain template hashes.
        let metadata_entries = ["labels", "annotations"]
            .into_iter()
            .filter_map(|field| metadata[field].as_object())
            .flatten();
        lines.extend(
            metadata_entries
                .filter(|(key, _)| key.starts_with(MARKER_PREFIX))
                .map(|(_, value)| value.to_string()),
        );
        let paths = output_fields
            .iter()
            .filter_map(|field| field.strip_prefix(kind)?.strip_prefix(' '));
        lines.extend(paths.map(|path| match path {
            "findings" => format_findings(object, state),
            path => FieldPath::from(path).get(object).to_string(),
        }));
        lines.extend(decode_secret(object));
    }
    KEY_MATERIAL.replace_all(&lines.join("\n"), "").into()
}

/// Decodes `object` if it is a Secret. Secrets hold bootstrap data, host metadata and network data.
fn decode_secret(object: &Value) -> Option<String> {
    let data = object["data"]
        .as_object()
        .filter(|_| object["kind"] == "Secret")?;
    let decode = |value| {
        String::from_utf8_lossy(&BASE64_STANDARD.decode(as_str_or_empty(value)).unwrap())
            .into_owned()
    };
    Some(
        data.iter()
            .map(|(key, value)| {
                format!("{} {key}: {}\n", object["metadata"]["name"], decode(value))
            })
            .collect(),
    )
}

fn format_findings(subject: &Value, state: &SimulationState) -> String {
    let load_object = |object: &Value| {
        FULL_SCHEME
            .load_object(Document::from_value(object.clone()), None)
            .0
    };
    let mut objects = ObjectSet::default();
    for object in state.management.list_all() {
        objects.add(load_object(object));
    }
    let findings = FULL_SCHEME.validate_object(&load_object(subject), &objects);
    findings
        .iter()
        .map(|finding| format!("{:?} {}\n", finding.path, finding.message))
        .collect()
}
