//! Determines the etcd version of a new control-plane Machine.

use capyard_api::KubernetesVersion;
use capyard_control_plane::DesiredEtcd;

use crate::api::TalosConfigSpec;
use crate::config::{MachineConfig, RELEASES};

const IMAGE_PATHS: [&str; 2] = ["EtcdMemberConfig.image", "cluster.etcd.image"];

/// Returns the version of the etcd image in the config. Without one, etcd comes with the Talos
/// image, and `talosVersion` gives only a lower bound.
pub(super) fn find_desired_etcd(spec: &TalosConfigSpec) -> Option<DesiredEtcd> {
    let config = MachineConfig::build_sample_with_fallback(spec)?;
    let image = IMAGE_PATHS
        .into_iter()
        .find_map(|path| config.get(path).as_str());
    let version = match image {
        Some(image) => parse_image_version(image)?,
        None => {
            let contract = spec.parse_contract()?;
            let mut releases = RELEASES.iter();
            releases
                .rfind(|release| release.contract <= contract)?
                .etcd_version
        }
    };
    Some(DesiredEtcd {
        version,
        is_lower_bound: image.is_none(),
        setting_name: "the etcd image in the Talos config",
    })
}

/// Returns the major and minor version in the tag of `image`, if it is an etcd 3 version.
fn parse_image_version(image: &str) -> Option<(u64, u64)> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    let version = tag.parse::<KubernetesVersion>().ok()?.major_minor();
    Some(version).filter(|(major, _)| *major == 3)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn find_version(talos_version: &str, patches: &[&str]) -> Option<((u64, u64), bool)> {
        let spec = json!({ "generateType": "controlplane", "talosVersion": talos_version, "strategicPatches": patches });
        find_desired_etcd(&serde_json::from_value(spec).unwrap())
            .map(|desired| (desired.version, desired.is_lower_bound))
    }

    #[test]
    fn talos_version_gives_lower_bound() {
        assert_eq!(find_version("v1.14", &[]), Some(((3, 7), true)));
    }

    #[test]
    fn etcd_image_gives_exact_version() {
        let patch = "cluster: {etcd: {image: 'mirror:5000/etcd:v3.5.37'}}";
        assert_eq!(find_version("v1.12", &[patch]), Some(((3, 5), false)));
    }

    #[test]
    fn version_is_unknown_without_talos_version() {
        assert_eq!(find_version("", &[]), None);
    }
}
