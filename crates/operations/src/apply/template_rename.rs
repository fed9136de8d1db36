//! Suggests renaming an edited template. An edit is either rejected or replaces no machine, whereas
//! a new name starts a rollout.

use capyard_api::names::group;
use capyard_findings::Finding;
use capyard_manifest::Document;
use capyard_manifest::codes::IMMUTABLE_FIELD;

use super::batch::Batch;
use crate::codes::{REFUSED, TEMPLATE_EDITED};
use crate::fleet::references::find_references;

/// Adds the rename hint to each of `findings` that rejects a template edit, and appends a warning
/// for each template edit that `batch` accepts.
pub(super) fn add_rename_hints(
    findings: &mut Vec<Finding>,
    batch: &Batch,
    documents: &[&Document],
) {
    for finding in findings
        .iter_mut()
        .filter(|finding| is_immutability_error(finding))
    {
        let mut templates = documents.iter().filter(|document| is_template(document));
        if let Some(template) = templates.find(|template| {
            finding.object == Some(format!("{}/{}", template.kind(), template.name()))
        }) {
            *finding = with_rename_hint(finding.clone(), template, documents);
        }
    }
    for object in &batch.objects {
        // Editing a ClusterClass's template does start a rollout, because each Cluster gets a new
        // copy.
        if !is_template(object.document) || object.list_owner_classes().next().is_some() {
            continue;
        }
        if let Some(field) = object
            .list_changed_fields()
            .iter()
            .find(|field| field.starts_with("spec."))
        {
            let message = format!(
                "this edit of {} replaces no machine: it applies only to new ones",
                object.document.display_name()
            );
            let finding = object.document.attach_location(
                Finding::warning(TEMPLATE_EDITED, message),
                &field.as_str().into(),
            );
            findings.push(with_rename_hint(finding, object.document, documents));
        }
    }
}

fn is_template(document: &Document) -> bool {
    document.kind().ends_with("Template") && document.group().ends_with(group::CORE)
}

/// A `refused` finding quotes the API server or a third-party webhook, which give no typed reason.
fn is_immutability_error(finding: &Finding) -> bool {
    finding.code == IMMUTABLE_FIELD
        || finding.code == REFUSED && finding.message.contains("immutable")
}

/// Adds the suggested name to `finding`, with the location of each reference to `template`.
fn with_rename_hint(finding: Finding, template: &Document, documents: &[&Document]) -> Finding {
    let new_name = increment_name(template.name());
    let mut locations = vec![template.locate(&"metadata.name".into())];
    for referrer in documents
        .iter()
        .filter(|document| document.namespace() == template.namespace())
    {
        for (path, reference) in find_references(&referrer.value["spec"], "spec".into()) {
            if reference["kind"] == template.kind() && reference["name"] == template.name() {
                locations.push(referrer.locate(&path.key("name")));
            }
        }
    }
    let mut finding = finding.help(format!(
        "to roll out the edit, rename the template to {new_name}, and change each reference to it"
    ));
    for location in locations {
        finding = finding.related(location, format!("write {new_name}"));
    }
    finding
}

/// Increments the numeric suffix of `name`, or appends `-2` if it has none.
fn increment_name(name: &str) -> String {
    if let Some((stem, suffix)) = name.rsplit_once('-')
        && let Some(next_number) = suffix
            .parse::<u32>()
            .ok()
            .and_then(|number| number.checked_add(1))
    {
        return format!("{stem}-{next_number}");
    }
    format!("{name}-2")
}
