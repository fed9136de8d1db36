//! Stores the webhook's certificates in a Secret, rotates them, and injects their CAs into every
//! `caBundle`. The same Secret has the admission token, which is injected as each admission
//! webhook's URL path.
//!
//! Every replica does this. Each write has a resource version precondition, so no leader is needed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::builtin::{CustomResourceDefinition, Secret};
use capyard_api::json::create_merge_patch;
use capyard_api::{Kind, ObjectMeta, Resource};
use capyard_findings::Failure;
use capyard_kube_client::rbac::Permission;
use capyard_kube_client::{
    ApiError, KubeClient, ListParams, ObjectRef, Watcher, map_api_error, to_request_json,
};
use capyard_runtime::metrics::{GaugeGuard, GaugeSample};
use capyard_runtime::{Backoff, SYSTEM_NAMESPACE, SystemEnvironment};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::WebhookServerState;
use crate::keyring::{Keyring, RotationStep, generate_admission_token};

/// The name of the webhook's Service, and of the Secret that stores its certificates.
pub const SERVICE_NAME: &str = "capyard-webhook";
/// The mutating and the validating webhook configuration kinds.
pub const WEBHOOK_CONFIGURATION_KINDS: [Kind; 2] = [
    Kind::new(
        ADMISSION_GROUP,
        "v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    ),
    Kind::new(
        ADMISSION_GROUP,
        "v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    ),
];
const ADMISSION_GROUP: &str = "admissionregistration.k8s.io";
const SERVICE_HOST: &str = "capyard-webhook.capyard-system.svc";
const API_BACKOFF: Backoff = Backoff::constant(Duration::from_secs(2));
/// Batches the events of an upgrade, which changes many CRDs in quick succession.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(100);
/// Limits a wait for a certificate's renewal time, because the wall clock may jump meanwhile.
const MAX_SYNC_INTERVAL: Duration = Duration::from_secs(3600);

/// Returns the `clientConfig` by which an API server reaches an installed manager.
pub fn build_service_client_config() -> Value {
    json!({ "service": { "namespace": SYSTEM_NAMESPACE, "name": SERVICE_NAME } })
}

/// Keeps the serving certificate valid and trusted by the API server.
pub struct CertificateRotator {
    api: KubeClient,
    server_state: Arc<WebhookServerState>,
    last_keyring: Option<Keyring>,
    /// For each object known to have the CA bundle of `last_keyring`, its resource version.
    injected_versions: BTreeMap<ObjectRef, String>,
    /// Since when no object has needed an injection.
    trusted_since: Instant,
    expiry_gauge: Option<GaugeGuard>,
}

fn build_secret_ref() -> ObjectRef {
    ObjectRef::new(Secret::KIND, SYSTEM_NAMESPACE, SERVICE_NAME)
}

fn build_configuration_ref() -> ObjectRef {
    let [mutating, _] = WEBHOOK_CONFIGURATION_KINDS;
    ObjectRef::new(mutating, "", "capyard")
}

/// Selects the objects that may have a `caBundle` for this webhook.
fn list_injection_targets() -> [ListParams; 2] {
    let labels = "app.kubernetes.io/managed-by=capyard".into();
    let crds = ListParams {
        label_selector: labels,
        ..ListParams::all(CustomResourceDefinition::KIND)
    };
    [ListParams::for_object(&build_configuration_ref()), crds].map(|params| ListParams {
        metadata_only: true,
        ..params
    })
}

impl CertificateRotator {
    /// Creates a rotator that installs each certificate in `server_state`.
    pub fn new(api: KubeClient, server_state: Arc<WebhookServerState>) -> Self {
        Self {
            api,
            server_state,
            last_keyring: None,
            injected_versions: BTreeMap::new(),
            trusted_since: Instant::now(),
            expiry_gauge: None,
        }
    }

    /// Returns the RBAC permissions that the rotator needs. `converted_crds` are the CRDs that have
    /// a conversion webhook.
    pub fn list_permissions(
        converted_crds: impl IntoIterator<Item = ObjectRef>,
    ) -> Vec<Permission> {
        let crds = CustomResourceDefinition::KIND;
        let mut permissions =
            Permission::for_resource(&["get", "list", "watch"], &crds.group, &crds.plural, "");
        permissions.extend(
            converted_crds
                .into_iter()
                .flat_map(|crd| Permission::for_object(&crd, &["patch"])),
        );
        permissions.extend(Permission::for_object(
            &build_configuration_ref(),
            &["get", "list", "watch", "patch"],
        ));
        permissions.extend(Permission::for_object(
            &build_secret_ref(),
            &["get", "list", "watch", "create", "patch"],
        ));
        permissions
    }

    /// Runs until the future is dropped.
    pub async fn run(mut self) -> Infallible {
        let changes = Notify::new();
        let api = self.api.clone();
        let secret_params = ListParams {
            metadata_only: true,
            ..ListParams::for_object(&build_secret_ref())
        };
        let watches = list_injection_targets()
            .into_iter()
            .chain([secret_params])
            .map(|params| notify_on_events(Watcher::new(api.clone(), params), &changes));
        let sync_loop = async {
            loop {
                let delay = self.sync_certificates().await.unwrap_or_else(|failure| {
                    failure.into_management_blocker().log();
                    self.trusted_since = Instant::now();
                    API_BACKOFF.compute_delay(0, &SystemEnvironment)
                });
                let _ = timeout(delay.min(MAX_SYNC_INTERVAL), changes.notified()).await;
                sleep(DEBOUNCE_DELAY).await;
            }
        };
        tokio::join!(sync_loop, join_all(watches)).0
    }

    /// Performs one rotation step, and returns the delay until the next is due.
    async fn sync_certificates(&mut self) -> Result<Duration, Failure> {
        let stored = self
            .api
            .get_as::<Secret>(SYSTEM_NAMESPACE, SERVICE_NAME)
            .await;
        let stored = stored
            .map_err(|error| map_api_error(&format!("read {}", build_secret_ref()), &error))?;
        let Some(mut keyring) = stored.as_ref().and_then(Keyring::from_secret) else {
            return self
                .store_keyring(
                    stored,
                    &Keyring::with_new_credential(
                        self.last_keyring.as_ref(),
                        SERVICE_HOST,
                        Timestamp::now(),
                    )?,
                )
                .await;
        };
        if keyring.admission_token.is_empty() {
            keyring.admission_token = match &self.last_keyring {
                Some(last_keyring) => last_keyring.admission_token.clone(),
                None => generate_admission_token()?,
            };
            return self.store_keyring(stored, &keyring).await;
        }
        self.server_state
            .admission_token
            .lock()
            .clone_from(&keyring.admission_token);
        if self.last_keyring.as_ref() != Some(&keyring) {
            self.last_keyring = Some(keyring.clone());
            self.trusted_since = Instant::now();
            self.injected_versions.clear();
        }
        // Serve the certificate even if one CRD cannot be patched, so that the other kinds work.
        let injection_result = self.inject_into_targets(&keyring).await;
        self.serve_certificate(&keyring)?;
        injection_result.map_err(|error| map_api_error("publish the webhook's CA", &error))?;
        match keyring.plan_step(SERVICE_HOST, Timestamp::now(), self.trusted_since.elapsed())? {
            RotationStep::Wait(delay) => Ok(delay),
            RotationStep::Store(next_keyring) => self.store_keyring(stored, &next_keyring).await,
        }
    }

    fn serve_certificate(&mut self, Keyring { served, .. }: &Keyring) -> Result<(), Failure> {
        self.server_state
            .set_certificate(served.certificate.pem(), &served.key)?;
        let expires_at = served.certificate.expiry();
        let sample = GaugeSample::CertificateExpiry {
            namespace: SYSTEM_NAMESPACE.into(),
            name: SERVICE_NAME.into(),
            certificate: "webhook",
            expires_at,
        };
        if self
            .expiry_gauge
            .take_if(|gauge| *gauge.sample() != sample)
            .is_some()
        {
            tracing::info!(expires = %expires_at, "the webhook has a new certificate");
        }
        self.expiry_gauge.get_or_insert_with(|| sample.record());
        Ok(())
    }

    async fn store_keyring(
        &self,
        stored: Option<Secret>,
        keyring: &Keyring,
    ) -> Result<Duration, Failure> {
        let data = keyring.to_data();
        let result = match stored {
            Some(old) => {
                self.patch_difference(
                    &build_secret_ref(),
                    &json!(old),
                    &json!(Secret { data, ..old }),
                )
                .await
            }
            None => {
                let new = Secret {
                    metadata: ObjectMeta::new(SYSTEM_NAMESPACE, SERVICE_NAME),
                    data,
                    ..Secret::default()
                };
                self.api
                    .create(&build_secret_ref(), &to_request_json(&new))
                    .await
            }
        };
        match result {
            Err(error) if error.code() != Some(409) => Err(map_api_error(
                &format!("write {}", build_secret_ref()),
                &error,
            )),
            _ => Ok(Duration::ZERO),
        }
    }

    /// Injects `keyring` into every target. Continues after a failure, and returns the last one.
    async fn inject_into_targets(&mut self, keyring: &Keyring) -> Result<(), ApiError> {
        let mut result = Ok(());
        for params in list_injection_targets() {
            for listed in self.api.list(&params).await?.items {
                let name = listed["metadata"]["name"].as_str().unwrap_or_default();
                let target = ObjectRef::new(params.kind.clone(), "", name);
                if self
                    .injected_versions
                    .get(&target)
                    .is_none_or(|injected_version| {
                        injected_version != get_resource_version(&listed)
                    })
                {
                    result = self.inject_into_target(target, keyring).await.and(result);
                }
            }
        }
        result
    }

    /// A conflict is not an error: any write to `target` triggers another sync, which checks it.
    async fn inject_into_target(
        &mut self,
        target: ObjectRef,
        keyring: &Keyring,
    ) -> Result<(), ApiError> {
        let Some(current) = self.api.get(&target).await? else {
            return Ok(());
        };
        let mut desired = current.clone();
        update_client_configs(&mut desired, keyring);
        if desired == current {
            self.injected_versions
                .insert(target, get_resource_version(&current).into());
            return Ok(());
        }
        self.trusted_since = Instant::now();
        match self.patch_difference(&target, &current, &desired).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    async fn patch_difference(
        &self,
        target: &ObjectRef,
        old: &Value,
        new: &Value,
    ) -> Result<Value, ApiError> {
        let mut patch = Value::from(create_merge_patch(old, new));
        patch["metadata"] = json!({ "resourceVersion": get_resource_version(old) });
        self.api.merge_patch(target, "", &patch).await
    }
}

fn get_resource_version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap_or_default()
}

/// Sets the CA bundle of `keyring` in `object`, and in a webhook configuration also the admission
/// token. A CRD gets no token, because conversion needs none and more users may read CRDs.
fn update_client_configs(object: &mut Value, keyring: &Keyring) {
    let is_admission = object.get("webhooks").is_some();
    let bundle = BASE64_STANDARD.encode(keyring.build_ca_bundle());
    for config in find_client_configs(object) {
        config["caBundle"] = bundle.as_str().into();
        if is_admission {
            config["service"]["path"] = format!("/{}", keyring.admission_token).into();
        }
    }
}

/// Returns each `clientConfig` of a CRD or webhook configuration `object` that names this Service.
fn find_client_configs(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    let webhooks: Vec<_> = if object.get("webhooks").is_some() {
        object["webhooks"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .collect()
    } else {
        object
            .pointer_mut("/spec/conversion/webhook")
            .into_iter()
            .collect()
    };
    let configs = webhooks
        .into_iter()
        .filter_map(|webhook| webhook.get_mut("clientConfig"));
    configs.filter(|config| {
        config["service"]["namespace"] == SYSTEM_NAMESPACE
            && config["service"]["name"] == SERVICE_NAME
    })
}

async fn notify_on_events(mut watcher: Watcher, changes: &Notify) {
    loop {
        match watcher.next().await {
            Ok(_) => changes.notify_one(),
            Err(_) => API_BACKOFF.sleep(0, &SystemEnvironment).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_keyring() -> Keyring {
        Keyring::with_new_credential(None, SERVICE_HOST, Timestamp::now()).unwrap()
    }

    #[test]
    fn injects_admission_token_into_webhook_configuration() {
        let keyring = create_keyring();
        let mut configuration =
            json!({ "webhooks": [{ "clientConfig": build_service_client_config() }] });
        update_client_configs(&mut configuration, &keyring);
        assert_eq!(
            configuration["webhooks"][0]["clientConfig"]["service"]["path"],
            format!("/{}", keyring.admission_token)
        );
    }

    #[test]
    fn omits_admission_token_from_crd() {
        let keyring = create_keyring();
        let webhook = json!({ "clientConfig": build_service_client_config() });
        let mut crd = json!({ "spec": { "conversion": { "webhook": webhook } } });
        update_client_configs(&mut crd, &keyring);
        assert!(!crd.to_string().contains(&keyring.admission_token));
    }
}
