//! Reads of provider objects through the Cluster API contract, given only their group and kind.

use std::sync::Arc;

use capyard_api::builtin::CustomResourceDefinition;
use capyard_api::contract::{self, ContractObject};
use capyard_api::crd::format_contract_label;
use capyard_api::{Cluster, Kind, ObjectMeta, ProviderRef, Resource};
use capyard_kube_client::pluralize_kind;
use capyard_manifest::codes::UNKNOWN_KIND;

use super::ReconcileContext;
use super::reads::build_missing_reference_error;
use crate::ReconcileError;
use crate::access::Verb;
use crate::cache::{ClusterTarget, Entry, IndexKey, ObjectKey};
use crate::codes::CONTRACT_LABEL_MISSING;

/// The end of the fix for a kind that has no CRD or no controller.
pub const PROVIDER_INSTALLATION_HINT: &str = "apply its provider's CRDs and run that provider's controller: as a process with the kubeconfig from \
     `capyard plane kubeconfig`, since the embedded management cluster runs no pods, or as a Deployment in a \
     cluster that `capyard install` has set up";

impl ReconcileContext<'_> {
    /// Returns the object that `reference` names, or `None` if it or its CRD does not exist. The
    /// first read of a kind starts its watch.
    pub fn get_provider_object(
        &mut self,
        namespace: &str,
        reference: &ProviderRef,
    ) -> Result<Option<Arc<ContractObject>>, ReconcileError> {
        let Some(kind) = self.find_installed_kind(&reference.api_group, &reference.kind)? else {
            return Ok(None);
        };
        self.get_provider_object_as(&kind, namespace, &reference.name)
    }

    /// Like `get_provider_object`, but requeues only for the changes that
    /// `Access::watch_with_predicate` lists.
    pub fn get_provider_object_with_predicate(
        &mut self,
        namespace: &str,
        reference: &ProviderRef,
    ) -> Result<Option<Arc<ContractObject>>, ReconcileError> {
        let Some(kind) = self.find_installed_kind(&reference.api_group, &reference.kind)? else {
            return Ok(None);
        };
        self.check_access(&ClusterTarget::Management, &kind, Verb::Read)?;
        let entry = self.get_entry_with_predicate(kind.clone(), namespace, &reference.name)?;
        entry
            .map(|entry| self.decode_provider_object(&kind, &entry))
            .transpose()
    }

    /// Returns the provider object `name` in the API version of `kind`.
    pub fn get_provider_object_as(
        &mut self,
        kind: &Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<ContractObject>>, ReconcileError> {
        Ok(self
            .list_provider_objects(kind, namespace, IndexKey::by_name(namespace, name))?
            .pop())
    }

    /// Lists the objects of `kind` that belong to `cluster`.
    pub fn list_provider_objects_by_cluster(
        &mut self,
        kind: &Kind,
        cluster: &Cluster,
    ) -> Result<Vec<Arc<ContractObject>>, ReconcileError> {
        self.list_provider_objects(kind, cluster.namespace(), IndexKey::by_cluster(cluster))
    }

    /// Lists the objects of `kind` whose controller owner reference is `owner`.
    pub fn list_owned_provider_objects(
        &mut self,
        kind: &Kind,
        owner: &impl Resource,
    ) -> Result<Vec<Arc<ContractObject>>, ReconcileError> {
        self.list_provider_objects(kind, owner.namespace(), IndexKey::by_controller(owner))
    }

    fn list_provider_objects(
        &mut self,
        kind: &Kind,
        namespace: &str,
        index_key: IndexKey,
    ) -> Result<Vec<Arc<ContractObject>>, ReconcileError> {
        let entries = self.read_entries(self.get_store_id(kind.clone(), namespace), index_key)?;
        entries
            .iter()
            .map(|entry| self.decode_provider_object(kind, entry))
            .collect()
    }

    fn decode_provider_object(
        &self,
        kind: &Kind,
        entry: &Arc<Entry>,
    ) -> Result<Arc<ContractObject>, ReconcileError> {
        self.shared
            .decoder
            .decode_with_fields(entry, |object| ContractObject {
                kind: kind.clone(),
                ..object
            })
    }

    /// Like `get_provider_object`, but fails with a blocker if the object or its CRD does not
    /// exist.
    pub fn get_required_provider_object(
        &mut self,
        namespace: &str,
        reference: &ProviderRef,
    ) -> Result<Arc<ContractObject>, ReconcileError> {
        self.resolve_provider_kind(&reference.api_group, &reference.kind)?;
        let object = self.get_provider_object(namespace, reference)?;
        object.ok_or_else(|| build_missing_reference_error(&reference.kind, &reference.name))
    }

    /// Whether this manager is certain to reconcile `object`: it has a controller for the kind and
    /// no watch filter.
    pub fn reconciles_object(&self, object: &ContractObject) -> bool {
        self.shared.scope.watch_filter.is_empty()
            && self.shared.reconciled_kinds.contains(&object.kind)
    }

    /// Resolves `kind` to the API version that implements the contract. Fails with a blocker if its
    /// CRD does not exist.
    pub fn resolve_provider_kind(
        &mut self,
        group: &str,
        kind: &str,
    ) -> Result<Kind, ReconcileError> {
        self.find_installed_kind(group, kind)?.ok_or_else(|| {
            let cause = format!("no provider serves {kind} in {group}");
            ReconcileError::blocked(
                UNKNOWN_KIND,
                cause,
                format!("correct the reference, or {PROVIDER_INSTALLATION_HINT}"),
            )
        })
    }

    /// Lists the API versions of `kind` that implement the contract version `contract`.
    pub fn list_versions_for_contract(
        &mut self,
        contract: &str,
        kind: &Kind,
    ) -> Result<Vec<String>, ReconcileError> {
        let crd =
            self.get::<CustomResourceDefinition>("", &format!("{}.{}", kind.plural, kind.group))?;
        let label_value = crd
            .as_ref()
            .and_then(|crd| crd.metadata.label(&format_contract_label(contract)));
        Ok(label_value
            .into_iter()
            .flat_map(|versions| versions.split('_'))
            .map(Into::into)
            .collect())
    }

    /// Whether `kind` is not built in and its CRD has a contract label. Such a provider may use any
    /// API group, and grants the manager access through an aggregated ClusterRole.
    pub(super) fn is_external_provider_kind(&self, kind: &Kind) -> bool {
        let crd_key = ObjectKey::new("", &format!("{}.{}", kind.plural, kind.group));
        let informer = self
            .state
            .informers
            .get(&self.get_store_id(CustomResourceDefinition::KIND, ""));
        let entry = informer.and_then(|informer| informer.store.get(&crd_key));
        let crd = entry.and_then(|entry| {
            self.shared
                .decoder
                .decode::<CustomResourceDefinition>(entry)
                .ok()
        });
        crd.is_some_and(|crd| select_contract_version(&crd.metadata).is_some())
            && self
                .shared
                .scheme
                .find_definition(&kind.group, &kind.name)
                .is_none()
    }

    fn find_installed_kind(
        &mut self,
        group: &str,
        name: &str,
    ) -> Result<Option<Kind>, ReconcileError> {
        if let Some(cached_kind) = self
            .provider_kinds
            .iter()
            .find(|kind| kind.name == name && kind.group == group)
        {
            return Ok(Some(cached_kind.clone()));
        }
        let plural = pluralize_kind(name);
        let crd: Option<Arc<CustomResourceDefinition>> =
            self.get("", &format!("{plural}.{group}"))?;
        let Some(crd) = crd else { return Ok(None) };
        let version = select_contract_version(&crd.metadata).ok_or_else(|| {
            let cause = format!("the CRD {} has no Cluster API contract label", crd.name());
            let fix = format!(
                "add the CRD label {}=<version>",
                format_contract_label(contract::VERSIONS[0])
            );
            ReconcileError::blocked(CONTRACT_LABEL_MISSING, cause, fix)
        })?;
        let kind = Kind::new_owned(group, version, name, &plural);
        self.provider_kinds.push(kind.clone());
        Ok(Some(kind))
    }
}

/// Returns the API version to use for `crd`, from the label of the newest supported contract. If
/// the label lists several versions, as in `v1alpha1_v1beta1`, returns the most stable and newest.
pub fn select_contract_version(crd: &ObjectMeta) -> Option<&str> {
    let versions = contract::VERSIONS.iter().find_map(|contract| {
        crd.label(&format_contract_label(contract))
            .filter(|versions| !versions.is_empty())
    })?;
    versions.split('_').max_by_key(|version| {
        let stability = ["alpha", "beta"]
            .iter()
            .position(|level| version.contains(level))
            .unwrap_or(2);
        let numbers: Vec<u32> = version
            .split(char::is_alphabetic)
            .filter_map(|digits| digits.parse().ok())
            .collect();
        (stability, numbers)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_crd_metadata() -> ObjectMeta {
        ObjectMeta::default().with_label("cluster.x-k8s.io/v1beta1", "v1beta10_v1alpha3_v1beta2")
    }

    #[test]
    fn selects_most_stable_and_newest_version() {
        assert_eq!(
            select_contract_version(&build_crd_metadata()),
            Some("v1beta10")
        );
    }

    #[test]
    fn prefers_label_of_newest_contract() {
        let crd = build_crd_metadata().with_label("cluster.x-k8s.io/v1beta2", "v1alpha1");
        assert_eq!(select_contract_version(&crd), Some("v1alpha1"));
    }

    #[test]
    fn selects_no_version_without_contract_label() {
        assert_eq!(select_contract_version(&ObjectMeta::default()), None);
    }
}
