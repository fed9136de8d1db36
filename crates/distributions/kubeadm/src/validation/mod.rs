//! The defaulting and validation rules of the kubeadm kinds.

mod config;
mod control_plane;
mod ignition;
#[cfg(test)]
mod tests;
mod workers;

use capyard_manifest::Scheme;

pub(crate) use self::control_plane::SKIP_COREDNS_ANNOTATION;

pub(crate) fn register(scheme: &mut Scheme) {
    scheme
        .extensions
        .credential_fields
        .extend(["passwd", "tlsBootstrapToken", "certificateKey"]);
    scheme.add_defaulter(control_plane::set_defaults);
    scheme.add_validator(config::validate_config);
    scheme.add_validator(config::validate_template);
    scheme.add_validator(control_plane::validate_control_plane);
    scheme.add_validator(control_plane::validate_template);
    scheme.add_validator(
        capyard_control_plane::validation::validate_hook_removal::<crate::api::KubeadmControlPlane>,
    );
    scheme.add_validator(workers::validate_deployment);
    scheme.add_validator(workers::validate_pool);
}
