//! Builds the KubeadmConfig of a control-plane Machine, and detects whether it is outdated.

use capyard_api::KubernetesVersion;
use capyard_control_plane::BootstrapRole;
use capyard_controller_util::field_diff;

use crate::api::{Format, KubeadmConfigSpec, KubeadmControlPlane};
use crate::releases::find_release;

/// Makes a joining kubelet use its own API server, which keeps it within the version skew during an
/// upgrade.
const KUBELET_LOCAL_MODE_GATE: &str = "ControlPlaneKubeletLocalMode";

pub(super) fn build_config_spec(
    control_plane: &KubeadmControlPlane,
    role: BootstrapRole,
) -> KubeadmConfigSpec {
    let mut spec = control_plane.spec.kubeadm_config_spec.clone();
    match role {
        BootstrapRole::Init => spec.join_configuration = Default::default(),
        BootstrapRole::Join => {
            spec.init_configuration = Default::default();
            spec.join_configuration
                .control_plane
                .get_or_insert_default();
        }
    }
    let version = control_plane.spec.version.parse::<KubernetesVersion>();
    let release = version.ok().and_then(|version| find_release(&version));
    if release.is_some_and(|release| release.has_kubelet_local_mode_gate) {
        spec.cluster_configuration
            .feature_gates
            .entry(KUBELET_LOCAL_MODE_GATE.into())
            .or_insert(true);
    }
    // The API server rejects an empty spec.
    if spec == KubeadmConfigSpec::default() {
        spec.format = Some(Format::CloudConfig);
    }
    spec
}

pub(super) fn diff_config_spec(
    control_plane: &KubeadmControlPlane,
    config: &KubeadmConfigSpec,
) -> Vec<String> {
    let role = if config.join_configuration.control_plane.is_some() {
        BootstrapRole::Join
    } else {
        BootstrapRole::Init
    };
    field_diff::diff_fields(
        "spec.kubeadmConfigSpec",
        &normalize_for_comparison(build_config_spec(control_plane, role)),
        &normalize_for_comparison(config.clone()),
    )
}

/// Clears the fields whose change needs no rollout: those that are set for each Machine, apply only
/// during the join, or do not affect the Machine.
fn normalize_for_comparison(mut spec: KubeadmConfigSpec) -> KubeadmConfigSpec {
    spec.format = spec.format.filter(|format| *format != Format::CloudConfig);
    spec.init_configuration.timeouts = Default::default();
    spec.join_configuration.timeouts = Default::default();
    spec.join_configuration.discovery = Default::default();
    let cluster = &mut spec.cluster_configuration;
    cluster.control_plane_endpoint = None;
    cluster.dns = Default::default();
    cluster
        .feature_gates
        .retain(|gate, is_enabled| gate != KUBELET_LOCAL_MODE_GATE || !*is_enabled);
    spec
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a Machine's config for `role`, changes the control plane's `dns` and `skipPhases` of
    /// the join, and returns the outdated fields.
    fn list_outdated_fields_after_change(role: BootstrapRole) -> Vec<String> {
        let mut control_plane = KubeadmControlPlane::default();
        control_plane.spec.version = "v1.34.3".into();
        let mut config = build_config_spec(&control_plane, role);
        if role == BootstrapRole::Join {
            config.join_configuration.discovery.bootstrap_token.token =
                Some("generated.token".into());
        }

        let spec = &mut control_plane.spec.kubeadm_config_spec;
        spec.cluster_configuration.dns.image_tag = Some("v2".into());
        spec.join_configuration.skip_phases = vec!["preflight".into()];
        diff_config_spec(&control_plane, &config)
    }

    #[test]
    fn ignores_dns_and_join_changes_for_init_machine() {
        assert!(list_outdated_fields_after_change(BootstrapRole::Init).is_empty());
    }

    #[test]
    fn reports_only_join_changes_for_joined_machine() {
        let expected = ["spec.kubeadmConfigSpec.joinConfiguration.skipPhases"];
        assert_eq!(
            list_outdated_fields_after_change(BootstrapRole::Join),
            expected
        );
    }
}
