//! Transpiles `additionalConfig`, a Container Linux Config, to an Ignition config.
//!
//! ```text
//! text → YamlNode → schema::decode_config → rules::validate_config → conversion::convert_config
//! ```

mod conversion;
mod report;
mod rules;
mod schema;
mod source_map;

use capyard_api::FieldPath;
use capyard_findings::{Finding, Source};
use capyard_manifest::parse_nodes;
use serde_json::Value;

use self::report::Report;
use self::source_map::SourceMap;
use crate::api::ContainerLinuxConfig;

/// The result of [`transpile`].
#[derive(Default)]
pub(super) struct Transpilation {
    /// The Ignition config, without a version. It is incomplete if a finding is an error.
    pub config: Value,
    /// The findings, with locations in the text of `additionalConfig`.
    pub findings: Vec<Finding>,
}

/// Validates and converts the `additionalConfig` of `settings`, if there is one.
pub(super) fn transpile(settings: &ContainerLinuxConfig) -> Transpilation {
    let Some(text) = &settings.additional_config else {
        return Transpilation::default();
    };
    let source = Source::new("additionalConfig", text);
    let documents = match parse_nodes(&source) {
        Ok(documents) => documents,
        Err(finding) => {
            return Transpilation {
                config: Value::Null,
                findings: vec![report::convert_syntax_error(&finding)],
            };
        }
    };
    let source_map = SourceMap::new(&source);
    let mut report = Report::new(&source_map, settings.strict == Some(true));
    if documents.len() != 1 {
        report.add_warning(
            &FieldPath::default(),
            &format!("has {} YAML documents", documents.len()),
            "write one document: any after the first is ignored",
        );
    }
    let config = documents.first().map_or(Value::Null, |root| {
        schema::decode_config(root, &source_map, &mut report)
    });
    // A value of the wrong type is absent from `config`, so the rules would report it again.
    if !report.has_type_error {
        rules::validate_config(&config, &mut report);
    }
    Transpilation {
        config: conversion::convert_config(config),
        findings: report.findings,
    }
}
