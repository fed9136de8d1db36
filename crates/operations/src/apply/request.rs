//! Validates manifests offline and with a dry run. `plan` and `up` share these steps.

use std::sync::Arc;

use anyhow::Result;
use capyard_api::{Cluster, FieldPath, Resource};
use capyard_core_controllers::codes::NO_CONTROLLER;
use capyard_findings::Finding;
use capyard_kube_client::KubeClient;
use capyard_manifest::codes::{ENCRYPTED, UNSERVED_KIND};
use capyard_manifest::{Document, LoadedManifests, Object, ObjectSet, Scheme};
use capyard_webhook::{ContractVersions, validate_online};

use super::batch::Batch;
use super::template_rename::add_rename_hints;
use crate::error::user_error;
use crate::fleet::ClusterId;

/// The settings of an [`ApplyRequest`].
#[derive(Clone, Copy)]
pub struct RequestOptions {
    /// Whether to delete the previously applied objects that the manifests no longer contain.
    pub prune: bool,
    /// Whether to take the ownership of fields from other field managers.
    pub force_conflicts: bool,
    /// Whether the management cluster is the embedded one, which runs no pods.
    pub is_embedded: bool,
    /// Whether the management cluster exists.
    pub has_management_cluster: bool,
    /// Pairs of a field path and a value. A stored object that has that value keeps it, although
    /// its manifest omits the field.
    pub retained_values: &'static [(&'static str, &'static str)],
}

/// Loaded manifests that are not yet applied.
pub struct ApplyRequest {
    /// The built-in kinds, with their defaults and validation rules.
    pub scheme: Arc<Scheme>,
    pub(crate) options: RequestOptions,
    manifests: LoadedManifests,
    objects: ObjectSet,
    /// The findings from loading each object on its own.
    load_findings: Vec<Finding>,
}

/// The result of validation against a management cluster.
pub struct DryRunResult<'a> {
    /// The accepted objects. It must not be applied if any of `findings` is an error.
    pub batch: Batch<'a>,
    pub findings: Vec<Finding>,
}

impl ApplyRequest {
    /// Loads the objects of `manifests`, and calls `mutate_document` on each before it is validated
    /// against the others.
    pub fn new(
        scheme: Scheme,
        mut manifests: LoadedManifests,
        options: RequestOptions,
        mutate_document: impl Fn(&mut Document),
    ) -> Self {
        let (mut objects, mut load_findings) = scheme.load_objects(&mut manifests);
        if options.is_embedded {
            load_findings.extend(objects.iter().filter_map(check_pod_workload));
        }
        for object in objects.iter_mut() {
            strip_server_metadata(&mut object.document);
            mutate_document(&mut object.document);
        }
        // An existing management cluster may have the objects that the manifests refer to.
        objects.is_partial = manifests.is_incomplete || options.has_management_cluster;
        Self {
            scheme: Arc::new(scheme),
            options,
            manifests,
            objects,
            load_findings,
        }
    }

    /// Returns the documents to apply, which are those that are not encrypted.
    pub fn list_documents(&self) -> Vec<&Document> {
        self.objects
            .iter()
            .map(|object| &object.document)
            .filter(|document| !document.is_encrypted())
            .collect()
    }

    /// Runs the validation rules without a management cluster.
    pub fn validate_offline(&self) -> Vec<Finding> {
        self.manifests.collect_findings(
            [
                self.load_findings.clone(),
                self.scheme.validate_objects(&self.objects),
            ]
            .concat(),
        )
    }

    /// Runs the validation rules against the stored objects, and then a server-side dry run if they
    /// report no error.
    pub async fn dry_run(&mut self, api: &KubeClient) -> Result<DryRunResult<'_>> {
        self.objects.is_partial = false;
        // API discovery decides which kinds are served, so drop the offline guess.
        self.load_findings
            .retain(|finding| !is_unserved_kind(finding));
        let online_findings = validate_online(
            api,
            &self.scheme,
            &ContractVersions::load(api).await?,
            &mut self.objects,
        )
        .await?;
        self.retain_stored_values();
        let mut findings = self
            .manifests
            .collect_findings([self.load_findings.clone(), online_findings].concat());
        let documents = self.list_documents();
        let mut batch = Batch::default();
        if !findings.iter().any(Finding::is_error) {
            self.check_clusters_not_deleting()?;
            if self.options.prune
                && self
                    .manifests
                    .findings
                    .iter()
                    .any(|finding| finding.code == ENCRYPTED)
            {
                return Err(user_error(
                    "the name of an object is encrypted, so the objects to prune cannot be determined",
                    "pipe in the output of `sops --decrypt`, or omit --prune",
                ));
            }
            let (accepted_batch, rejections) =
                Batch::dry_run(api, &documents, self.options.force_conflicts).await?;
            batch = accepted_batch;
            findings.extend(rejections);
            let all_documents = self.objects.iter().map(|object| &object.document);
            batch.encrypted_keys = all_documents
                .filter(|document| document.is_encrypted())
                .map(Document::key)
                .collect();
        }
        add_rename_hints(&mut findings, &batch, &documents);
        Ok(DryRunResult { batch, findings })
    }

    /// Adds each of `retained_values` to the documents whose stored object has it.
    fn retain_stored_values(&mut self) {
        for &(path, value) in self.options.retained_values {
            let keys: Vec<_> = self
                .objects
                .iter()
                .map(|object| object.document.key())
                .filter(|key| {
                    self.objects
                        .get_live_object(key)
                        .is_some_and(|stored| stored.get_str(path) == Some(value))
                })
                .collect();
            for object in self.objects.iter_mut() {
                if keys.contains(&object.document.key()) && !object.is_set(path) {
                    FieldPath::from(path).set(&mut object.document.value, value);
                }
            }
        }
    }

    /// Fails if a Cluster in the manifests is being deleted. The apply would succeed, and the
    /// deletion would then remove some of the objects.
    fn check_clusters_not_deleting(&self) -> Result<()> {
        for key in self
            .objects
            .iter()
            .map(|object| object.document.key())
            .filter(|key| key.has_kind(&Cluster::KIND))
        {
            if self
                .objects
                .get_live_object(&key)
                .is_some_and(|cluster| cluster.get_str("metadata.deletionTimestamp").is_some())
            {
                let id = ClusterId::new(&key.namespace, &key.name);
                return Err(user_error(
                    format!("cluster {id} is being deleted"),
                    format!("wait for the deletion with `capyard down {id}`"),
                ));
            }
        }
        Ok(())
    }
}

fn is_unserved_kind(finding: &Finding) -> bool {
    finding.code == UNSERVED_KIND
}

/// Warns about an object that needs pods, such as the Deployment in a provider's manifest.
fn check_pod_workload(object: &Object) -> Option<Finding> {
    if object.document.group() != "apps" {
        return None;
    }
    let message = format!(
        "{} will not run: the embedded management cluster runs no pods",
        object.document.display_name()
    );
    let help = "run its program as a process, with the kubeconfig from `capyard plane kubeconfig`, or use a cluster that \
                `capyard install` has set up";
    Some(object.attach_location(Finding::warning(NO_CONTROLLER, message).help(help), "kind"))
}

/// Removes the metadata that `kubectl get` exports, which is valid only for one revision of the
/// object on one API server.
fn strip_server_metadata(document: &mut Document) {
    if let Some(metadata) = document.value["metadata"].as_object_mut() {
        metadata.retain(|field, _| {
            !["uid", "resourceVersion", "managedFields"].contains(&field.as_str())
        });
    }
}
