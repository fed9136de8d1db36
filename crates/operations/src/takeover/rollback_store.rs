//! Stores upstream's objects as they were before a takeover, in one ConfigMap each.

use anyhow::{Context, Result};
use capyard_api::Resource;
use capyard_api::builtin::{ConfigMap, CustomResourceDefinition};
use capyard_api::json::{as_str_or_empty, remove_all_nulls};
use capyard_kube_client::{KubeClient, ListParams, ObjectRef, to_request_json};
use capyard_runtime::SYSTEM_NAMESPACE;
use capyard_runtime::takeover::{DEPLOYMENT_KIND, ReplacedControllers};
use capyard_webhook::WEBHOOK_CONFIGURATION_KINDS;
use serde_json::{Value, json};

use super::upstream::UpstreamInstallation;
use crate::install::MANAGED_BY_LABEL;
use crate::raw_object::get_label;

const ORIGINAL_LABEL: &str = "capyard.io/original";
const DATA_KEY: &str = "object.json";

/// The original objects that a rollback restores.
pub(crate) struct RollbackStore(Vec<Value>);

impl RollbackStore {
    /// Saves the objects of `upstream`. For a Deployment or a webhook configuration, it saves only
    /// the fields that a takeover changes.
    pub(crate) async fn save(
        api: &KubeClient,
        upstream: &UpstreamInstallation,
        replaced_controllers: &ReplacedControllers,
    ) -> Result<()> {
        api.install_object(&to_request_json(&replaced_controllers.to_config_map()))
            .await?;
        // An earlier attempt may have scaled a Deployment to 0, and its saved replica count must be
        // kept.
        let deployments = upstream
            .deployments()
            .filter(|deployment| deployment["spec"]["replicas"] != 0)
            .map(|deployment| {
                with_identity(
                    deployment,
                    json!({ "spec": { "replicas": deployment["spec"]["replicas"] } }),
                )
            });
        let configurations = upstream.webhook_configurations.iter().map(|configuration| {
            with_identity(
                configuration,
                json!({ "webhooks": configuration["webhooks"] }),
            )
        });
        let crds = upstream.crds.iter().map(|crd| {
            let mut original_object = with_identity(crd, extract_crd_fields(crd));
            // The label is present if upstream's manifest was applied over capyard's CRD.
            if get_label(crd, MANAGED_BY_LABEL) == Some("capyard") {
                json_patch::merge(
                    &mut original_object,
                    &json!({ "metadata": { "labels": { MANAGED_BY_LABEL: null } } }),
                );
            }
            original_object
        });
        for original_object in deployments.chain(configurations).chain(crds) {
            let ObjectRef {
                namespace, name, ..
            } = get_config_map(&original_object);
            let metadata =
                json!({ "namespace": namespace, "name": name, "labels": { ORIGINAL_LABEL: "" } });
            let data = json!({ DATA_KEY: original_object.to_string() });
            api.install_object(&json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data }))
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn read(api: &KubeClient) -> Result<Self> {
        let selection = ListParams {
            namespace: SYSTEM_NAMESPACE.into(),
            label_selector: ORIGINAL_LABEL.into(),
            ..ListParams::all(ConfigMap::KIND)
        };
        let parse_original = |config_map: &ConfigMap| {
            let original_object =
                serde_json::from_str(config_map.data.get(DATA_KEY).map_or("", String::as_str));
            original_object.with_context(|| {
                format!(
                    "{} has no valid JSON in {DATA_KEY}",
                    config_map.display_name()
                )
            })
        };
        Ok(Self(
            api.list_as(&selection)
                .await?
                .iter()
                .map(parse_original)
                .collect::<Result<_>>()?,
        ))
    }

    pub(crate) fn crds(&self) -> impl Iterator<Item = &Value> {
        self.0
            .iter()
            .filter(|original| original["kind"] == *CustomResourceDefinition::KIND.name)
    }

    pub(super) fn webhook_configurations(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(|original| {
            WEBHOOK_CONFIGURATION_KINDS
                .iter()
                .any(|kind| original["kind"] == *kind.name)
        })
    }

    pub(crate) fn deployments(&self) -> impl Iterator<Item = &Value> {
        self.0
            .iter()
            .filter(|original| original["kind"] == *DEPLOYMENT_KIND.name)
    }

    /// Returns the ConfigMaps that store the originals.
    pub(crate) fn list_config_maps(&self) -> impl Iterator<Item = ObjectRef> {
        self.0.iter().map(get_config_map)
    }
}

/// Returns the fields of `crd` that a takeover replaces. They include the labels, because
/// upstream's uninstaller deletes the CRDs with its labels, and all of their objects.
pub(super) fn extract_crd_fields(crd: &Value) -> Value {
    let fields = ["labels", "annotations"].map(|field| (field, crd["metadata"][field].clone()));
    let mut metadata = Value::from_iter(fields);
    remove_all_nulls(&mut metadata);
    json!({ "metadata": metadata, "spec": crd["spec"] })
}

/// Adds the API version, kind, namespace and name of `object` to `fields`.
fn with_identity(object: &Value, mut fields: Value) -> Value {
    let metadata =
        json!({ "namespace": object["metadata"]["namespace"], "name": object["metadata"]["name"] });
    json_patch::merge(
        &mut fields,
        &json!({ "apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata }),
    );
    fields
}

fn get_config_map(original_object: &Value) -> ObjectRef {
    let ObjectRef {
        namespace, name, ..
    } = ObjectRef::from_json(original_object);
    let parts = [
        as_str_or_empty(&original_object["kind"]).to_lowercase(),
        namespace,
        name,
    ];
    ObjectRef::new(
        ConfigMap::KIND,
        SYSTEM_NAMESPACE,
        &Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("."),
    )
}
