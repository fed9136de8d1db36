//! The interface through which operations use the built-in providers and distributions.

use std::sync::Arc;

use capyard_api::contract::ContractObject;
use capyard_manifest::Scheme;
use capyard_provider_sdk::{ClusterSource, Descriptor, LocalProvider};
use capyard_runtime::Registry;
use capyard_simulation::SimulatorAdapter;
use capyard_simulation::dry_run::Planner;

use crate::fleet::has_kind;

/// The providers and distributions that are compiled into the binary.
pub struct Builtins {
    register_core: fn(&mut Registry),
    /// The providers and distributions, in registration order.
    pub descriptors: Vec<Descriptor<SimulatorAdapter>>,
    /// The provider whose machines run on the manager's own host.
    pub local_provider: LocalProvider,
    /// The distribution that derives Clusters from its own objects.
    pub cluster_source: ClusterSource,
}

impl Builtins {
    /// Combines `descriptors` with Cluster API's own components, which `register_core` adds.
    ///
    /// # Panics
    ///
    /// If no descriptor has a `local_provider`, or none has a `cluster_source`.
    #[expect(clippy::expect_used, reason = "the list is fixed at compile time")]
    pub fn new(
        register_core: fn(&mut Registry),
        descriptors: Vec<Descriptor<SimulatorAdapter>>,
    ) -> Self {
        let local_provider = descriptors
            .iter()
            .find_map(|descriptor| descriptor.local_provider.clone())
            .expect("no descriptor has a local_provider");
        let cluster_source = descriptors
            .iter()
            .find_map(|descriptor| descriptor.cluster_source.clone())
            .expect("no descriptor has a cluster_source");
        Self {
            register_core,
            descriptors,
            local_provider,
            cluster_source,
        }
    }

    /// Builds a registry with every built-in component. A registry cannot be cloned, and operations
    /// filter one for each manager.
    pub fn build_registry(&self) -> Registry {
        let mut registry = Registry::default();
        (self.register_core)(&mut registry);
        for descriptor in &self.descriptors {
            descriptor.register(&mut registry);
        }
        registry
    }

    /// Builds the planner for the kinds in `scheme`. It runs the core controllers, and those of
    /// each descriptor that has a simulator adapter.
    pub(crate) fn build_planner(&self, scheme: Arc<Scheme>) -> Planner {
        let adapters = self
            .descriptors
            .iter()
            .filter_map(|descriptor| descriptor.simulator_adapter.clone());
        Planner::new(scheme, self.register_core, adapters.collect())
    }

    /// Returns whether `object` is the infrastructure cluster of the local provider.
    pub fn is_local_cluster(&self, object: &ContractObject) -> bool {
        has_kind(object, &self.local_provider.cluster_kind)
    }
}
