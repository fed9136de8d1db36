//! Saves the workload clusters' kubeconfigs to disk, so that they stay available while the
//! management cluster is down.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_api::names::{label, secret};
use capyard_findings::Failure;
use capyard_kube_client::{KubeClient, ListParams, WatchEvent, Watcher};
use fs_err as fs;
use serde_json::Value;

use crate::cluster::EmbeddedCluster;
use crate::error::EmbeddedClusterError;
use crate::files;

impl EmbeddedCluster {
    /// Lists the namespace and name of each workload cluster that has a saved kubeconfig.
    pub fn list_saved_clusters(&self) -> Vec<(String, String)> {
        let list_file_names = |directory: PathBuf| {
            fs::read_dir(directory)
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|entry| entry.file_name().into_string().ok())
        };
        let list_in_namespace = |namespace: String| {
            let clusters = list_file_names(self.kubeconfigs_directory().join(&namespace))
                .filter_map(|file_name| Some(file_name.strip_suffix(".yaml")?.to_owned()));
            clusters.map(move |cluster| (namespace.clone(), cluster))
        };
        list_file_names(self.kubeconfigs_directory())
            .flat_map(list_in_namespace)
            .collect()
    }

    /// Reads the saved kubeconfig of a workload cluster. Returns `None` if there is none.
    pub fn read_saved_kubeconfig(
        &self,
        namespace: &str,
        cluster: &str,
    ) -> Result<Option<String>, EmbeddedClusterError> {
        Ok(files::read(
            &self.saved_kubeconfig_file(namespace, cluster),
        )?)
    }

    fn kubeconfigs_directory(&self) -> PathBuf {
        self.directory.join("kubeconfigs")
    }

    fn saved_kubeconfig_file(&self, namespace: &str, cluster: &str) -> PathBuf {
        self.kubeconfigs_directory()
            .join(namespace)
            .join(format!("{cluster}.yaml"))
    }

    /// Mirrors the kubeconfig Secrets to disk, and restarts the watch after an error.
    pub(crate) async fn sync_kubeconfigs(&self, api: &KubeClient) -> Infallible {
        let selection = ListParams {
            label_selector: label::CLUSTER_NAME.into(),
            metadata_only: true,
            ..ListParams::all(Secret::KIND)
        };
        loop {
            let mut watch = Watcher::new(api.clone(), selection.clone());
            let Err(failure) = self.apply_watch_events(api, &mut watch).await;
            tracing::warn!("cannot copy the clusters' kubeconfigs: {}", failure.cause());
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    async fn apply_watch_events(
        &self,
        api: &KubeClient,
        watch: &mut Watcher,
    ) -> Result<Infallible, Failure> {
        loop {
            let clusters: BTreeSet<_> = match watch.next().await? {
                WatchEvent::Listed(listing) => listing
                    .items
                    .iter()
                    .filter_map(get_cluster_key)
                    .chain(self.list_saved_clusters())
                    .collect(),
                WatchEvent::Applied(secret) | WatchEvent::Deleted(secret) => {
                    get_cluster_key(&secret).into_iter().collect()
                }
            };
            for (namespace, cluster) in clusters {
                let path = self.saved_kubeconfig_file(&namespace, &cluster);
                let stored = api
                    .get_as::<Secret>(&namespace, &secret::format_kubeconfig_name(&cluster))
                    .await?;
                match stored
                    .as_ref()
                    .and_then(|stored| stored.get_str(secret::VALUE))
                {
                    Some(text) if files::read(&path)?.as_deref() != Some(text) => {
                        files::write(&path, text)?
                    }
                    None if path.exists() => fs::remove_file(path)?,
                    _ => {}
                }
            }
        }
    }
}

/// Returns the cluster's namespace and name if `secret` is named like a kubeconfig Secret.
fn get_cluster_key(secret: &Value) -> Option<(String, String)> {
    let get_metadata_field = |name: &str| secret["metadata"][name].as_str();
    Some((
        get_metadata_field("namespace")?.into(),
        get_metadata_field("name")?
            .strip_suffix(&secret::format_kubeconfig_name(""))?
            .into(),
    ))
}
