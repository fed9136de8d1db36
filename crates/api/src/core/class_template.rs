//! The templates of a ClusterClass: references to template objects, and inline templates.

use std::fmt;

use crate::{FieldPath, Kind, ProviderRef, model, patterns};

/// A reference to a provider's template in the namespace of the ClusterClass.
#[model]
pub struct ClassTemplateRef {
    /// The template's API group, and the API version that the patches are written for.
    #[field(required, len = 1..=317, pattern = patterns::API_VERSION)]
    pub api_version: String,
    /// The template's kind.
    #[field(required, len = 1..=63, pattern = patterns::KIND)]
    pub kind: String,
    /// The template's name.
    #[field(required, len = 1..=253, pattern = patterns::DNS_SUBDOMAIN)]
    pub name: String,
}

impl ClassTemplateRef {
    /// Converts to a reference that has an API group instead of an API version.
    pub fn to_provider_ref(&self) -> ProviderRef {
        let api_group = Kind::split_api_version(&self.api_version).0.into();
        ProviderRef {
            api_group,
            kind: self.kind.clone(),
            name: self.name.clone(),
        }
    }
}

/// An empty template, whose content comes from the patches. Set either this or templateRef.
#[model]
pub struct InlineTemplate {
    /// The template's API group, and the API version that the patches are written for.
    #[field(required, len = 1..=317, pattern = patterns::API_VERSION)]
    pub api_version: String,
    /// The template's kind.
    #[field(required, len = 1..=63, pattern = patterns::KIND)]
    pub kind: String,
}

/// The provider template for this component.
#[model]
pub struct ClassTemplate {
    pub template_ref: Option<ClassTemplateRef>,
    pub template: Option<InlineTemplate>,
}

impl ClassTemplate {
    /// Returns the template of the component at `component_path` in the class.
    pub fn to_source(&self, component_path: FieldPath) -> TemplateSource<'_> {
        TemplateSource::new(
            component_path,
            self.template_ref.as_ref(),
            self.template.as_ref(),
        )
    }
}

/// One view of a component's `templateRef` or inline `template`. If neither is set, `api_version`
/// and `kind` are empty.
#[derive(Clone, Debug, PartialEq)]
pub struct TemplateSource<'a> {
    /// The path in the class of the object that has the two fields.
    pub component_path: FieldPath,
    /// The API group, and the API version that the patches are written for.
    pub api_version: &'a str,
    /// The kind of the template, such as `KubeadmConfigTemplate`.
    pub kind: &'a str,
    /// The value of `templateRef`, which takes precedence over `inline`.
    pub reference: Option<&'a ClassTemplateRef>,
    /// The value of `template`.
    pub inline: Option<&'a InlineTemplate>,
}

impl<'a> TemplateSource<'a> {
    pub(super) fn new(
        component_path: FieldPath,
        reference: Option<&'a ClassTemplateRef>,
        inline: Option<&'a InlineTemplate>,
    ) -> Self {
        let (api_version, kind) = match (reference, inline) {
            (Some(reference), _) => (reference.api_version.as_str(), reference.kind.as_str()),
            (None, Some(inline)) => (inline.api_version.as_str(), inline.kind.as_str()),
            (None, None) => ("", ""),
        };
        Self {
            component_path,
            api_version,
            kind,
            reference,
            inline,
        }
    }

    /// Returns the group part of `api_version`.
    pub fn group(&self) -> &'a str {
        Kind::split_api_version(self.api_version).0
    }

    /// Returns the version part of `api_version`.
    pub fn version(&self) -> &'a str {
        Kind::split_api_version(self.api_version).1
    }

    /// Returns the path in the class of the field that declares the template.
    pub fn to_field_path(&self) -> FieldPath {
        self.component_path.key(match self.reference {
            Some(_) => "templateRef",
            None => "template",
        })
    }
}

impl fmt::Display for TemplateSource<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reference {
            Some(reference) => write!(formatter, "{}", reference.to_provider_ref()),
            None => write!(formatter, "the inline {}", self.kind),
        }
    }
}
