//! Declares what a controller may do in the management cluster. The manager's RBAC role is
//! generated from these declarations.

use std::collections::BTreeSet;

use capyard_api::builtin::{
    CustomResourceDefinition, Event, Namespace, Node, PersistentVolume, Pod,
};
use capyard_api::names::group;
use capyard_api::{Kind, Resource};
use capyard_kube_client::rbac;
use capyard_kube_client::rbac::Permission;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verb {
    Read,
    Create,
    Edit,
    EditStatus,
    Delete,
    Evict,
    /// Changing the owner references of an object.
    Adopt,
    /// Naming an object in an owner reference with `blockOwnerDeletion`.
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum GrantScope {
    /// The manager's `--namespace`, or all namespaces if that is not set.
    WatchedNamespace,
    Cluster,
    Namespace(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Grant {
    group: String,
    plural: String,
    verb: Verb,
    scope: GrantScope,
}

/// Matches every resource of a group, because the kinds of external providers are not known.
const ANY_RESOURCE: &str = "*";
const MANAGE_VERBS: [Verb; 5] = [
    Verb::Read,
    Verb::Create,
    Verb::Edit,
    Verb::Delete,
    Verb::Adopt,
];

/// A builder for the operations that a controller performs. An undeclared read or write fails with
/// the blocker `undeclared-access`.
#[derive(Clone, Debug, Default)]
pub struct Access {
    grants: BTreeSet<Grant>,
    /// The kinds that are watched with the predicate.
    predicate_kinds: Vec<Kind>,
    /// The kinds that are read in a fixed namespace, regardless of the reconciled object's.
    fixed_namespaces: Vec<(Kind, &'static str)>,
}

impl Access {
    /// Allows reading `R`.
    pub fn read<R: Resource>(self) -> Self {
        self.allow_kind(&R::KIND, &[Verb::Read], GrantScope::WatchedNamespace)
    }

    /// Allows reading `R` only in `namespace`, such as `kube-system`.
    pub fn read_in_namespace<R: Resource>(mut self, namespace: &'static str) -> Self {
        self.fixed_namespaces.push((R::KIND, namespace));
        self.allow_kind(&R::KIND, &[Verb::Read], GrantScope::Namespace(namespace))
    }

    pub(crate) fn has_fixed_namespace(&self, kind: &Kind, namespace: &str) -> bool {
        self.fixed_namespaces
            .iter()
            .any(|(fixed_kind, fixed_namespace)| {
                fixed_kind == kind && *fixed_namespace == namespace
            })
    }

    /// Allows reading `R`, and ignores most status changes of it. Only these requeue the reader:
    /// the metadata, the spec, `status.initialization`, `status.failureDomains`, `status.nodeRef`,
    /// and the status and transition time of the `RemoteConnectionProbe` condition.
    ///
    /// Use this for owners. A change to one Machine updates its owners' replica counts, which would
    /// otherwise requeue all of their Machines.
    pub fn watch_with_predicate<R: Resource>(mut self) -> Self {
        self.predicate_kinds.push(R::KIND);
        self.read::<R>()
    }

    pub(crate) fn uses_predicate(&self, kind: &Kind) -> bool {
        self.predicate_kinds.contains(kind)
    }

    /// Allows reading `R` and patching its spec and metadata, except its owner references.
    pub fn patch<R: Resource>(self) -> Self {
        self.allow_kind(
            &R::KIND,
            &[Verb::Read, Verb::Edit],
            GrantScope::WatchedNamespace,
        )
    }

    /// Allows reading `R` and patching its status.
    pub fn patch_status<R: Resource>(self) -> Self {
        self.allow_kind(
            &R::KIND,
            &[Verb::Read, Verb::EditStatus],
            GrantScope::WatchedNamespace,
        )
    }

    /// Allows reading and patching `R`, including its owner references. Kubernetes may require the
    /// `delete` permission for that.
    pub fn adopt<R: Resource>(self) -> Self {
        self.allow_kind(
            &R::KIND,
            &[Verb::Read, Verb::Edit, Verb::Adopt],
            GrantScope::WatchedNamespace,
        )
    }

    /// Allows creating `R`, and everything that [`Self::adopt`] allows.
    pub fn write<R: Resource>(self) -> Self {
        self.adopt::<R>()
            .allow_kind(&R::KIND, &[Verb::Create], GrantScope::WatchedNamespace)
    }

    /// Allows reading, creating, patching, adopting and deleting `R`.
    pub fn manage<R: Resource>(self) -> Self {
        self.allow_kind(&R::KIND, &MANAGE_VERBS, GrantScope::WatchedNamespace)
    }

    /// Allows creating objects whose controller owner is an `R`. This is implied for the
    /// controller's own kind.
    pub fn set_as_owner<R: Resource>(self) -> Self {
        self.allow_kind(&R::KIND, &[Verb::Own], GrantScope::WatchedNamespace)
    }

    /// Allows reading the objects of every provider through the contract.
    pub fn read_providers(self) -> Self {
        self.allow_on_providers(&[Verb::Read])
    }

    /// Allows reading, creating, patching, adopting and deleting the objects of every provider.
    pub fn manage_providers(self) -> Self {
        self.allow_on_providers(&MANAGE_VERBS)
    }

    /// Allows labelling, draining and deleting the Nodes of the management cluster, for a workload
    /// cluster that is the management cluster itself.
    pub fn manage_local_nodes(self) -> Self {
        self.allow_kind(
            &Node::KIND,
            &[Verb::Read, Verb::Edit, Verb::Delete],
            GrantScope::Cluster,
        )
        .allow_kind(&Pod::KIND, &[Verb::Read, Verb::Evict], GrantScope::Cluster)
        .allow_kind(&Namespace::KIND, &[Verb::Read], GrantScope::Cluster)
        .allow_kind(&PersistentVolume::KIND, &[Verb::Read], GrantScope::Cluster)
    }

    pub(crate) fn can_manage_local_nodes(&self) -> bool {
        self.allows(&Node::KIND.group, &Node::KIND.plural, Verb::Delete)
    }

    /// Returns the union of `self` and `other`.
    pub fn union(mut self, other: Self) -> Self {
        self.grants.extend(other.grants);
        self.predicate_kinds.extend(other.predicate_kinds);
        self.fixed_namespaces.extend(other.fixed_namespaces);
        self
    }

    /// Adds the access that the runtime needs for any controller of `R`.
    pub(crate) fn add_controller_defaults<R: Resource>(self) -> Self {
        self.patch::<R>()
            .patch_status::<R>()
            .set_as_owner::<R>()
            .allow_kind(&Event::KIND, &[Verb::Create], GrantScope::WatchedNamespace)
            .allow_kind(
                &CustomResourceDefinition::KIND,
                &[Verb::Read],
                GrantScope::Cluster,
            )
    }

    fn allow_on_providers(self, verbs: &[Verb]) -> Self {
        let groups = [
            group::BOOTSTRAP,
            group::CONTROL_PLANE,
            group::INFRASTRUCTURE,
        ];
        groups.iter().fold(self, |access, group| {
            access.allow(group, ANY_RESOURCE, verbs, GrantScope::WatchedNamespace)
        })
    }

    fn allow_kind(self, kind: &Kind, verbs: &[Verb], scope: GrantScope) -> Self {
        self.allow(&kind.group, &kind.plural, verbs, scope)
    }

    fn allow(mut self, group: &str, plural: &str, verbs: &[Verb], scope: GrantScope) -> Self {
        self.grants.extend(verbs.iter().map(|&verb| Grant {
            group: group.into(),
            plural: plural.into(),
            verb,
            scope,
        }));
        self
    }

    pub(crate) fn allows(&self, group: &str, plural: &str, verb: Verb) -> bool {
        self.grants.iter().any(|grant| {
            grant.verb == verb
                && (grant.plural == ANY_RESOURCE || grant.plural == plural)
                && grant.group == group
        })
    }

    pub(crate) fn allows_on_providers(&self, verb: Verb) -> bool {
        self.allows(group::INFRASTRUCTURE, ANY_RESOURCE, verb)
    }

    /// Returns the RBAC permissions for a manager that watches `namespace`, or all namespaces if it
    /// is empty.
    pub fn list_permissions(&self, namespace: &str) -> BTreeSet<Permission> {
        self.grants
            .iter()
            .flat_map(|grant| grant.to_permissions(namespace))
            .collect()
    }

    /// Returns the subset of the permissions without which the controller is stopped. The others
    /// are needed only in some clusters or with some providers.
    pub fn list_required_permissions(&self, namespace: &str) -> BTreeSet<Permission> {
        let is_required = |grant: &&Grant| {
            !matches!(grant.verb, Verb::Adopt | Verb::Own)
                && grant.plural != ANY_RESOURCE
                && grant.plural != Event::KIND.plural
        };
        self.grants
            .iter()
            .filter(is_required)
            .flat_map(|grant| grant.to_permissions(namespace))
            .collect()
    }

    /// Returns the rules of a ClusterRole that grants this access.
    pub fn build_role_rules(&self) -> Vec<Value> {
        rbac::build_role_rules(&self.list_permissions(""))
    }
}

impl Grant {
    fn to_permissions(&self, watched_namespace: &str) -> Vec<Permission> {
        let (subresource, verbs): (_, &[&str]) = match self.verb {
            Verb::Read => ("", &["get", "list", "watch"]),
            Verb::Create => ("", &["create"]),
            Verb::Edit => ("", &["patch"]),
            Verb::EditStatus => ("/status", &["patch"]),
            Verb::Delete | Verb::Adopt => ("", &["delete"]),
            Verb::Evict => ("/eviction", &["create"]),
            Verb::Own => ("/finalizers", &["update"]),
        };
        let namespace = match self.scope {
            GrantScope::WatchedNamespace => watched_namespace,
            GrantScope::Cluster => "",
            GrantScope::Namespace(namespace) => namespace,
        };
        Permission::for_resource(
            verbs,
            &self.group,
            &format!("{}{subresource}", self.plural),
            namespace,
        )
    }
}
