//! Warns about KubeadmConfig fields that have no effect on a worker.

use capyard_api::json::has_content;
use capyard_api::{FieldPath, MachineDeployment, MachinePool, Resource};
use capyard_controller_util::validation::find_config_template;
use capyard_manifest::ValidationContext;
use serde_json::Value;

use crate::api::{KubeadmConfig, KubeadmConfigTemplate};

const UNUSED_MESSAGE: &str = "a worker does not use this field";

pub(super) fn validate_deployment(_: &MachineDeployment, context: &mut ValidationContext) {
    warn_about_unused_fields::<KubeadmConfigTemplate>(context, &"spec.template.spec".into());
}

pub(super) fn validate_pool(_: &MachinePool, context: &mut ValidationContext) {
    warn_about_unused_fields::<KubeadmConfig>(context, &"spec".into());
}

fn warn_about_unused_fields<Config: Resource>(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
) {
    let Some(config) =
        find_config_template::<Config>(context.subject).and_then(|key| context.objects.find(&key))
    else {
        return;
    };
    context.warn_if_ignored_in_object(
        config,
        spec_path.key("clusterConfiguration"),
        UNUSED_MESSAGE,
        "set clusterConfiguration in the KubeadmControlPlane",
    );
    context.warn_if_ignored_in_object(
        config,
        spec_path.join("joinConfiguration.controlPlane"),
        "a worker runs no control plane",
        "remove joinConfiguration.controlPlane",
    );

    // Upstream's conversion writes this timeout both here and into the joinConfiguration.
    let path = spec_path.key("initConfiguration");
    let timeout = "timeouts.controlPlaneComponentHealthCheckSeconds";
    let mut init = config.get(&path).clone();
    if let Some(value) = FieldPath::from(timeout).get_mut(&mut init) {
        *value = Value::Null;
    }
    if has_content(&init) {
        context.warn_if_ignored_in_object(
            config,
            path,
            UNUSED_MESSAGE,
            "move the kubelet's settings to joinConfiguration",
        );
    }
}
