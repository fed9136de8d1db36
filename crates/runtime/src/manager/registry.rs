//! The registry to which providers, distributions and the core add their kinds and controllers.

use capyard_api::crd::CrdDefinition;
use capyard_api::{Cluster, Kind, Resource};
use capyard_manifest::Scheme;
use serde_json::Value;

use super::cluster_template::{ClusterTemplate, DistributionRelease};
use super::reconcile::ErasedController;
use crate::cache::CacheConfig;
use crate::{Access, ClusterSecrets, Controller, Diagnostics, FieldIndex, MemberRemovalHooks};

/// The built-in kinds and their controllers, grouped by component.
///
/// A component is a provider, a distribution or a part of Cluster API, such as `kubeadm` or `core`.
#[derive(Default)]
pub struct Registry {
    /// The schemas, defaults and validation rules of the served kinds.
    pub scheme: Scheme,
    /// The providers' templates for `capyard new`.
    pub provider_templates: Vec<ClusterTemplate>,
    /// The distributions' templates for `capyard new`.
    pub distribution_templates: Vec<ClusterTemplate>,
    /// The distributions' version tables, each in ascending order.
    pub distribution_releases: Vec<DistributionRelease>,
    /// The checks that components add to `capyard doctor`.
    pub diagnostics: Vec<Box<dyn Diagnostics>>,
    /// What backup, move and takeover must know about the components.
    pub move_hints: MoveHints,
    /// The hooks of every registered control plane, even a disabled one.
    pub member_removal_hooks: MemberRemovalHooks,
    pub(super) controllers: Vec<RegisteredController>,
    pub(super) cache_config: CacheConfig,
    /// Each served kind with the name of its component.
    kind_components: Vec<(Kind, &'static str)>,
}

/// Information for backup, move and takeover that cannot be derived from the objects.
#[derive(Clone, Default)]
pub struct MoveHints {
    /// The Secrets of every registered distribution. Disabling its controllers does not remove
    /// them, so a backup still includes them.
    pub cluster_secrets: ClusterSecrets,
    /// The names of Secrets that a controller reads although no object references them.
    pub implicit_secret_names: Vec<&'static str>,
    /// The kinds that control hardware even if no cluster uses it, each with its pause annotation.
    pub hardware_kinds: Vec<(Kind, &'static str)>,
    /// The Machine deletion hooks that no upstream controller would remove.
    pub capyard_hooks: Vec<&'static str>,
    /// For each control-plane kind, the key Secrets that a backup of its cluster must contain.
    pub required_keys: Vec<(Kind, ListKeySuffixes)>,
}

/// Maps a control plane's `spec` to the suffixes of its Secrets `<cluster>-<suffix>`.
type ListKeySuffixes = fn(&Value) -> &'static [&'static str];

pub(super) struct RegisteredController {
    pub component: &'static str,
    pub kind: Kind,
    pub access: Access,
    pub controller: Box<dyn ErasedController>,
}

impl RegisteredController {
    /// Returns the kind for logs and metrics. A `Cluster` kind of another group includes its group.
    pub(super) fn format_kind(&self) -> String {
        if self.kind.name == Cluster::KIND.name && self.kind != Cluster::KIND {
            format!("{}.{}", self.kind, self.kind.group)
        } else {
            self.kind.to_string()
        }
    }
}

impl Registry {
    /// Adds the CRD `definitions` of `component`.
    pub fn add_definitions(
        &mut self,
        component: &'static str,
        definitions: impl IntoIterator<Item = CrdDefinition>,
    ) {
        let definitions = Vec::from_iter(definitions);
        self.kind_components.extend(
            definitions
                .iter()
                .map(|definition| (definition.kind.clone(), component)),
        );
        self.scheme.add_kinds(definitions);
    }

    /// Makes the cache maintain `index` for the objects of kind `R`.
    pub fn add_field_index<R: Resource>(&mut self, index: FieldIndex) {
        let indexes = self.cache_config.field_indexes.entry(R::KIND).or_default();
        indexes.retain(|existing| existing.name != index.name);
        indexes.push(index);
    }

    /// Declares the field managers that controllers use for server-side apply.
    ///
    /// The cache keeps the `managedFields` entries of only these, and needs them to drop a no-op
    /// apply. An apply by any other field manager is sent in every reconcile.
    pub fn add_field_managers(&mut self, names: impl IntoIterator<Item = impl Into<String>>) {
        self.cache_config
            .field_managers
            .extend(names.into_iter().map(Into::into));
    }

    /// Returns the component that added the definition of `kind`.
    pub fn find_component(&self, kind: &Kind) -> Option<&'static str> {
        self.kind_components
            .iter()
            .find(|(served_kind, _)| served_kind == kind)
            .map(|(_, component)| *component)
    }

    /// Whether `kind` belongs to an enabled component.
    pub fn is_served(&self, kind: &Kind) -> bool {
        self.find_component(kind)
            .is_some_and(|component| self.list_components().contains(&component))
    }

    /// Whether `kind` belongs to a disabled component. Another program may then serve it with a
    /// different schema.
    pub(super) fn is_disabled(&self, kind: &Kind) -> bool {
        self.find_component(kind).is_some() && !self.is_served(kind)
    }

    /// Adds `controller` and removes the earlier controllers of its kind, whose work it must
    /// include.
    pub fn replace_controller<C: Controller>(&mut self, component: &'static str, controller: C) {
        self.controllers
            .retain(|existing| existing.kind != C::Object::KIND);
        self.add_controller(component, controller);
    }

    /// Adds `controller` to `component`.
    pub fn add_controller<C: Controller>(&mut self, component: &'static str, controller: C) {
        let access = controller
            .declare_access()
            .add_controller_defaults::<C::Object>();
        self.controllers.push(RegisteredController {
            component,
            kind: C::Object::KIND,
            access,
            controller: Box::new(controller),
        });
    }

    /// Lists the enabled components in registration order.
    pub fn list_components(&self) -> Vec<&'static str> {
        let mut components: Vec<_> = self
            .controllers
            .iter()
            .map(|controller| controller.component)
            .collect();
        components.dedup();
        components
    }

    /// Lists the kinds that have a controller.
    pub fn list_reconciled_kinds(&self) -> Vec<Kind> {
        self.controllers
            .iter()
            .map(|controller| controller.kind.clone())
            .collect()
    }

    /// Lists the kinds whose controllers may manage the management cluster's own Nodes.
    pub(super) fn list_self_hosting_owner_kinds(&self) -> Vec<Kind> {
        let controllers = self
            .controllers
            .iter()
            .filter(|controller| controller.access.can_manage_local_nodes());
        controllers
            .map(|controller| controller.kind.clone())
            .collect()
    }

    /// Disables every component that is not in `names`, by removing its controllers.
    pub fn retain_components(&mut self, names: &[String]) {
        self.controllers
            .retain(|controller| names.iter().any(|name| name == controller.component));
    }

    /// Returns the union of the access that the controllers have declared.
    pub fn collect_access(&self) -> Access {
        self.controllers
            .iter()
            .fold(Access::default(), |union, controller| {
                union.union(controller.access.clone())
            })
    }
}
