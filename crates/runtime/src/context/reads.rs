//! Cached reads of the management cluster.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::builtin::Secret;
use capyard_api::names::label::WATCH_FILTER;
use capyard_api::{Cluster, Kind, Machine, ProviderRef, Resource};
use capyard_findings::Failure;
use capyard_kube_client::{KubeClient, ListParams, ObjectRef, map_api_error};

use super::{CacheMiss, ReconcileContext};
use crate::access::Verb;
use crate::cache::{
    ClusterTarget, Entry, IndexKey, ParseOptions, StoreId, SyncState, is_fetched_on_demand,
};
use crate::codes::{INTERNAL_ERROR, REFERENCE_MISSING, REFERENCE_NAMESPACE, UNDECLARED_ACCESS};
use crate::state::Dependency;
use crate::{FieldIndex, Query, ReconcileError};

impl ReconcileContext<'_> {
    /// Returns the object `name` in `namespace`, or `None` if it does not exist.
    pub fn get<R: Resource>(
        &mut self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<R>>, ReconcileError> {
        self.check_secret_namespace(&R::KIND, namespace)?;
        self.get_from_store(self.get_store_id(R::KIND, namespace), namespace, name)
    }

    /// Like [`Self::get`], but returns a Secret or a ConfigMap without its data, which saves a
    /// request.
    pub fn get_metadata<R: Resource>(
        &mut self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<R>>, ReconcileError> {
        self.check_secret_namespace(&R::KIND, namespace)?;
        Ok(self
            .list_from_store(
                self.get_store_id(R::KIND, namespace),
                IndexKey::by_name(namespace, name),
            )?
            .pop())
    }

    /// Like [`Self::get`], but fails with the blocker `reference-missing` if the object is absent.
    pub fn get_required<R: Resource>(
        &mut self,
        namespace: &str,
        name: &str,
    ) -> Result<Arc<R>, ReconcileError> {
        self.get(namespace, name)?
            .ok_or_else(|| build_missing_reference_error(&R::KIND.name, name))
    }

    /// Like [`Self::get`], but waits if the object is absent. For an object that another controller
    /// creates.
    pub fn get_object_or_wait<R: Resource>(
        &mut self,
        namespace: &str,
        name: &str,
    ) -> Result<Arc<R>, ReconcileError> {
        self.get(namespace, name)?
            .ok_or_else(|| ReconcileError::waiting(format_args!("{} {name}", R::KIND)))
    }

    /// Returns the bootstrap config of `machine`, or `None` if it is absent or its kind is not `R`.
    pub fn get_bootstrap_config<R: Resource>(
        &mut self,
        machine: &Machine,
    ) -> Result<Option<Arc<R>>, ReconcileError> {
        self.get_by_reference(
            machine.namespace(),
            machine.spec.bootstrap.config_ref.as_ref(),
        )
    }

    /// Returns the object that `reference` names, or `None` if it is absent or its kind is not `R`.
    pub fn get_by_reference<R: Resource>(
        &mut self,
        namespace: &str,
        reference: Option<&ProviderRef>,
    ) -> Result<Option<Arc<R>>, ReconcileError> {
        match reference {
            Some(reference) if reference.kind == R::KIND.name => {
                self.get(namespace, &reference.name)
            }
            _ => Ok(None),
        }
    }

    /// Lists the objects whose controller owner reference is `owner`, sorted by name.
    pub fn list_owned<R: Resource>(
        &mut self,
        owner: &impl Resource,
    ) -> Result<Vec<Arc<R>>, ReconcileError> {
        let store_id = self.get_store_id(R::KIND, owner.namespace());
        let mut objects: Vec<Arc<R>> =
            self.list_from_store(store_id, IndexKey::by_controller(owner))?;
        objects.retain(|object| object.meta().is_controlled_by(owner));
        Ok(objects)
    }

    /// Lists the objects of `cluster`, by `spec.clusterName` or by label, sorted by name.
    pub fn list_by_cluster<R: Resource>(
        &mut self,
        cluster: &Cluster,
    ) -> Result<Vec<Arc<R>>, ReconcileError> {
        self.list_from_store(
            self.get_store_id(R::KIND, cluster.namespace()),
            IndexKey::by_cluster(cluster),
        )
    }

    /// Lists the objects in `namespace` that have `value` in `index`, sorted by name. Fails if
    /// `index` is not registered for `R`.
    pub fn list_by_index<R: Resource>(
        &mut self,
        namespace: &str,
        index: FieldIndex,
        value: &str,
    ) -> Result<Vec<Arc<R>>, ReconcileError> {
        let registered_indexes = self.shared.cache_config.get_field_indexes(&R::KIND);
        if !registered_indexes
            .iter()
            .any(|registered| registered.name == index.name)
        {
            let cause = format!(
                "the field index {} is not registered for {}",
                index.name,
                R::KIND
            );
            return Err(ReconcileError::blocked(
                INTERNAL_ERROR,
                cause,
                "report this as a bug",
            ));
        }
        let index_key = IndexKey::Field {
            namespace: namespace.into(),
            index_name: index.name,
            value: value.into(),
        };
        self.list_from_store(self.get_store_id(R::KIND, namespace), index_key)
    }

    /// Lists all objects in `namespace`, sorted by name.
    pub fn list_in_namespace<R: Resource>(
        &mut self,
        namespace: &str,
    ) -> Result<Vec<Arc<R>>, ReconcileError> {
        let mut objects: Vec<Arc<R>> =
            self.list_from_store(self.get_store_id(R::KIND, namespace), IndexKey::All)?;
        objects.retain(|object| object.namespace() == namespace);
        Ok(objects)
    }

    /// Returns the Cluster that the cluster name label of `object` names, if both exist.
    pub fn get_cluster_by_label(
        &mut self,
        object: &impl Resource,
    ) -> Result<Option<Arc<Cluster>>, ReconcileError> {
        object
            .meta()
            .cluster_name()
            .map_or(Ok(None), |name| self.get(object.namespace(), name))
    }

    /// Returns the owner of kind `R` of `object`, or `None` if it has none or the owner is deleted.
    pub fn get_owner<R: Resource>(
        &mut self,
        object: &impl Resource,
    ) -> Result<Option<Arc<R>>, ReconcileError> {
        object
            .meta()
            .find_owner(&R::KIND)
            .map_or(Ok(None), |owner| self.get(object.namespace(), &owner.name))
    }

    pub(super) fn get_from_store<R: Resource>(
        &mut self,
        store_id: StoreId,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<R>>, ReconcileError> {
        let cluster = store_id.cluster.clone();
        let mut entry = self
            .read_entries(store_id, IndexKey::by_name(namespace, name))?
            .pop();
        if is_fetched_on_demand(&R::KIND)
            && let Some(metadata_entry) = &entry
        {
            let query = FullObjectQuery {
                api: self.shared.get_client(&cluster).clone(),
                target: ObjectRef::new(R::KIND, namespace, name),
                resource_version: metadata_entry.resource_version,
            };
            entry = self
                .run_query(query)?
                .map_err(|failure| map_read_failure(&cluster, failure))?;
        }
        entry
            .map(|entry| self.shared.decoder.decode(&entry))
            .transpose()
    }

    pub(super) fn list_from_store<R: Resource>(
        &mut self,
        store_id: StoreId,
        index_key: IndexKey,
    ) -> Result<Vec<Arc<R>>, ReconcileError> {
        self.read_entries(store_id, index_key)?
            .iter()
            .map(|entry| self.shared.decoder.decode(entry))
            .collect()
    }

    /// Looks up `index_key` after checking the controller's declared access.
    pub(super) fn read_entries(
        &mut self,
        store_id: StoreId,
        index_key: IndexKey,
    ) -> Result<Vec<Arc<Entry>>, ReconcileError> {
        self.check_access(&store_id.cluster, &store_id.params.kind, Verb::Read)?;
        let uses_predicate = self.access.uses_predicate(&store_id.params.kind);
        self.lookup_and_subscribe(store_id, index_key, uses_predicate)
    }

    /// Whether `object` matches the manager's watch filter, by its own label or else by its
    /// Cluster's.
    pub(crate) fn matches_watch_filter(
        &mut self,
        object: &impl Resource,
    ) -> Result<bool, ReconcileError> {
        let watch_filter = self.shared.scope.watch_filter.as_str();
        let metadata = object.meta();
        if watch_filter.is_empty() {
            return Ok(true);
        }
        if let Some(label_value) = metadata.label(WATCH_FILTER) {
            return Ok(label_value == watch_filter);
        }
        let entry =
            self.get_entry_with_predicate(object.kind(), &metadata.namespace, &metadata.name)?;
        let indexed_name = entry
            .iter()
            .flat_map(|entry| &entry.index_keys)
            .find_map(|index_key| match index_key {
                IndexKey::Cluster(cluster_key) => Some(&cluster_key.name),
                _ => None,
            });
        let owner_name = metadata.find_owner(&Cluster::KIND).map(|owner| &owner.name);
        let Some(cluster_name) = indexed_name.or(owner_name) else {
            return Ok(false);
        };
        match self.get_entry_with_predicate(Cluster::KIND, &metadata.namespace, cluster_name)? {
            Some(entry) => {
                let cluster = self.shared.decoder.decode::<Cluster>(&entry)?;
                Ok(cluster.metadata.label(WATCH_FILTER) == Some(watch_filter))
            }
            // Some manager must remove the finalizer of an object that outlives its Cluster.
            None => Ok(metadata.is_deleting()),
        }
    }

    /// Reads one entry with the predicate and without an access check, for the runtime's own use.
    pub(super) fn get_entry_with_predicate(
        &mut self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Entry>>, ReconcileError> {
        let store_id = self.get_store_id(kind, namespace);
        Ok(self
            .lookup_and_subscribe(store_id, IndexKey::by_name(namespace, name), true)?
            .pop())
    }

    /// Returns the ID of the management cluster store that has the `kind` objects of `namespace`.
    pub(super) fn get_store_id(&self, kind: Kind, namespace: &str) -> StoreId {
        let is_namespaced_watch = !self.shared.scope.namespace.is_empty()
            || self.access.has_fixed_namespace(&kind, namespace);
        let namespace = if is_namespaced_watch {
            namespace.into()
        } else {
            String::new()
        };
        StoreId::new(
            ClusterTarget::Management,
            ListParams {
                namespace,
                ..ListParams::all(kind)
            },
        )
    }

    /// Rejects access to a Secret outside the reconciled object's namespace. The manager can read
    /// every Secret, but the author of a reference may only have access to that namespace.
    pub(super) fn check_secret_namespace(
        &self,
        kind: &Kind,
        namespace: &str,
    ) -> Result<(), ReconcileError> {
        if namespace == self.namespace || *kind != Secret::KIND {
            return Ok(());
        }
        let cause = format!(
            "a Secret of namespace {namespace} cannot be used from namespace {}",
            self.namespace
        );
        Err(ReconcileError::blocked(
            REFERENCE_NAMESPACE,
            cause,
            format!("create the Secret in namespace {}", self.namespace),
        ))
    }

    fn lookup_and_subscribe(
        &mut self,
        store_id: StoreId,
        index_key: IndexKey,
        uses_predicate: bool,
    ) -> Result<Vec<Arc<Entry>>, ReconcileError> {
        let (store_id, informer) = match self.state.informers.get_key_value(&store_id) {
            Some((shared_id, informer)) => (shared_id.clone(), Some(informer)),
            None => (Arc::new(store_id), None),
        };
        self.record
            .dependencies
            .insert(Dependency::Store(store_id.clone()));
        self.record.dependencies.insert(Dependency::on_objects(
            &store_id,
            &index_key,
            uses_predicate,
        ));
        let Some(informer) = informer else {
            self.record.cache_misses.push(CacheMiss::Store(store_id));
            return Err(ReconcileError::CacheNotSynced);
        };
        match &informer.store.sync_state {
            SyncState::Synced => Ok(informer.store.lookup(&index_key)),
            SyncState::Failed(failure) => Err(map_read_failure(&store_id.cluster, failure.clone())),
            SyncState::Pending => Err(ReconcileError::CacheNotSynced),
        }
    }

    /// Fails unless the controller has declared `verb` on `kind`. Workload clusters are exempt.
    pub(super) fn check_access(
        &self,
        cluster: &ClusterTarget,
        kind: &Kind,
        verb: Verb,
    ) -> Result<(), ReconcileError> {
        if *cluster != ClusterTarget::Management
            || self.access.allows(&kind.group, &kind.plural, verb)
            || self.access.allows_on_providers(verb) && self.is_external_provider_kind(kind)
        {
            return Ok(());
        }
        let cause = format!(
            "this controller has not declared {verb:?} access to {}.{}",
            kind.plural, kind.group
        );
        let fix = "refer only to the kinds of a provider; if this kind belongs to a provider, report this as a bug";
        Err(ReconcileError::blocked(UNDECLARED_ACCESS, cause, fix))
    }
}

pub(super) fn build_missing_reference_error(kind: &str, name: &str) -> ReconcileError {
    let fix = "create it in this namespace, or correct the name that refers to it";
    ReconcileError::blocked(
        REFERENCE_MISSING,
        format!("{kind} {name} does not exist"),
        fix,
    )
}

fn map_read_failure(cluster: &ClusterTarget, failure: Failure) -> ReconcileError {
    match (cluster, failure) {
        (ClusterTarget::Workload(_), Failure::Transient(cause)) => {
            ReconcileError::Unreachable(cause)
        }
        (_, failure) => failure.into(),
    }
}

/// Fetches an object of which only the metadata is watched, once per resource version.
struct FullObjectQuery {
    api: KubeClient,
    target: ObjectRef,
    resource_version: u64,
}

impl Query for FullObjectQuery {
    type Output = Option<Arc<Entry>>;

    fn format_id(&self) -> String {
        let Self {
            api,
            target,
            resource_version,
        } = self;
        format!(
            "fetch/{api:?}/{}/{}/{}@{resource_version}",
            target.kind, target.namespace, target.name
        )
    }

    fn get_refresh_interval(&self, _: &Self::Output) -> Option<Duration> {
        None
    }

    async fn fetch(&self) -> Result<Self::Output, Failure> {
        let response = self.api.get_raw_object(&self.target).await;
        let object =
            response.map_err(|error| map_api_error(&format!("read {}", self.target), &error))?;
        Ok(object.and_then(|object| Entry::parse(object.get(), ParseOptions::default())))
    }
}
