//! The kinds in `addons.cluster.x-k8s.io`: manifests to apply to workload clusters, and the record
//! of what has been applied.

use jiff::Timestamp;

use crate::conditions::legacy::update_legacy_conditions;
use crate::conditions::names::RESOURCES_APPLIED;
use crate::conversion::ConversionRule;
use crate::crd::CrdDefinition;
use crate::names::group;
use crate::{
    Conditions, Deprecated, LabelSelector, LegacyConditions, ObjectMeta, model, resource, v1beta1,
};

/// Returns the CRD definitions of ClusterResourceSet and ClusterResourceSetBinding.
pub fn build_crd_definitions() -> [CrdDefinition; 2] {
    [
        CrdDefinition::for_resource::<ClusterResourceSet>()
            .with_older_version(
                "v1beta1",
                v1beta1::build_object_rules([ConversionRule::optional("resources")], []),
            )
            .string_column("Strategy", ".spec.strategy")
            .condition_column("Applied", RESOURCES_APPLIED),
        CrdDefinition::for_resource::<ClusterResourceSetBinding>()
            .with_older_version(
                "v1beta1",
                vec![
                    ConversionRule::optional("spec.clusterName"),
                    ConversionRule::optional("spec"),
                ],
            )
            .with_empty_status()
            .string_column("Cluster", ".spec.clusterName"),
    ]
}

/// Manifests to apply to each workload cluster that matches a label selector, such as a CNI or a
/// cloud controller manager.
#[model]
pub struct ClusterResourceSet {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: ResourceSetSpec,
    pub status: ResourceSetStatus,
}

resource!(
    ClusterResourceSet,
    group::ADDONS,
    "v1beta2",
    "clusterresourcesets",
    reconciled,
    update_legacy_status
);

fn update_legacy_status(ClusterResourceSet { status, .. }: &mut ClusterResourceSet) {
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        &[(RESOURCES_APPLIED, &[RESOURCES_APPLIED])],
    );
}

impl ClusterResourceSet {
    /// The finalizer that the ClusterResourceSet controller adds.
    pub const FINALIZER: &str = "addons.cluster.x-k8s.io";
    /// The type that a Secret must have for a ClusterResourceSet to apply it.
    pub const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";

    /// Returns whether `cluster` is in the same namespace and matches `spec.clusterSelector`. An
    /// empty selector matches no Cluster.
    pub fn selects(&self, cluster: &ObjectMeta) -> bool {
        let selector = &self.spec.cluster_selector;
        cluster.namespace == self.metadata.namespace
            && *selector != LabelSelector::default()
            && selector.matches(&cluster.labels)
    }
}

/// The desired state of the ClusterResourceSet.
#[model]
pub struct ResourceSetSpec {
    /// The label selector for the Clusters in this namespace to apply the resources to.
    #[field(required)]
    pub cluster_selector: LabelSelector,
    /// The ConfigMaps and Secrets in this namespace to apply. Each data value is a manifest.
    #[field(required, items = 1..=100)]
    pub resources: Vec<SetResource>,
    /// ApplyOnce, the default, creates missing objects. Reconcile also reapplies a resource when it
    /// changes.
    pub strategy: Option<SetStrategy>,
}

/// Whether a resource is reapplied when it changes.
#[model]
pub enum SetStrategy {
    ApplyOnce,
    Reconcile,
}

/// A reference to a ConfigMap or Secret that contains manifests.
#[model]
pub struct SetResource {
    /// The name of the ConfigMap or Secret.
    #[field(required, len = 1..=253)]
    pub name: String,
    /// The resource's kind. A Secret must have the type addons.cluster.x-k8s.io/resource-set.
    #[field(required)]
    pub kind: SetResourceKind,
}

impl std::fmt::Display for SetResource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

/// The kind of a resource that contains manifests.
#[model]
#[derive(Default)]
pub enum SetResourceKind {
    Secret,
    #[default]
    ConfigMap,
}

/// The observed state of the ClusterResourceSet.
#[model(non_empty)]
pub struct ResourceSetStatus {
    pub conditions: Conditions,
    /// The metadata.generation that this status was computed from.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyConditions>,
}

/// Records the resources that ClusterResourceSets have applied to the Cluster of the same name.
#[model]
pub struct ClusterResourceSetBinding {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: BindingSpec,
    /// In-memory conditions. The kind has no status to store them in.
    #[serde(skip)]
    pub conditions: Conditions,
}

resource!(
    ClusterResourceSetBinding,
    group::ADDONS,
    "v1beta2",
    "clusterresourcesetbindings",
    without_conditions
);

impl ClusterResourceSetBinding {
    /// Returns the record of `resource` under the ClusterResourceSet named `set_name`.
    pub fn find_applied_resource(
        &self,
        set_name: &str,
        resource: &SetResource,
    ) -> Option<&AppliedResource> {
        let binding = self
            .spec
            .bindings
            .iter()
            .find(|binding| binding.cluster_resource_set_name == set_name)?;
        binding
            .resources
            .iter()
            .find(|record| record.refers_to(resource))
    }

    /// Returns the resources of `set` that have not been applied to the cluster.
    pub fn list_unapplied_resources<'a>(
        &self,
        set: &'a ClusterResourceSet,
    ) -> Vec<&'a SetResource> {
        let is_applied = |resource| {
            self.find_applied_resource(&set.metadata.name, resource)
                .is_some_and(|record| record.applied)
        };
        set.spec
            .resources
            .iter()
            .filter(|resource| !is_applied(resource))
            .collect()
    }
}

/// The resources applied to one Cluster.
#[model]
pub struct BindingSpec {
    /// One entry for each ClusterResourceSet that selects the Cluster.
    #[field(items = ..=100)]
    pub bindings: Vec<BoundSet>,
    /// The Cluster's name.
    #[field(required, len = 1..=63)]
    pub cluster_name: String,
}

/// The resources of one ClusterResourceSet, and their apply results.
#[model]
pub struct BoundSet {
    /// The name of the ClusterResourceSet.
    #[field(required, len = 1..=253)]
    pub cluster_resource_set_name: String,
    /// The resources for which an apply has been attempted.
    #[field(items = ..=100)]
    pub resources: Vec<AppliedResource>,
}

/// The result of applying one resource.
#[model]
pub struct AppliedResource {
    /// The resource's name.
    #[field(required, len = 1..=253)]
    pub name: String,
    /// The resource's kind.
    #[field(required)]
    pub kind: SetResourceKind,
    /// The SHA-256 hash of the resource's data values.
    #[field(len = 1..=256)]
    pub hash: String,
    /// The time at which the resource was last applied.
    pub last_applied_time: Option<Timestamp>,
    /// Whether every object in the resource was applied successfully.
    #[field(required)]
    pub applied: bool,
}

impl AppliedResource {
    /// Returns whether this record has the kind and name of `resource`.
    pub fn refers_to(&self, resource: &SetResource) -> bool {
        self.kind == resource.kind && self.name == resource.name
    }
}
