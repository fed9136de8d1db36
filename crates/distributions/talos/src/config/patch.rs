//! Parses and applies RFC 6902 patches and strategic merge patches.

use capyard_api::FieldPath;
use capyard_manifest::YamlContent;
use json_patch::{AddOperation, PatchOperation};
use serde_json::{Value, json};

use super::error::config_error;
use super::merge::{apply_deletion, merge_value};
use super::parse::{self, Document};
use super::releases::Feature;
use super::schema::Schema;
use super::validate::check_unique_documents;
use super::{ConfigError, MachineConfig, VersionContract, get_document_id, get_document_kind};
use crate::api::{ConfigPatch, TalosConfigSpec};

pub(crate) struct Patch(PatchFormat);

enum PatchFormat {
    Operations(Vec<PatchOperation>),
    Strategic(Vec<Document>),
}

impl Patch {
    /// Parses the patches of `spec` in the order in which they apply, each with its field path.
    pub(crate) fn parse_spec_patches(
        spec: &TalosConfigSpec,
        contract: VersionContract,
    ) -> impl Iterator<Item = (String, Result<Self, ConfigError>)> {
        let parse_operation = |ConfigPatch { op, path, value }: &ConfigPatch| {
            Self::from_operations(json!([{ "op": op, "path": path, "value": value }]))
        };
        let json_patches = spec.config_patches.iter().map(parse_operation).enumerate();
        let json_patches =
            json_patches.map(|(index, patch)| (format!("configPatches[{index}]"), patch));
        let strategic_patches = spec
            .strategic_patches
            .iter()
            .map(move |text| Self::parse(text, contract))
            .enumerate();
        json_patches.chain(
            strategic_patches.map(|(index, patch)| (format!("strategicPatches[{index}]"), patch)),
        )
    }

    fn parse(text: &str, contract: VersionContract) -> Result<Self, ConfigError> {
        match parse::parse_yaml(text)?.as_slice() {
            [root] if matches!(root.content, YamlContent::List(_)) => {
                Self::from_operations(parse::to_untyped_value(root))
            }
            roots => {
                let documents = roots
                    .iter()
                    .map(|root| parse::parse_document(root, contract))
                    .collect::<Result<Vec<_>, _>>()?;
                check_unique_documents(documents.iter().map(|document| &document.value))?;
                Ok(Self(PatchFormat::Strategic(documents)))
            }
        }
    }

    fn from_operations(list: Value) -> Result<Self, ConfigError> {
        let fix = "in each operation, set `op` to add, remove or replace, and set a `path` that starts with /";
        serde_json::from_value(list)
            .map(|list| Self(PatchFormat::Operations(list)))
            .or_else(|_| config_error("the patch item is not an RFC 6902 operation", fix))
    }

    /// Lists the fields that the patch sets to null, which has no effect.
    pub(crate) fn list_null_paths(&self) -> impl Iterator<Item = &FieldPath> {
        let documents = if let PatchFormat::Strategic(documents) = &self.0 {
            documents.as_slice()
        } else {
            &[]
        };
        documents.iter().flat_map(|document| &document.nulls)
    }

    pub(super) fn apply(
        self,
        config: &mut MachineConfig,
        contract: VersionContract,
    ) -> Result<(), ConfigError> {
        match self.0 {
            PatchFormat::Strategic(documents) => documents
                .into_iter()
                .try_for_each(|document| merge_document(config, document, contract)),
            PatchFormat::Operations(operations) => {
                let [document] = config.0.as_mut_slice() else {
                    let cause = "an RFC 6902 patch cannot apply to several documents, which every config has from Talos 1.12 on";
                    return config_error(
                        cause,
                        "use a strategic patch; or, for an older image, set talosVersion",
                    );
                };
                operations
                    .into_iter()
                    .try_for_each(|operation| apply_operation(document, operation))?;
                *config = MachineConfig::parse(&config.to_yaml(), contract)?;
                Ok(())
            }
        }
    }
}

fn apply_operation(document: &mut Value, operation: PatchOperation) -> Result<(), ConfigError> {
    let operation = match operation {
        // Talos's JSON patch library lets `replace` create a missing key.
        PatchOperation::Replace(replace) if document.pointer(replace.path.as_str()).is_none() => {
            PatchOperation::Add(AddOperation {
                path: replace.path,
                value: replace.value,
            })
        }
        other => other,
    };
    json_patch::patch(document, &[operation]).or_else(|error| {
        config_error(
            format!("the operation on {} fails: {}", error.path, error.kind),
            "add the parent path first, or use a strategic patch",
        )
    })
}

fn merge_document(
    MachineConfig(documents): &mut MachineConfig,
    patch: Document,
    contract: VersionContract,
) -> Result<(), ConfigError> {
    let kind = get_document_kind(&patch.value);
    let schema = Schema::for_document(kind).unwrap_or(Schema::Any);
    let root_path = FieldPath::from(kind);
    let is_document_deletion = patch
        .deletions
        .iter()
        .any(|deletion| deletion.path.0.is_empty());
    let Some(index) = documents
        .iter()
        .position(|document| get_document_id(document) == get_document_id(&patch.value))
    else {
        if !patch.deletions.is_empty() && !contract.has_feature(Feature::RevisedPatchRules) {
            return config_error(
                format!("the config has no such {kind} to delete from"),
                "remove that part of the patch",
            );
        }
        if !is_document_deletion {
            documents.push(patch.value);
        }
        return Ok(());
    };
    if is_document_deletion {
        documents.remove(index);
        return Ok(());
    }
    patch
        .deletions
        .iter()
        .try_for_each(|deletion| apply_deletion(&mut documents[index], deletion, schema))?;
    merge_value(
        &mut documents[index],
        patch.value,
        schema,
        &root_path,
        contract,
    )
}
