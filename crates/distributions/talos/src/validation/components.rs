//! Validates the flags and the images of the components in a patched config.

use capyard_api::FieldPath;
use capyard_controller_util::validation::validate_flag_name;
use capyard_findings::Finding;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::{ValidationContext, is_image_reference};

use super::source_path::find_source_path;
use crate::api::TalosConfigSpec;
use crate::config::MachineConfig;

/// The sections that have the field `image`, `extraArgs`, or both.
const COMPONENTS: &[&str] = &[
    "machine.install",
    "machine.kubelet",
    "cluster.apiServer",
    "cluster.controllerManager",
    "cluster.scheduler",
    "cluster.etcd",
    "cluster.proxy",
    "cluster.coreDNS",
    "UnattendedInstallConfig.installer",
    "KubeletConfig",
    "KubeAPIServerConfig",
    "KubeControllerManagerConfig",
    "KubeSchedulerConfig",
    "EtcdMemberConfig",
    "KubeProxyConfig",
    "KubeCoreDNSConfig",
];

/// `config` is the result of the `spec` at `spec_path`.
pub(super) fn validate_components(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &TalosConfigSpec,
    config: &MachineConfig,
) {
    for component in COMPONENTS {
        let section = config.get(component);
        for (name, _) in section["extraArgs"].as_object().into_iter().flatten() {
            if let Some(finding) = validate_flag_name(name, "") {
                context.report(find_source_path(spec_path, spec, name), finding);
            }
        }
        if let Some(image) = section["image"]
            .as_str()
            .filter(|image| !image.is_empty() && !is_image_reference(image))
        {
            let message =
                format!("`{component}.image` is {image:?}, which is not an image reference");
            let help = "set the image in the format registry.example/path:tag, with a lowercase path and no scheme or whitespace";
            context.report(
                find_source_path(spec_path, spec, image),
                Finding::error(INVALID_VALUE, message).help(help),
            );
        }
    }
}
