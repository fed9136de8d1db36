//! An error in a Cluster's topology or its class, with the location of the field. `capyard check`
//! reports it as a finding, and the controller as a blocker.

use capyard_api::{FieldPath, ProviderRef, TemplateSource};
use capyard_findings::Finding;
use capyard_manifest::codes::UNSUPPORTED;
use capyard_runtime::ReconcileError;

/// The object that contains a field, and the field's path in the stored version.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FieldLocation {
    Cluster(FieldPath),
    Class(FieldPath),
    Template(Box<ProviderRef>, FieldPath),
}

impl FieldLocation {
    /// Returns the location of the field at `path` in the template `source`. An inline template has
    /// no fields, so its location is its declaration in the class.
    pub(crate) fn from_template(source: &TemplateSource, path: FieldPath) -> Self {
        match source.reference {
            Some(reference) => Self::Template(reference.to_provider_ref().into(), path),
            None => Self::Class(source.to_field_path()),
        }
    }

    /// Returns the location of the field at the relative path `rest`.
    pub(crate) fn join(&self, rest: &FieldPath) -> Self {
        match self {
            Self::Cluster(path) => Self::Cluster(path.concat(rest)),
            Self::Class(path) => Self::Class(path.concat(rest)),
            Self::Template(template, path) => Self::Template(template.clone(), path.concat(rest)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopologyError {
    pub finding: Finding,
    pub location: FieldLocation,
    /// Other locations that contribute to the error, each with a label.
    pub related: Vec<(FieldLocation, String)>,
}

impl TopologyError {
    pub(crate) fn new(
        code: capyard_findings::Code,
        location: FieldLocation,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self::from_finding(location, Finding::error(code, cause).help(fix))
    }

    pub(crate) fn from_finding(location: FieldLocation, finding: Finding) -> Self {
        Self {
            finding,
            location,
            related: Vec::new(),
        }
    }

    /// Creates the warning for a `feature` that requires a runtime extension.
    pub(crate) fn from_unsupported_extension(
        location: FieldLocation,
        feature: &str,
        fix: &str,
    ) -> Self {
        let cause =
            format!("capyard does not call runtime extensions, so it does not support {feature}");
        Self::from_finding(location, Finding::warning(UNSUPPORTED, cause).help(fix))
    }

    pub(crate) fn with_related(
        mut self,
        location: FieldLocation,
        label: impl Into<String>,
    ) -> Self {
        self.related.push((location, label.into()));
        self
    }
}

impl From<TopologyError> for ReconcileError {
    fn from(
        TopologyError {
            finding, location, ..
        }: TopologyError,
    ) -> Self {
        let location = match location {
            FieldLocation::Cluster(path) => format!("the Cluster's {path}"),
            FieldLocation::Class(path) => format!("the ClusterClass's {path}"),
            FieldLocation::Template(template, path) => format!("{path} of {template}"),
        };
        Self::Blocked(capyard_findings::Blocker {
            code: finding.code.clone(),
            cause: format!("{} (see {location})", finding.message),
            fix: finding.help.clone().unwrap_or_default(),
        })
    }
}
