//! The trait through which a distribution describes how its machines bootstrap.

use jiff::Timestamp;
use serde_json::Value;

use crate::instance::{BootstrapInfo, Instance};
use crate::store::Store;

/// Simulates what a distribution does on an instance with its bootstrap data.
pub trait BootstrapSimulator: Send + Sync {
    /// Extracts the node's role and join token from the bootstrap `data`.
    fn parse_bootstrap_data(&self, data: &[u8]) -> BootstrapInfo;
    /// Returns whether the workload cluster whose objects are in `cluster` lets `instance` join at
    /// the time `now`.
    fn can_join(&self, instance: &Instance, cluster: &Store, now: Timestamp) -> bool;
    /// Returns the objects that `instance` creates when it initializes a cluster.
    fn build_cluster_objects(&self, instance: &Instance) -> Vec<Value>;
    /// Returns the mirror pods of the control-plane components that run on `instance`.
    fn build_static_pods(&self, instance: &Instance) -> Vec<Value>;
    /// Returns whether the distribution's controllers generate the field at `path` of a bootstrap
    /// config. Its value differs in every dry run, so a plan omits it.
    fn is_generated_field(&self, _path: &str) -> bool {
        false
    }
}
