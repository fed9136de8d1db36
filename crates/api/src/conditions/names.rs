//! Upstream's condition types, and the reasons that several kinds share. Each constant is named
//! after its value.

use super::Reasons;

pub const AVAILABLE: &str = "Available";
pub const READY: &str = "Ready";
pub const UP_TO_DATE: &str = "UpToDate";
pub const PAUSED: &str = "Paused";
pub const DELETING: &str = "Deleting";
/// The only type that upstream does not define. It is present while the object has a blocker, an
/// error that needs user action.
pub const BLOCKED: &str = "Blocked";

pub const BOOTSTRAP_CONFIG_READY: &str = "BootstrapConfigReady";
pub const INFRASTRUCTURE_READY: &str = "InfrastructureReady";
pub const NODE_READY: &str = "NodeReady";
pub const NODE_HEALTHY: &str = "NodeHealthy";
pub const UPDATING: &str = "Updating";
pub const HEALTH_CHECK_SUCCEEDED: &str = "HealthCheckSucceeded";
pub const OWNER_REMEDIATED: &str = "OwnerRemediated";
pub const EXTERNALLY_REMEDIATED: &str = "ExternallyRemediated";
pub const REMEDIATION_ALLOWED: &str = "RemediationAllowed";

pub const MACHINES_READY: &str = "MachinesReady";
pub const MACHINES_UP_TO_DATE: &str = "MachinesUpToDate";
pub const ROLLING_OUT: &str = "RollingOut";
pub const SCALING_UP: &str = "ScalingUp";
pub const SCALING_DOWN: &str = "ScalingDown";
pub const REMEDIATING: &str = "Remediating";

pub const REMOTE_CONNECTION_PROBE: &str = "RemoteConnectionProbe";
pub const CONTROL_PLANE_INITIALIZED: &str = "ControlPlaneInitialized";
pub const CONTROL_PLANE_AVAILABLE: &str = "ControlPlaneAvailable";
pub const WORKERS_AVAILABLE: &str = "WorkersAvailable";
pub const CONTROL_PLANE_MACHINES_READY: &str = "ControlPlaneMachinesReady";
pub const WORKER_MACHINES_READY: &str = "WorkerMachinesReady";
pub const CONTROL_PLANE_MACHINES_UP_TO_DATE: &str = "ControlPlaneMachinesUpToDate";
pub const WORKER_MACHINES_UP_TO_DATE: &str = "WorkerMachinesUpToDate";

pub const TOPOLOGY_RECONCILED: &str = "TopologyReconciled";
pub const VARIABLES_READY: &str = "VariablesReady";
pub const REF_VERSIONS_UP_TO_DATE: &str = "RefVersionsUpToDate";
pub const RESOURCES_APPLIED: &str = "ResourcesApplied";

pub const INITIALIZED: &str = "Initialized";
pub const CERTIFICATES_AVAILABLE: &str = "CertificatesAvailable";
pub const DATA_SECRET_AVAILABLE: &str = "DataSecretAvailable";
pub const ETCD_CLUSTER_HEALTHY: &str = "EtcdClusterHealthy";
pub const ETCD_MEMBER_HEALTHY: &str = "EtcdMemberHealthy";
pub const API_SERVER_POD_HEALTHY: &str = "APIServerPodHealthy";
pub const CONTROL_PLANE_COMPONENTS_HEALTHY: &str = "ControlPlaneComponentsHealthy";

/// The reasons that conditions of several kinds share.
pub mod reason {
    use super::Reasons;

    pub const AVAILABLE: Reasons = Reasons("Available", "NotAvailable", "AvailableUnknown");
    pub const READY: Reasons = Reasons("Ready", "NotReady", "ReadyUnknown");
    /// The reason of a false `UpToDate` whose Machine needs no replacement.
    pub const UPDATING: &str = "Updating";
    pub const UP_TO_DATE: Reasons = Reasons("UpToDate", "NotUpToDate", "UpToDateUnknown");
    pub const HEALTHY: Reasons = Reasons("Healthy", "NotHealthy", "HealthUnknown");
    pub const INITIALIZED: Reasons = Reasons("Initialized", "NotInitialized", INSPECTION_FAILED);
    pub const PAUSED: Reasons = Reasons("Paused", "NotPaused", INSPECTION_FAILED);
    pub const DELETING: Reasons = Reasons("Deleting", "NotDeleting", INSPECTION_FAILED);
    pub const ROLLING_OUT: Reasons = Reasons("RollingOut", "NotRollingOut", "RollingOutUnknown");
    pub const SCALING_UP: Reasons = Reasons("ScalingUp", "NotScalingUp", "ScalingUpUnknown");
    pub const SCALING_DOWN: Reasons =
        Reasons("ScalingDown", "NotScalingDown", "ScalingDownUnknown");
    pub const REMEDIATING: Reasons = Reasons("Remediating", "NotRemediating", INSPECTION_FAILED);

    /// On an infrastructure object: the instance failed permanently, before or after it started.
    pub const FAILED: &str = "Failed";
    /// On an infrastructure object: the instance is rebooting after its host restarted. Health
    /// checks wait for the reboot.
    pub const HOST_RESTARTED: &str = "HostRestarted";
    pub const NO_REPLICAS: &str = "NoReplicas";
    pub const INSPECTION_FAILED: &str = "InspectionFailed";
    pub const CONNECTION_DOWN: &str = "ConnectionDown";
    pub const OBJECT_DOES_NOT_EXIST: &str = "ObjectDoesNotExist";
    pub const OBJECT_DELETED: &str = "ObjectDeleted";
    pub const DELETION_COMPLETED: &str = "DeletionCompleted";
    pub const WAITING_FOR_WORKERS_DELETION: &str = "WaitingForWorkersDeletion";
    pub const WAITING_FOR_INFRASTRUCTURE_DELETION: &str = "WaitingForInfrastructureDeletion";
    pub const WAITING_FOR_CLUSTER_INFRASTRUCTURE: &str = "WaitingForClusterInfrastructureReady";
    pub const WAITING_FOR_CONTROL_PLANE: &str = "WaitingForControlPlaneInitialized";
    pub const WAITING_FOR_BOOTSTRAP_DATA: &str = "WaitingForBootstrapData";
}
