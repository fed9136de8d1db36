//! Identifies a workload cluster by namespace and name.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_kube_client::{KubeClient, KubeconfigSource};
use serde::Serialize;

use crate::error::{usage_error, user_error};

/// The maximum number of clusters that an error message suggests.
const MAX_SUGGESTION_COUNT: usize = 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The namespace and name of a Cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ClusterId {
    pub namespace: String,
    pub name: String,
}

impl ClusterId {
    /// Identifies the Cluster `name` in `namespace`.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Finds the only member of `known_ids` that matches `name`, which is `NAME` or
    /// `NAMESPACE/NAME`. The second form overrides `namespace`.
    pub fn resolve(known_ids: &[Self], name: &str, namespace: Option<&str>) -> Result<Self> {
        let (namespace, name) = match name.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (namespace, name),
        };
        let matches: Vec<_> = known_ids
            .iter()
            .filter(|id| id.name == name && id.is_in_namespace(namespace))
            .collect();
        match matches.as_slice() {
            [id] => Ok((*id).clone()),
            [] if known_ids.is_empty() => Err(user_error(
                format!("there is no cluster {name}"),
                "create one with `capyard up`",
            )),
            [] => {
                let suggestions: Vec<_> = known_ids
                    .iter()
                    .take(MAX_SUGGESTION_COUNT)
                    .map(ToString::to_string)
                    .collect();
                Err(user_error(
                    format!("there is no cluster {name}"),
                    format!("use one of {}", suggestions.join(", ")),
                ))
            }
            _ => {
                let namespaces: Vec<_> = matches.iter().map(|id| id.namespace.as_str()).collect();
                let fix = format!("add --namespace with one of {}", namespaces.join(", "));
                Err(usage_error(
                    format!("several clusters are named {name}"),
                    fix,
                ))
            }
        }
    }

    /// Selects the cluster `name` from `known_ids`, or every cluster in `namespace` if `name` is
    /// `None`.
    pub fn select(
        known_ids: &[Self],
        name: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Vec<Self>> {
        match name {
            Some(name) => Ok(vec![Self::resolve(known_ids, name, namespace)?]),
            None => Ok(known_ids
                .iter()
                .filter(|id| id.is_in_namespace(namespace))
                .cloned()
                .collect()),
        }
    }

    /// Returns a client for the workload cluster, or `None` if its API server is unreachable.
    pub async fn connect(&self, management: &KubeClient) -> Option<KubeClient> {
        let kubeconfig = management
            .get_as::<Secret>(&self.namespace, &secret::format_kubeconfig_name(&self.name))
            .await
            .ok()??;
        let workload = KubeClient::from_kubeconfig(
            kubeconfig.get_str(secret::VALUE)?,
            KubeconfigSource::Secret,
        )
        .await
        .ok()?;
        tokio::time::timeout(CONNECT_TIMEOUT, workload.get_path("/version"))
            .await
            .ok()?
            .ok()?;
        Some(workload)
    }

    /// Returns whether the cluster is in `namespace`. `None` matches every namespace.
    pub fn is_in_namespace(&self, namespace: Option<&str>) -> bool {
        namespace.is_none_or(|namespace| self.namespace == namespace)
    }
}

/// Writes the form that commands accept: `NAMESPACE/NAME`, or `NAME` in the default namespace.
impl fmt::Display for ClusterId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace != "default" {
            write!(formatter, "{}/", self.namespace)?;
        }
        formatter.write_str(&self.name)
    }
}
