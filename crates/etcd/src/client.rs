//! The etcd operations that a distribution implements.

use capyard_api::KubernetesVersion;
use capyard_findings::Failure;

use crate::{Alarm, Member};

/// A client for one etcd cluster. Each call goes to the member on the Node that it names.
pub trait EtcdClient: Send + Sync + 'static {
    /// Identifies this etcd cluster and connection in query and action keys.
    fn cache_key(&self) -> String;

    /// Returns the status that the member on `node` reports for itself.
    fn get_status(&self, node: &str) -> impl Future<Output = Result<MemberStatus, Failure>> + Send;

    /// Lists the members that the quorum agrees on. The caller fills in their health, version and
    /// [`Member::is_leader`].
    fn list_members(&self, node: &str)
    -> impl Future<Output = Result<Vec<Member>, Failure>> + Send;

    /// Transfers leadership to the member `id`. Only the current `leader` accepts this request.
    fn move_leader(
        &self,
        leader: &str,
        id: u64,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Removes the member `id` from the cluster.
    fn remove_member(
        &self,
        node: &str,
        id: u64,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Lists the active alarms of all members. Called only if a member reports `has_errors`.
    fn list_alarms(&self, _node: &str) -> impl Future<Output = Result<Vec<Alarm>, Failure>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Disarms `alarms`. The caller always passes every active alarm.
    fn disarm_alarms(
        &self,
        _node: &str,
        _alarms: &[Alarm],
    ) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }
}

/// The status that one member reports for itself.
#[derive(Default)]
pub struct MemberStatus {
    /// The ID of the leader that the member follows, or 0 if it has none.
    pub leader: u64,
    /// Whether the member is a non-voting learner.
    pub is_learner: bool,
    /// Whether etcd's `Status.errors` is not empty. That field lists the alarms of all members, so
    /// it does not imply that this member is unhealthy.
    pub has_errors: bool,
    /// Why the member is unhealthy although it responds.
    pub health_error: Option<String>,
    /// The member's etcd version, if the client can read it.
    pub version: Option<KubernetesVersion>,
}
