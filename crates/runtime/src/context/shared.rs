//! The part of the manager that every reconcile shares and that does not change while it runs.

use std::sync::Arc;

use capyard_api::Kind;
use capyard_kube_client::KubeClient;
use capyard_manifest::Scheme;

use crate::cache::{CacheConfig, ClusterTarget, Decoder};
use crate::{ClusterSecrets, Environment, MemberRemovalHooks, WatchScope};

pub(crate) struct SharedContext {
    /// The client of the management cluster.
    pub api: KubeClient,
    pub scope: WatchScope,
    pub environment: Arc<dyn Environment>,
    pub scheme: Arc<Scheme>,
    pub cache_config: Arc<CacheConfig>,
    pub cluster_secrets: ClusterSecrets,
    pub member_removal_hooks: MemberRemovalHooks,
    pub decoder: Decoder,
    /// The kinds that have a controller in this manager.
    pub reconciled_kinds: Vec<Kind>,
    /// The kinds that may own a Cluster which is the management cluster itself.
    pub self_hosting_owner_kinds: Vec<Kind>,
}

impl SharedContext {
    pub(crate) fn get_client<'a>(&'a self, cluster: &'a ClusterTarget) -> &'a KubeClient {
        match cluster {
            ClusterTarget::Management => &self.api,
            ClusterTarget::Workload(api) => api,
        }
    }
}
