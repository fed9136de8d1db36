//! The events that the simulator passes to its observer.

use serde_json::Value;

use crate::instance::Instance;
use crate::store::ObjectKey;

/// A controller's write or action, or a consequence of one. Without the `fault-injection` feature,
/// only `ObjectWritten` is recorded.
#[derive(Clone, Debug)]
pub enum SimulationEvent {
    /// A write request reached the management cluster. It may have failed or changed nothing.
    ObjectWritten {
        /// The object that the request names.
        key: ObjectKey,
        /// The object before the request, if it existed.
        before: Option<Value>,
    },
    /// An instance was created.
    InstanceLaunched(Instance),
    /// An instance initialized a new workload cluster.
    ClusterInitialized(Instance),
    /// An instance was deleted.
    InstanceDestroyed {
        /// The deleted instance.
        instance: Instance,
        /// Whether its cluster's etcd had quorum before the deletion.
        had_quorum: bool,
    },
    /// An etcd member was removed.
    MemberRemoved {
        /// The host of the cluster's control-plane endpoint.
        endpoint_host: String,
        /// The member's name.
        name: String,
    },
}
