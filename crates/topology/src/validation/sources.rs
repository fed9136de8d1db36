//! Reports a topology error in the manifest object that contains the field.

use capyard_api::FieldPath;
use capyard_manifest::{Object, ObjectKey, ValidationContext};

use crate::error::{FieldLocation, TopologyError};

/// The manifest objects that a [`FieldLocation`] may refer to. One of them is being validated.
#[derive(Clone, Copy)]
pub(super) struct SourceObjects<'a> {
    pub cluster: Option<&'a Object>,
    pub class: Option<&'a Object>,
}

impl<'a> SourceObjects<'a> {
    pub(super) fn resolve_location(
        self,
        context: &ValidationContext<'a>,
        location: &FieldLocation,
    ) -> Option<(&'a Object, FieldPath)> {
        Some(match location.clone() {
            FieldLocation::Cluster(path) => (self.cluster?, path),
            FieldLocation::Class(path) => (self.class?, path),
            FieldLocation::Template(template, path) => (
                context.objects.find(&ObjectKey::new(
                    &template.api_group,
                    &template.kind,
                    self.class?.document.namespace(),
                    &template.name,
                ))?,
                path,
            ),
        })
    }

    /// Reports an error at its source. If `is_refused`, admission rejects the object for it, as
    /// upstream does.
    pub(super) fn report_error(
        self,
        context: &mut ValidationContext<'a>,
        TopologyError {
            mut finding,
            location,
            related,
        }: TopologyError,
        is_refused: bool,
    ) {
        finding.is_refused = is_refused && finding.is_error();
        for (location, label) in related {
            finding = finding.related(
                self.resolve_location(context, &location)
                    .and_then(|(object, path)| object.locate(path)),
                label,
            );
        }
        match self.resolve_location(context, &location) {
            // The desired state repeats errors that `check_machine_settings` has already reported.
            Some((object, path))
                if !is_refused
                    && std::ptr::eq(object, context.subject)
                    && context.has_error_at_path(&path) => {}
            Some((object, path)) => context.report_in_object(object, path, finding),
            None => context.report("spec", finding),
        }
    }
}
