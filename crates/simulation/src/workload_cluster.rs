//! The state of one simulated workload cluster.

use capyard_etcd::Member;

use crate::faults::ClusterFaults;
use crate::store::Store;

/// The objects and etcd members of a simulated workload cluster.
#[derive(Clone, Default)]
pub struct WorkloadCluster {
    /// The objects of its API server.
    pub store: Store,
    /// Its etcd members. Empty if etcd is external.
    pub members: Vec<Member>,
    /// The member that leadership was last moved to, or 0.
    pub(crate) leader_id: u64,
    /// The faults that a test has injected.
    pub faults: ClusterFaults,
}
