//! Generates object names. Where upstream uses five random characters, these are a hash of the
//! object's purpose, so that an interrupted reconcile creates no duplicate.

use aws_lc_rs::digest::{SHA256, digest};
use capyard_api::names::{SUFFIX_ALPHABET, truncate_name};
use capyard_api::syntax::is_dns_subdomain;
use capyard_api::{ClassNaming, FieldPath, Resource};
use capyard_controller_util::codes::TEMPLATE_INVALID;
use capyard_go_template::render_template;
use serde_json::{Value, json};

use super::DesiredStateBuilder;
use crate::error::{FieldLocation, TopologyError};
use crate::worker_groups::WorkerKind;

impl DesiredStateBuilder<'_> {
    /// Generates the five-character suffix for `purpose`, which is unique within the cluster.
    pub(super) fn generate_suffix(&self, purpose: Value) -> String {
        let seed = json!([self.cluster.namespace(), self.cluster.name(), purpose]).to_string();
        let to_character = |byte: &u8| {
            char::from(SUFFIX_ALPHABET.as_bytes()[usize::from(*byte) % SUFFIX_ALPHABET.len()])
        };
        digest(&SHA256, seed.as_bytes()).as_ref()[..5]
            .iter()
            .map(to_character)
            .collect()
    }

    /// Generates a name from `naming`, which is below `class_path`. `worker_group` is the kind and
    /// topology name of a worker group.
    pub(super) fn generate_name(
        &self,
        naming: &ClassNaming,
        class_path: FieldPath,
        worker_group: Option<(WorkerKind, &str)>,
    ) -> Result<String, TopologyError> {
        let purpose = worker_group.map_or_else(
            || json!(class_path.to_string()),
            |(kind, name)| json!([kind.variable_name(), name]),
        );
        render_name(
            naming,
            &class_path,
            self.cluster.name(),
            worker_group,
            &self.generate_suffix(purpose),
        )
    }
}

pub(crate) fn render_name(
    naming: &ClassNaming,
    class_path: &FieldPath,
    cluster_name: &str,
    worker_group: Option<(WorkerKind, &str)>,
    random: &str,
) -> Result<String, TopologyError> {
    let mut variables = json!({ "cluster": { "name": cluster_name }, "random": random });
    if let Some((kind, name)) = worker_group {
        variables[kind.variable_name()] = json!({ "topologyName": name });
    }
    let name = match (naming.template.as_str(), worker_group) {
        ("", None) => Ok(format!("{cluster_name}-{random}")),
        ("", Some((_, name))) => Ok(format!("{cluster_name}-{name}-{random}")),
        (template, _) => render_template(template, &variables),
    };
    let name = name
        .map(|name| truncate_name(name, random))
        .and_then(|name| {
            if is_dns_subdomain(&name) {
                Ok(name)
            } else {
                Err(format!("the template renders {name:?}"))
            }
        });
    name.map_err(|reason| {
        let fix = "use a template such as {{ .cluster.name }}-{{ .random }}";
        TopologyError::new(
            TEMPLATE_INVALID,
            FieldLocation::Class(class_path.join("naming.template")),
            format!("this template cannot name an object: {reason}"),
            fix,
        )
    })
}
