//! `capyard crds`: prints the CRDs or the JSON schema of the built-in kinds.

use capyard_api::json_schema::build_editor_schema;
use capyard_manifest::to_yaml_stream;
use capyard_webhook::build_service_client_config;
use serde_json::json;

use crate::builtin;
use crate::home::Home;
use crate::output::{print_json, print_result};

#[derive(clap::Args)]
pub(crate) struct CrdsArgs {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "human")]
    Yaml,
    Json,
    /// One schema for a manifest of any kind and version, for editors
    JsonSchema,
}

impl CrdsArgs {
    pub(super) fn run(self, home: &Home) {
        let scheme = builtin::build_registry(home, None).scheme;
        let webhook = build_service_client_config();
        let build_crds = || {
            scheme
                .definitions()
                .map(|definition| definition.to_crd(&webhook))
                .collect::<Vec<_>>()
        };
        match self.format {
            Format::Yaml => print_result(to_yaml_stream(&build_crds())),
            Format::Json => {
                print_json(&json!({ "apiVersion": "v1", "kind": "List", "items": build_crds() }))
            }
            Format::JsonSchema => print_json(&build_editor_schema(scheme.definitions())),
        }
    }
}
