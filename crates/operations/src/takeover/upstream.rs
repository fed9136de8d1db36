//! Finds the Deployments and webhooks that serve the CRDs which capyard replaces.

use std::collections::BTreeSet;

use capyard_api::builtin::CustomResourceDefinition;
use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_api::names::group;
use capyard_api::{Kind, Resource};
use capyard_kube_client::{ApiError, KubeClient, ListParams, ObjectRef};
use capyard_runtime::SYSTEM_NAMESPACE;
use capyard_runtime::takeover::{DEPLOYMENT_KIND, ReplacedControllers};
use capyard_webhook::WEBHOOK_CONFIGURATION_KINDS;
use serde_json::Value;

use crate::install::MANAGED_BY_LABEL;
use crate::raw_object::{get_label, get_name};

/// `clusterctl` and the Cluster API operator set this label on every object that they install.
pub(super) const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";

/// The CRDs, Deployments, Services and webhook configurations of a cluster, except capyard's
/// Deployments.
pub(super) struct InstalledComponents {
    pub crds: Vec<Value>,
    deployments: Vec<Value>,
    services: Vec<Value>,
    webhook_configurations: Vec<Value>,
}

/// The objects that a takeover stops or changes.
pub(super) struct UpstreamInstallation {
    pub controllers: Vec<UpstreamController>,
    /// The CRDs that are not replaced yet.
    pub crds: Vec<Value>,
    /// Each configuration that calls one of `controllers`, reduced to the webhooks that do.
    pub webhook_configurations: Vec<Value>,
}

pub(super) struct UpstreamController {
    pub deployment: Value,
    /// The CRDs that the controller serves. capyard may not serve all of them.
    pub crd_names: BTreeSet<String>,
}

impl UpstreamInstallation {
    pub(super) fn deployments(&self) -> impl Iterator<Item = &Value> {
        self.controllers
            .iter()
            .map(|controller| &controller.deployment)
    }
}

impl InstalledComponents {
    pub(super) async fn read(api: &KubeClient) -> Result<Self, ApiError> {
        let list = async |kind| api.list_with_type_meta(&ListParams::all(kind)).await;
        let [mutating_kind, validating_kind] = WEBHOOK_CONFIGURATION_KINDS;
        let mut deployments = list(DEPLOYMENT_KIND).await?;
        deployments.retain(|deployment| deployment["metadata"]["namespace"] != SYSTEM_NAMESPACE);
        Ok(Self {
            crds: list(CustomResourceDefinition::KIND).await?,
            deployments,
            services: list(Kind::new("", "v1", "Service", "services")).await?,
            webhook_configurations: [list(mutating_kind).await?, list(validating_kind).await?]
                .concat(),
        })
    }

    /// Finds the upstream installation behind `served_crds`. The Deployments in
    /// `replaced_controllers` are always included, because an earlier attempt may have replaced the
    /// CRDs that identify them.
    pub(super) fn find_upstream(
        &self,
        served_crds: &BTreeSet<String>,
        replaced_controllers: &ReplacedControllers,
    ) -> UpstreamInstallation {
        let crds: Vec<_> = self
            .crds
            .iter()
            .filter(|crd| served_crds.contains(get_name(crd)) && !is_capyard_crd(crd))
            .cloned()
            .collect();
        let mut controllers = Vec::new();
        for deployment in &self.deployments {
            if replaced_controllers
                .0
                .contains(&ObjectRef::from_json(deployment))
                || crds.iter().any(|crd| self.serves_crd(deployment, crd))
            {
                let deployment_crds = self
                    .crds
                    .iter()
                    .filter(|crd| self.serves_crd(deployment, crd));
                let crd_names = deployment_crds.map(|crd| get_name(crd).into()).collect();
                controllers.push(UpstreamController {
                    deployment: deployment.clone(),
                    crd_names,
                });
            }
        }
        let is_upstream_webhook = |webhook: &&Value| {
            controllers.iter().any(|controller| {
                self.routes_to_deployment(&webhook["clientConfig"], &controller.deployment)
            })
        };
        let mut webhook_configurations = self.webhook_configurations.clone();
        for configuration in &mut webhook_configurations {
            configuration["webhooks"] = iter_items(&configuration["webhooks"])
                .filter(is_upstream_webhook)
                .cloned()
                .collect();
        }
        webhook_configurations.retain(|configuration| configuration["webhooks"][0].is_object());
        UpstreamInstallation {
            controllers,
            crds,
            webhook_configurations,
        }
    }

    /// Returns whether `deployment` has the provider label of `crd`, or serves one of its own
    /// webhooks.
    fn serves_crd(&self, deployment: &Value, crd: &Value) -> bool {
        // The Bare Metal Operator has no label, and most of its kinds have no conversion webhook,
        // but its admission webhook is named after its API group. Other admission webhooks are
        // ignored, because they may be a policy engine's.
        let api_group = as_str_or_empty(&crd["spec"]["group"]);
        let is_named_after_group = |webhook: &&Value| {
            let (_, domain) = as_str_or_empty(&webhook["name"])
                .split_once('.')
                .unwrap_or_default();
            domain == api_group && !api_group.ends_with(group::CORE)
        };
        let mut webhooks = self
            .webhook_configurations
            .iter()
            .flat_map(|configuration| iter_items(&configuration["webhooks"]))
            .filter(is_named_after_group)
            .chain([&crd["spec"]["conversion"]["webhook"]]);
        get_label(crd, PROVIDER_LABEL)
            .is_some_and(|provider| get_label(deployment, PROVIDER_LABEL) == Some(provider))
            || webhooks
                .any(|webhook| self.routes_to_deployment(&webhook["clientConfig"], deployment))
    }

    /// Returns whether the Service in a webhook's `client_config` selects the pods of `deployment`.
    fn routes_to_deployment(&self, client_config: &Value, deployment: &Value) -> bool {
        let reference = &client_config["service"];
        let namespace = &deployment["metadata"]["namespace"];
        let is_referenced = |service: &&Value| {
            service["metadata"]["namespace"] == *namespace
                && service["metadata"]["name"] == reference["name"]
        };
        let selector = self
            .services
            .iter()
            .find(is_referenced)
            .and_then(|service| service["spec"]["selector"].as_object());
        let pod_labels = &deployment["spec"]["template"]["metadata"]["labels"];
        reference["namespace"] == *namespace
            && selector.is_some_and(|selector| {
                !selector.is_empty()
                    && selector
                        .iter()
                        .all(|(key, value)| pod_labels[key] == *value)
            })
    }
}

/// Returns whether `crd` is only capyard's. If upstream's manifest was reapplied, it has the labels
/// of both.
fn is_capyard_crd(crd: &Value) -> bool {
    let converter_namespace =
        crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["namespace"].as_str();
    get_label(crd, MANAGED_BY_LABEL) == Some("capyard")
        && get_label(crd, PROVIDER_LABEL).is_none()
        && converter_namespace.is_none_or(|namespace| namespace == SYSTEM_NAMESPACE)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn find_fixture_upstream() -> UpstreamInstallation {
        let build_client_config =
            |name| json!({ "service": { "namespace": name, "name": "hooks" } });
        let build_webhook = |name, namespace| json!({ "name": name, "clientConfig": build_client_config(namespace) });
        let build_crd = |name: &str,
                         provider: Option<&str>,
                         converter_namespace: Option<&'static str>| {
            let spec = json!({ "group": name.split_once('.').unwrap().1, "conversion": { "webhook": { "clientConfig": converter_namespace.map(build_client_config) } } });
            json!({ "metadata": { "name": name, "labels": { PROVIDER_LABEL: provider } }, "spec": spec })
        };
        let build_deployment = |name| {
            let metadata =
                json!({ "namespace": name, "name": name, "labels": { PROVIDER_LABEL: name } });
            json!({ "metadata": metadata, "spec": { "template": { "metadata": { "labels": { "app": "manager" } } } } })
        };
        let build_service = |name| json!({ "metadata": { "namespace": name, "name": "hooks" }, "spec": { "selector": { "app": "manager" } } });
        let names = ["core", "talos", "hosts", "policy", "acme"];
        let components = InstalledComponents {
            crds: vec![
                build_crd("clusters.cluster.x-k8s.io", Some("core"), None),
                build_crd(
                    "extensionconfigs.runtime.cluster.x-k8s.io",
                    Some("core"),
                    None,
                ),
                build_crd(
                    "talosconfigs.bootstrap.cluster.x-k8s.io",
                    None,
                    Some("talos"),
                ),
                build_crd("baremetalhosts.metal3.io", None, None),
                build_crd(
                    "acmemachines.infrastructure.cluster.x-k8s.io",
                    Some("acme"),
                    Some("acme"),
                ),
            ],
            deployments: names.map(build_deployment).into(),
            services: names.map(build_service).into(),
            webhook_configurations: vec![
                json!({ "webhooks": [build_webhook("baremetalhost.metal3.io", "hosts"), build_webhook("clusters.cluster.x-k8s.io", "policy")] }),
                json!({ "webhooks": [build_webhook("hosts.metal3.io.example.com", "policy"), build_webhook("a.acme.example.com", "acme")] }),
            ],
        };
        let served_crds = [0, 2, 3]
            .map(|index| get_name(&components.crds[index]).to_owned())
            .into();
        components.find_upstream(&served_crds, &ReplacedControllers::default())
    }

    #[test]
    fn finds_controllers_by_label_conversion_webhook_or_group_webhook() {
        let upstream = find_fixture_upstream();
        let controllers = upstream
            .controllers
            .iter()
            .map(|controller| (get_name(&controller.deployment), controller.crd_names.len()));
        assert_eq!(
            Vec::from_iter(controllers),
            [("core", 2), ("talos", 1), ("hosts", 1)]
        );
    }

    #[test]
    fn excludes_webhooks_of_policy_engine_and_other_providers() {
        let client_config = json!({ "service": { "namespace": "hosts", "name": "hooks" } });
        let expected = json!({ "webhooks": [{ "name": "baremetalhost.metal3.io", "clientConfig": client_config }] });
        assert_eq!(find_fixture_upstream().webhook_configurations, [expected]);
    }
}
