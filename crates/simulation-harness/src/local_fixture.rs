//! The default fixture: kubeadm on the simulated `local` provider.

use std::sync::{Arc, LazyLock};

use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_manifest::Scheme;
use capyard_runtime::Registry;
use capyard_simulation::Simulator;
use serde_json::Value;

use crate::cluster::{ClusterSize, build_scheme, parse_manifest};
use crate::converged_cache::ConvergedCache;
use crate::fixture::ProviderFixture;
use crate::run::Run;
use crate::script::Script;
use crate::simulation::Simulation;

static MANIFEST: LazyLock<Vec<Value>> =
    LazyLock::new(|| parse_manifest(include_str!("../../../examples/demo.yaml")));

/// Runs `examples/demo.yaml`.
pub struct LocalFixture;

impl ProviderFixture for LocalFixture {
    fn register_controllers(&self, registry: &mut Registry, simulator: &Simulator) {
        capyard_kubeadm::simulation::register(registry, simulator);
        capyard_local::simulation::register(registry, simulator);
    }

    fn get_manifest(&self) -> &'static [Value] {
        &MANIFEST
    }

    fn get_scheme(&self) -> Arc<Scheme> {
        static SCHEME: LazyLock<Arc<Scheme>> = LazyLock::new(|| build_scheme(|_| {}));
        SCHEME.clone()
    }
}

impl LocalFixture {
    /// Returns a simulation in which the manifest is applied and no controller has run.
    pub fn create_applied(control_plane_count: u8, worker_count: u8) -> Simulation {
        Self::create_applied_with_size(ClusterSize::new(control_plane_count, worker_count))
    }

    /// Returns a simulation of a cluster that matches its manifest.
    pub fn create_converged(control_plane_count: u8, worker_count: u8) -> Simulation {
        Self::create_converged_with_size(ClusterSize::new(control_plane_count, worker_count))
    }

    /// Like [`Self::create_converged`], and `size` may select external etcd. The result is cached.
    pub fn create_converged_with_size(size: ClusterSize) -> Simulation {
        static CACHE: ConvergedCache<()> = ConvergedCache::new();
        let (state, ()) =
            CACHE.get_or_converge(size, || Self::create_applied_with_size(size), |_| ());
        Simulation::new(state, Self)
    }

    /// Runs the script of `seed`. This is the only fixture whose scripts can use external etcd.
    pub fn run_seed(seed: u64) -> Run {
        let script = Script::from_seed(seed, &MANIFEST);
        let simulation = if script.starts_converged {
            Self::create_converged_with_size(script.size)
        } else {
            Self::create_applied_with_size(script.size)
        };
        simulation.run_script(&script, seed)
    }

    fn create_applied_with_size(size: ClusterSize) -> Simulation {
        Simulation::apply_manifest(Self, Arc::new(KubeadmBootstrapSimulator), size)
    }
}
