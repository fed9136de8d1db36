//! The fixture of a cluster with a ClusterClass, on the simulated `local` provider.

use std::sync::{Arc, LazyLock};

use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_manifest::Scheme;
use capyard_runtime::Registry;
use capyard_simulation::Simulator;
use serde_json::Value;

use crate::cluster::{ClusterSize, parse_manifest};
use crate::converged_cache::ConvergedCache;
use crate::fixture::ProviderFixture;
use crate::local_fixture::LocalFixture;
use crate::run::Run;
use crate::script::Event;
use crate::seeds::run_seed;
use crate::simulation::Simulation;

static MANIFEST: LazyLock<Vec<Value>> =
    LazyLock::new(|| parse_manifest(include_str!("../../../examples/class.yaml")));

/// Runs `examples/class.yaml`. Events edit only the Cluster's `spec.topology`.
pub struct ClassFixture;

impl ProviderFixture for ClassFixture {
    fn register_controllers(&self, registry: &mut Registry, simulator: &Simulator) {
        LocalFixture.register_controllers(registry, simulator);
    }

    fn get_manifest(&self) -> &'static [Value] {
        &MANIFEST
    }

    fn get_scheme(&self) -> Arc<Scheme> {
        LocalFixture.get_scheme()
    }
}

impl ClassFixture {
    /// Returns a simulation in which the manifest is applied and no controller has run.
    pub fn create_applied(control_plane_count: u8, worker_count: u8) -> Simulation {
        let mut simulation = Simulation::apply_manifest(
            Self,
            Arc::new(KubeadmBootstrapSimulator),
            ClusterSize::default(),
        );
        Event::ScaleControlPlane(control_plane_count).apply(&mut simulation.state);
        Event::ScaleWorkers(worker_count).apply(&mut simulation.state);
        simulation
    }

    /// Returns a simulation of a cluster that matches its manifest. The result is cached.
    pub fn create_converged(control_plane_count: u8, worker_count: u8) -> Simulation {
        static CACHE: ConvergedCache<()> = ConvergedCache::new();
        let (state, ()) = CACHE.get_or_converge(
            ClusterSize::new(control_plane_count, worker_count),
            || Self::create_applied(control_plane_count, worker_count),
            |_| (),
        );
        Simulation::new(state, Self)
    }

    /// Runs the script of `seed`.
    pub fn run_seed(seed: u64) -> Run {
        run_seed(
            seed,
            &MANIFEST,
            Self::create_converged,
            Self::create_applied,
        )
    }
}
