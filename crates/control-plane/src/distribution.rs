//! The operations that the control-plane reconciler delegates to a distribution.

use capyard_api::{Condition, Kind, Machine};
use capyard_controller_util::machine_factory::ProviderTemplate;
use capyard_etcd::{Member, Members};
use capyard_runtime::{Access, ReconcileContext, ReconcileError};
use jiff::Timestamp;

use crate::{ControlPlane, ControlPlaneScope, DesiredEtcd};

/// Whether a new Machine initializes the cluster or joins it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BootstrapRole {
    /// The Machine initializes a new cluster.
    Init,
    /// The Machine joins the existing cluster.
    Join,
}

/// The distribution-specific part of a control plane.
pub trait Distribution: Send + Sync + 'static {
    /// The distribution's control-plane kind.
    type ControlPlane: ControlPlane;

    /// The kind of the distribution's bootstrap configs.
    const BOOTSTRAP_CONFIG_KIND: Kind;

    /// Declares the API access that the distribution needs in addition to the reconciler's.
    fn declare_access(&self) -> Access {
        Access::default()
    }

    /// Ensures that the cluster's CAs and other Secrets exist. If `may_create` is false, Machines
    /// already use them, so a missing key must not be generated again.
    fn ensure_secrets(
        &self,
        scope: &ControlPlaneScope<Self::ControlPlane>,
        may_create: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError>;

    /// Builds the bootstrap config of a new Machine with `role`.
    fn build_bootstrap_config(
        &self,
        scope: &ControlPlaneScope<Self::ControlPlane>,
        role: BootstrapRole,
    ) -> ProviderTemplate;

    /// Lists the control plane's field paths that differ from the bootstrap config of `machine`.
    fn list_outdated_fields(
        &self,
        scope: &ControlPlaneScope<Self::ControlPlane>,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<String>, ReconcileError>;

    /// Initializes the cluster, if the first Machine's bootstrap data does not. Called until
    /// [`Self::is_initialized`] returns true.
    fn initialize_cluster(
        &self,
        _scope: &ControlPlaneScope<Self::ControlPlane>,
        _cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        Ok(())
    }

    /// Whether the first Machine has initialized the cluster, so that other Machines can join.
    fn is_initialized(
        &self,
        scope: &ControlPlaneScope<Self::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<bool, ReconcileError>;

    /// Prepares the cluster for a Machine of the current spec. `is_rolling_out` is true if an
    /// existing Machine is outdated.
    fn prepare_join(
        &self,
        scope: &ControlPlaneScope<Self::ControlPlane>,
        is_rolling_out: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError>;

    /// Returns the etcd that a Machine of the current spec would run. `None` skips the check of
    /// etcd's upgrade path.
    fn get_desired_etcd(
        &self,
        _scope: &ControlPlaneScope<Self::ControlPlane>,
        _cx: &mut ReconcileContext,
    ) -> Result<Option<DesiredEtcd>, ReconcileError> {
        Ok(None)
    }

    /// Updates what depends on the control plane's spec, such as add-ons. Called while every
    /// Machine is up to date.
    fn finish_rollout(
        &self,
        _scope: &ControlPlaneScope<Self::ControlPlane>,
        _cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        Ok(())
    }

    /// Returns when the certificates of `machine`, which has a Node, expire. `None` until known.
    fn get_certificates_expiry(
        &self,
        _scope: &ControlPlaneScope<Self::ControlPlane>,
        _machine: &Machine,
        _cx: &mut ReconcileContext,
    ) -> Option<Timestamp> {
        None
    }

    /// Lists the condition types that `get_health_conditions` returns. Each is a readiness gate.
    fn list_health_condition_types(&self, control_plane: &Self::ControlPlane) -> Vec<&'static str>;

    /// Returns the health of the components on `machine`, which has a Node.
    fn get_health_conditions(
        &self,
        scope: &ControlPlaneScope<Self::ControlPlane>,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<Condition>, ReconcileError>;

    /// Whether `get_members` can list the datastore's members. If not, as with external etcd, a
    /// Machine is terminated as soon as another Machine is healthy.
    fn can_list_members(&self, _control_plane: &Self::ControlPlane) -> bool {
        true
    }

    /// Returns the etcd members with their health.
    fn get_members(
        &self,
        scope: &ControlPlaneScope<Self::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<Members, ReconcileError>;

    /// Removes `member` through `leader_candidate`, which first becomes the leader if `member` is.
    fn remove_member(
        &self,
        scope: &ControlPlaneScope<Self::ControlPlane>,
        member: &Member,
        leader_candidate: &Member,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError>;

    /// Disarms the alarms of removed members. Required if `get_members` reports alarms.
    fn disarm_stale_alarms(
        &self,
        _scope: &ControlPlaneScope<Self::ControlPlane>,
        _cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        Ok(())
    }

    /// Returns the join failure that `machine`, which has no Node, has reported.
    fn read_join_failure(
        &self,
        _scope: &ControlPlaneScope<Self::ControlPlane>,
        _machine: &Machine,
        _cx: &mut ReconcileContext,
    ) -> Option<String> {
        None
    }

    /// Returns the log of the host service `service`, such as `kubelet`, if it can be read.
    fn read_service_log(
        &self,
        _scope: &ControlPlaneScope<Self::ControlPlane>,
        _machine: &Machine,
        _service: &'static str,
        _cx: &mut ReconcileContext,
    ) -> Option<String> {
        None
    }
}
