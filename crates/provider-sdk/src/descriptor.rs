//! The descriptor: all that the rest of capyard knows of a provider or a distribution.

use capyard_api::{Kind, OwnerReference, Resource};
use capyard_runtime::Registry;

/// Describes one provider or distribution. The binary lists the descriptors that it includes.
///
/// `Adapter` is the simulator's `SimulatorAdapter`. It is a type parameter because the simulator
/// depends on the control-plane reconciler, which providers must not depend on. A provider has no
/// adapter, so it returns a descriptor for any `Adapter`.
pub struct Descriptor<Adapter> {
    register: Box<dyn Fn(&mut Registry)>,
    /// The environment variables that are copied into the systemd unit of the embedded management
    /// cluster. None may be a secret, because a unit is world-readable.
    pub inherited_variables: &'static [&'static str],
    /// The environment variables with credentials, which belong in the unit's `EnvironmentFile`.
    pub secret_variables: &'static [&'static str],
    /// Runs the real controllers in `capyard plan`. Without it, a fake controller reports each
    /// object of the component's kinds as ready.
    pub simulator_adapter: Option<Adapter>,
    /// Set if the provider's machines run on the manager's host.
    pub local_provider: Option<LocalProvider>,
    /// Set if the distribution derives Clusters from its own objects.
    pub cluster_source: Option<ClusterSource>,
}

impl<Adapter> Descriptor<Adapter> {
    /// Creates a descriptor whose optional fields are empty.
    ///
    /// `register` adds the kinds, validation rules, controllers, field indexes, field managers,
    /// Secret suffixes, cluster template and diagnostics. It is called once for each registry, even
    /// if the component is then disabled, so it must not connect to any service.
    pub fn new(register: impl Fn(&mut Registry) + 'static) -> Self {
        Self {
            register: Box::new(register),
            inherited_variables: &[],
            secret_variables: &[],
            simulator_adapter: None,
            local_provider: None,
            cluster_source: None,
        }
    }

    /// Adds the provider or distribution to `registry`.
    pub fn register(&self, registry: &mut Registry) {
        (self.register)(registry);
    }
}

/// A provider whose machines run on the manager's host. It cannot run in a pod.
#[derive(Clone)]
pub struct LocalProvider {
    /// Its name in `--controllers`.
    pub component: &'static str,
    /// Its infrastructure cluster kind.
    pub cluster_kind: Kind,
    /// All of its kinds, including `cluster_kind`.
    pub kinds: Vec<Kind>,
}

/// A distribution with its own `Cluster` kind, from which it derives Cluster API Clusters.
#[derive(Clone)]
pub struct ClusterSource {
    /// Its name in `--controllers`.
    pub component: &'static str,
    /// Its name in messages.
    pub display_name: &'static str,
    /// The API group of its `Cluster` kind.
    pub group: &'static str,
    /// Maps the name of a source object to the name of the derived Cluster.
    pub derive_cluster_name: fn(&str) -> String,
}

impl ClusterSource {
    /// Returns the owner reference to the source object, if `cluster` is derived from one.
    pub fn find_owner<'a>(&self, cluster: &'a impl Resource) -> Option<&'a OwnerReference> {
        cluster
            .meta()
            .controller()
            .filter(|owner| owner.group() == self.group)
    }
}
