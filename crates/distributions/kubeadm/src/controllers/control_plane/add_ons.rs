//! Updates the images of kube-proxy and CoreDNS after a control-plane rollout.

use capyard_api::{Kind, KubernetesVersion};
use capyard_findings::Failure;
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_manifest::codes::UNSUPPORTED;
use capyard_runtime::Action;
use serde_json::{Value, json};

use super::upgrade::NAMESPACE;
use crate::api::KubeadmControlPlane;
use crate::releases::parse_tag_version;
use crate::validation::SKIP_COREDNS_ANNOTATION;

const SKIP_KUBE_PROXY_ANNOTATION: &str = "controlplane.cluster.x-k8s.io/skip-kube-proxy";
/// The annotation that records an add-on's image before capyard's last change.
const PREVIOUS_IMAGE_ANNOTATION: &str = "capyard.io/previous-image";
const DEFAULT_REPOSITORY: &str = "registry.k8s.io";
/// Upgrading from an older CoreDNS requires changes to its Corefile and its ClusterRole.
const MIN_COREDNS_VERSION: KubernetesVersion = KubernetesVersion::new(1, 8, 1);

/// The desired image of an add-on. A part that is `None` keeps its current value.
#[derive(Debug)]
pub(super) struct AddOn {
    kind: Kind,
    name: &'static str,
    repository: Option<String>,
    tag: Option<String>,
}

impl AddOn {
    pub(super) fn list_managed_add_ons(
        control_plane: &KubeadmControlPlane,
        version: &KubernetesVersion,
    ) -> Vec<Self> {
        let cluster = &control_plane.spec.kubeadm_config_spec.cluster_configuration;
        let proxy = Self {
            kind: Kind::new("apps", "v1", "DaemonSet", "daemonsets"),
            name: "kube-proxy",
            repository: cluster.image_repository.clone(),
            tag: Some(version.to_string().replace('+', "_")),
        };
        // As in kubeadm, CoreDNS is in a `coredns` subpath only in the default registry.
        let repository = cluster
            .dns
            .image_repository
            .as_ref()
            .or(cluster.image_repository.as_ref());
        let repository = repository.map(|name| {
            if name == DEFAULT_REPOSITORY {
                format!("{name}/coredns")
            } else {
                name.clone()
            }
        });
        let dns = Self {
            kind: Kind::new("apps", "v1", "Deployment", "deployments"),
            name: "coredns",
            repository,
            tag: cluster.dns.image_tag.clone(),
        };
        let add_ons = [
            (proxy, SKIP_KUBE_PROXY_ANNOTATION),
            (dns, SKIP_COREDNS_ANNOTATION),
        ]
        .into_iter();
        add_ons
            .filter(|(_, skip_annotation)| {
                control_plane.metadata.annotation(skip_annotation).is_none()
            })
            .map(|(add_on, _)| add_on)
            .collect()
    }

    /// Returns the image that replaces `current`, or `None` if it needs no change.
    fn get_updated_image(&self, current: &str) -> Result<Option<String>, Failure> {
        let (repository, rest) = current
            .split('@')
            .next()
            .unwrap_or(current)
            .rsplit_once('/')
            .unwrap_or(("", current));
        let (name, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let desired_repository = self.repository.as_deref().unwrap_or(repository);
        let desired_tag = self.tag.as_deref().unwrap_or(tag);
        let is_too_old =
            parse_tag_version(tag).is_some_and(|version| version < MIN_COREDNS_VERSION);
        if self.name == "coredns" && desired_tag != tag && is_too_old {
            let fix = format!(
                "upgrade CoreDNS to {MIN_COREDNS_VERSION} manually, or add the annotation {SKIP_COREDNS_ANNOTATION}"
            );
            return Err(Failure::blocked(
                UNSUPPORTED,
                format!("capyard cannot upgrade CoreDNS from {tag}"),
                fix,
            ));
        }
        if desired_repository == repository && desired_tag == tag {
            return Ok(None);
        }
        Ok(Some(
            format!("{desired_repository}/{name}:{desired_tag}")
                .trim_start_matches('/')
                .into(),
        ))
    }

    /// The merge patch for the add-on's Deployment or DaemonSet, if its image must change.
    fn build_patch(&self, object: &Value) -> Result<Option<Value>, Failure> {
        let mut containers = object["spec"]["template"]["spec"]["containers"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let Some(container) = containers
            .iter_mut()
            .find(|container| container["name"] == self.name)
        else {
            return Ok(None);
        };
        let current = container["image"].as_str().unwrap_or_default().to_owned();
        // While the Deployment is still rolling out, removing a setting from the spec reverts the
        // image.
        let [replicas, updated_replicas] =
            ["replicas", "updatedReplicas"].map(|name| object["status"][name].as_u64());
        let previous = object["metadata"]["annotations"][PREVIOUS_IMAGE_ANNOTATION]
            .as_str()
            .filter(|_| updated_replicas < replicas);
        let base = previous.unwrap_or(&current);
        let image = self.get_updated_image(base)?.unwrap_or_else(|| base.into());
        if image == current {
            return Ok(None);
        }
        container["image"] = image.into();
        let annotations = json!({ PREVIOUS_IMAGE_ANNOTATION: base });
        let metadata = json!({ "resourceVersion": object["metadata"]["resourceVersion"], "annotations": annotations });
        Ok(Some(
            json!({ "metadata": metadata, "spec": { "template": { "spec": { "containers": containers } } } }),
        ))
    }
}

pub(super) struct UpdateAddOns {
    pub api: KubeClient,
    pub add_ons: Vec<AddOn>,
}

impl Action for UpdateAddOns {
    type Output = ();

    async fn run(self) -> Result<(), Failure> {
        for add_on in &self.add_ons {
            let target = ObjectRef::new(add_on.kind.clone(), NAMESPACE, add_on.name);
            // Both add-ons are optional.
            let Some(object) = self.api.get(&target).await? else {
                continue;
            };
            if let Some(patch) = add_on.build_patch(&object)? {
                self.api.merge_patch(&target, "", &patch).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_updated_image(
        control_plane: &KubeadmControlPlane,
        name: &str,
        current: &str,
    ) -> Result<Option<String>, Failure> {
        let add_ons = AddOn::list_managed_add_ons(control_plane, &"1.34.3+eks".parse().unwrap());
        add_ons
            .iter()
            .find(|add_on| add_on.name == name)
            .unwrap()
            .get_updated_image(current)
    }

    fn build_control_plane() -> KubeadmControlPlane {
        let mut control_plane = KubeadmControlPlane::default();
        control_plane
            .spec
            .kubeadm_config_spec
            .cluster_configuration
            .dns
            .image_tag = Some("v1.12.1".into());
        control_plane
    }

    #[test]
    fn updates_kube_proxy_tag_and_keeps_repository() {
        let image = get_updated_image(
            &build_control_plane(),
            "kube-proxy",
            "mirror:5000/k8s/kube-proxy:v1.33.4@sha256:00",
        );
        assert_eq!(
            image,
            Ok(Some("mirror:5000/k8s/kube-proxy:v1.34.3_eks".into()))
        );
    }

    #[test]
    fn keeps_image_that_has_desired_tag() {
        let image = get_updated_image(
            &build_control_plane(),
            "kube-proxy",
            "a/kube-proxy:v1.34.3_eks@sha256:00",
        );
        assert_eq!(image, Ok(None));
    }

    #[test]
    fn updates_coredns_tag_and_keeps_repository() {
        let image = get_updated_image(
            &build_control_plane(),
            "coredns",
            "a/coredns/coredns:v1.11.3",
        );
        assert_eq!(image, Ok(Some("a/coredns/coredns:v1.12.1".into())));
    }

    #[test]
    fn rejects_coredns_upgrade_from_unsupported_version() {
        assert!(get_updated_image(&build_control_plane(), "coredns", "a/coredns:1.7.0").is_err());
    }

    #[test]
    fn skips_add_ons_with_skip_annotation() {
        let mut control_plane = build_control_plane();
        for annotation in [SKIP_COREDNS_ANNOTATION, SKIP_KUBE_PROXY_ANNOTATION] {
            control_plane
                .metadata
                .annotations
                .insert(annotation.into(), String::new());
        }
        assert!(AddOn::list_managed_add_ons(&control_plane, &MIN_COREDNS_VERSION).is_empty());
    }

    fn get_patched_coredns_image(
        configuration: Value,
        image: &str,
        updated_replicas: u64,
    ) -> Option<String> {
        let mut control_plane = KubeadmControlPlane::default();
        control_plane.spec.kubeadm_config_spec.cluster_configuration =
            serde_json::from_value(configuration).unwrap();
        let deployment = json!({
            "metadata": { "annotations": { PREVIOUS_IMAGE_ANNOTATION: "previous/coredns:v1.11.3" } },
            "spec": { "template": { "spec": { "containers": [{ "name": "coredns", "image": image }] } } },
            "status": { "replicas": 2, "updatedReplicas": updated_replicas },
        });
        let patch = AddOn::list_managed_add_ons(&control_plane, &MIN_COREDNS_VERSION)[1]
            .build_patch(&deployment)
            .unwrap()?;
        patch["spec"]["template"]["spec"]["containers"][0]["image"]
            .as_str()
            .map(Into::into)
    }

    #[test]
    fn uses_coredns_subpath_in_default_repository() {
        let expected = "registry.k8s.io/coredns/coredns:v1.12.1";
        let repository = json!({ "imageRepository": DEFAULT_REPOSITORY });
        for configuration in [json!({ "dns": repository }), repository] {
            assert_eq!(
                get_patched_coredns_image(configuration.clone(), expected, 2),
                None
            );
            assert_eq!(
                get_patched_coredns_image(configuration, "mirror/coredns:v1.12.1", 2).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn reverts_unfinished_coredns_rollout_if_setting_is_removed() {
        assert_eq!(
            get_patched_coredns_image(json!({}), "typo/coredns:v9", 1).unwrap(),
            "previous/coredns:v1.11.3"
        );
    }

    #[test]
    fn keeps_finished_coredns_rollout_if_setting_is_removed() {
        assert_eq!(
            get_patched_coredns_image(json!({}), "typo/coredns:v9", 2),
            None
        );
    }
}
