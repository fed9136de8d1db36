//! A HetznerCluster together with the API client for its project.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::names::annotation::OWNER_ID;
use capyard_api::{Cluster, Resource, StringMap};
use capyard_findings::Blocker;
use capyard_findings::codes::SECRET_KEY_MISSING;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_provider_sdk::codes::OWNER_CONFLICT;
use capyard_provider_sdk::{get_infra_cluster, get_owner_id};
use capyard_runtime::{Query, ReconcileContext, ReconcileError};

use crate::api::HetznerCluster;
use crate::api::constraints::{CLUSTER_LABEL_PREFIX, InvalidName, validate_cluster_name};
use crate::client::resources::LabelledResource;
use crate::client::{ClientPool, ListQuery, Mutation, MutationRequest, ProjectClient};

/// The state with which a reconciler reads and modifies one cluster's resources.
#[derive(Clone)]
pub(crate) struct ClusterScope {
    pub client: ProjectClient,
    pub hetzner_cluster: Arc<HetznerCluster>,
    /// The Secret that `spec.hetznerSecretRef` references.
    pub secret: Arc<Secret>,
}

impl ClusterScope {
    /// Reads the token's Secret from the cache. Does not verify the token's project.
    pub(crate) fn from_cache(
        clients: &ClientPool,
        object: Arc<HetznerCluster>,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let secret = cx.get_required(object.namespace(), &object.spec.hetzner_secret_ref.name)?;
        Self::new(clients, object, secret).map_err(ReconcileError::Blocked)
    }

    pub(crate) fn new(
        clients: &ClientPool,
        object: Arc<HetznerCluster>,
        secret: Arc<Secret>,
    ) -> Result<Self, Blocker> {
        if let Err(InvalidName { cause, fix }) = validate_cluster_name(object.name()) {
            return Err(Blocker::new(INVALID_VALUE, cause, fix));
        }
        let key = &object.spec.hetzner_secret_ref.key.hcloud_token;
        let token = secret
            .get_str(key)
            .map(str::trim)
            .filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
        let token = token.ok_or_else(|| {
            Blocker::new(
                SECRET_KEY_MISSING,
                format!("{} has no token under the key {key}", secret.display_name()),
                "set that key to the project's API token, without other text",
            )
        })?;
        Ok(Self {
            client: clients.create_client(token.into()),
            hetzner_cluster: object,
            secret,
        })
    }

    /// Opens the scope of the HetznerCluster of `cluster`. The token may belong to another project.
    pub(crate) fn open_unverified(
        clients: &ClientPool,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        Self::from_cache(
            clients,
            get_infra_cluster(cluster, "a Hetzner server", cx)?,
            cx,
        )
    }

    /// The label key that marks the cluster's resources.
    pub(crate) fn get_cluster_label(&self) -> String {
        format!("{CLUSTER_LABEL_PREFIX}{}", self.hetzner_cluster.name())
    }

    /// Builds the labels for a resource. They include `owner_id`, because upstream's label cannot
    /// distinguish two clusters of the same name.
    pub(crate) fn build_labels(&self, owner_id: &str) -> StringMap {
        [
            (self.get_cluster_label(), "owned".into()),
            (OWNER_ID.into(), owner_id.into()),
        ]
        .into()
    }

    /// Builds the query for every `T` with the cluster's label.
    pub(crate) fn build_list_query<T: LabelledResource>(&self) -> ListQuery<T> {
        ListQuery::by_label(&self.client, &format!("{}=owned", self.get_cluster_label()))
    }

    /// Lists every `T` with the cluster's label, regardless of its owner ID.
    pub(crate) fn list_labelled_resources<T: LabelledResource>(
        &self,
        cx: &mut ReconcileContext,
    ) -> Result<Arc<[T]>, ReconcileError> {
        Ok(cx.run_query(self.build_list_query())??)
    }

    /// Lists every `T` with the HetznerCluster's owner ID.
    pub(crate) fn list_owned<T: LabelledResource>(
        &self,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<T>, ReconcileError> {
        let is_owned = |resource: &&T| {
            resource.get_owner_id().is_some()
                && resource.get_owner_id() == get_owner_id(self.hetzner_cluster.as_ref())
        };
        Ok(self
            .list_labelled_resources::<T>(cx)?
            .iter()
            .filter(is_owned)
            .cloned()
            .collect())
    }

    /// Wraps `request` in a mutation that invalidates the cluster's list of `T`.
    pub(crate) fn build_mutation<T: LabelledResource>(&self, request: MutationRequest) -> Mutation {
        Mutation {
            client: self.client.clone(),
            request,
            invalidated_keys: vec![self.build_list_query::<T>().query_key()],
        }
    }
}

/// Builds the blocker for a `resource` that does not belong to the object with `owner_id`.
pub(crate) fn build_owner_conflict(
    resource: &impl LabelledResource,
    owner_id: &str,
) -> ReconcileError {
    let cause = format!(
        "the project's {} (ID {}) belongs to another cluster",
        resource.display_name(),
        resource.metadata().id
    );
    let fix = format!(
        "use another cluster name or project. If the resource does belong to this cluster, label it {OWNER_ID}={owner_id}"
    );
    ReconcileError::blocked(OWNER_CONFLICT, cause, fix)
}
