//! Generates the base machine config, before patches.

mod defaults;
mod kubernetes_documents;
mod main_document;

use capyard_api::json::remove_all_nulls;

use super::releases::Feature;
use super::{ConfigInputs, MachineConfig, MachineType};

pub(super) fn generate_config(machine_type: MachineType, inputs: &ConfigInputs) -> MachineConfig {
    let mut documents = if inputs.contract.has_feature(Feature::KubernetesDocuments) {
        kubernetes_documents::generate_documents(machine_type, inputs)
    } else {
        main_document::generate_documents(machine_type, inputs)
    };
    documents.iter_mut().for_each(remove_all_nulls);
    MachineConfig(documents)
}
