//! What distributions declare about their kinds, beyond the provider contract.

use capyard_api::contract::{ContractObject, MACHINE_TEMPLATE_PATHS};
use capyard_api::{Kind, ObjectMeta};

/// Maps the name of a distribution's own `Cluster` object to that of the Cluster derived from it.
type DeriveClusterName = fn(&str) -> String;

/// The facts that generic code needs about a distribution, and that the contract cannot express.
///
/// They still apply if the distribution is disabled, because another program may serve its kinds.
#[derive(Clone, Default)]
pub struct ContractExtensions {
    /// The paths outside the contract at which a control plane references its infrastructure
    /// machine template. They apply to every kind, because third-party control planes use them too.
    pub machine_template_paths: Vec<&'static str>,
    /// The control-plane kinds that have no Machines, and whose schema lacks
    /// `status.externalManagedControlPlane`.
    pub externally_managed_kinds: Vec<Kind>,
    /// The names of spec fields that hold a credential, in any kind.
    pub credential_fields: Vec<&'static str>,
    /// The API group of each `Cluster` kind from which Clusters are derived, with the name mapping.
    pub cluster_sources: Vec<(&'static str, DeriveClusterName)>,
    /// Predicates on the metadata of a bootstrap data Secret. One returns true if the machine also
    /// accepts the data gzipped and base64-encoded.
    pub gzip_predicates: Vec<fn(&ObjectMeta) -> bool>,
}

impl ContractExtensions {
    /// Iterates over the paths at which a control plane may reference its infrastructure machine
    /// template, starting with the contract's.
    pub fn iter_machine_template_paths(&self) -> impl Iterator<Item = &'static str> {
        MACHINE_TEMPLATE_PATHS
            .into_iter()
            .chain(self.machine_template_paths.iter().copied())
    }

    /// Returns whether `control_plane` runs outside Cluster API, according to its status or kind.
    pub fn is_externally_managed(&self, control_plane: &ContractObject) -> bool {
        let has_kind = |kind: &Kind| {
            kind.group == control_plane.kind.group && kind.name == control_plane.kind.name
        };
        control_plane.is_externally_managed() || self.externally_managed_kinds.iter().any(has_kind)
    }

    /// Returns the name of the Cluster that is derived from the `Cluster` object `name` in `group`,
    /// or `None` if no distribution derives Clusters from that group.
    pub fn derive_cluster_name(&self, group: &str, name: &str) -> Option<String> {
        let (_, derive_name) = self
            .cluster_sources
            .iter()
            .find(|(source_group, _)| *source_group == group)?;
        Some(derive_name(name))
    }

    /// Returns whether a machine accepts the bootstrap data of the Secret with `metadata` gzipped
    /// and base64-encoded.
    pub fn accepts_gzip(&self, metadata: &ObjectMeta) -> bool {
        self.gzip_predicates
            .iter()
            .any(|predicate| predicate(metadata))
    }
}
