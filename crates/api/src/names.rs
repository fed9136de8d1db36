//! The API groups, labels, annotations and Secret names that Cluster API tools and providers share.

/// The API groups of Cluster API.
pub mod group {
    pub const CORE: &str = "cluster.x-k8s.io";
    pub const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
    pub const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";
    pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
    pub const ADDONS: &str = "addons.cluster.x-k8s.io";
    pub const IPAM: &str = "ipam.cluster.x-k8s.io";
}

/// Label keys.
pub mod label {
    pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
    pub const CONTROL_PLANE_NAME: &str = "cluster.x-k8s.io/control-plane-name";
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
    pub const POOL_NAME: &str = "cluster.x-k8s.io/pool-name";
    /// On the objects generated from a ClusterClass, and on a Cluster once they have been created.
    pub const TOPOLOGY_OWNED: &str = "topology.cluster.x-k8s.io/owned";
    pub const TOPOLOGY_DEPLOYMENT: &str = "topology.cluster.x-k8s.io/deployment-name";
    pub const TOPOLOGY_POOL: &str = "topology.cluster.x-k8s.io/pool-name";
    pub const TEMPLATE_HASH: &str = "machine-template-hash";
    /// Selects the manager that reconciles the object, by its `--watch-filter` value.
    pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";
    /// On a pod: the drain behavior, `skip` or `wait-completed`.
    pub const DRAIN: &str = "cluster.x-k8s.io/drain";
    /// On a Node whose instance can be preempted.
    pub const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";
    pub const NODE_CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
}

/// Annotation keys. Those under `capyard.io/` are specific to capyard, and the others are
/// upstream's.
pub mod annotation {
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
    pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
    pub const CLONED_FROM_GROUP_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    pub const DISABLE_MACHINE_CREATE: &str = "cluster.x-k8s.io/disable-machine-create";
    pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
    pub const DESIRED_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/desired-replicas";
    pub const MAX_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/max-replicas";
    pub const EXCLUDE_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    pub const EXCLUDE_VOLUME_WAIT: &str =
        "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
    pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
    pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
    pub const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";
    /// The pre-terminate hook of KubeadmControlPlane, which Cluster API's core defines.
    pub const KCP_CLEANUP_HOOK: &str =
        "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
    pub const CONVERSION_DATA: &str = "cluster.x-k8s.io/conversion-data";
    pub const AUTOSCALER_MIN: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    pub const AUTOSCALER_MAX: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    pub const SKIP_PREFLIGHT_CHECKS: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
    pub const REMEDIATE_MACHINE: &str = "cluster.x-k8s.io/remediate-machine";
    pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
    pub const REMEDIATION_IN_PROGRESS: &str =
        "controlplane.cluster.x-k8s.io/remediation-in-progress";
    pub const REMEDIATION_FOR: &str = "controlplane.cluster.x-k8s.io/remediation-for";
    pub const REPLICAS_MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";
    pub const UPGRADE_CONCURRENCY: &str = "topology.cluster.x-k8s.io/upgrade-concurrency";
    pub const DEFER_UPGRADE: &str = "topology.cluster.x-k8s.io/defer-upgrade";
    pub const HOLD_UPGRADE: &str = "topology.cluster.x-k8s.io/hold-upgrade-sequence";
    /// The prefix of the annotations on a Cluster that block the start of a control plane upgrade.
    pub const BEFORE_UPGRADE_HOOK: &str = "before-upgrade.hook.cluster.cluster.x-k8s.io";
    pub const PENDING_HOOKS: &str = "runtime.cluster.x-k8s.io/pending-hooks";
    pub const SKIP_CLASS_CHECK: &str =
        "unsafe.topology.cluster.x-k8s.io/disable-update-class-name-check";
    pub const SKIP_VERSION_CHECK: &str =
        "unsafe.topology.cluster.x-k8s.io/disable-update-version-check";
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

    /// On an infrastructure object: the ID that tags the external resources that it created.
    pub const OWNER_ID: &str = "capyard.io/owner-id";
    /// On an infrastructure object: a create request may have been sent, so the resource may exist.
    pub const CREATE_REQUESTED: &str = "capyard.io/ordered";
    /// On a control plane: it has been initialized, and must never be initialized again.
    pub const INITIALIZED: &str = "capyard.io/initialized";
    /// On a control plane: the expiry time of the cluster's CA certificate.
    pub const CA_EXPIRY: &str = "capyard.io/ca-expiry";
    /// On a control-plane Machine: it has been a datastore member, and its removal has started.
    pub const MEMBER_REMOVAL_STARTED: &str = "capyard.io/departing";
    /// On a deleted control-plane Machine: it has no etcd member, so its hook may be removed.
    pub const MEMBER_REMOVED: &str = "capyard.io/member-removed";
    /// On an object that has no conditions: its blocker, as `Reason: message`.
    pub const BLOCKED: &str = "capyard.io/blocked";
    /// On a cluster's copy of a ClusterClass template: hashes of the spec that it was created with.
    pub const REQUESTED_SPEC: &str = "capyard.io/made-with";
    /// The value of [`PAUSED`] on a ClusterClass while `up` updates several objects that must take
    /// effect together.
    pub const PAUSED_BY_UP: &str = "capyard-up";
    /// On any object: the move or restore that paused it, and how to revert the pause.
    pub const PAUSE_OWNER: &str = "capyard.io/held";
    /// On a Cluster: admission rejects its deletion.
    pub const PROTECT: &str = "capyard.io/protect";
    /// On a provisioned Cluster: admission accepts changes to `clusterNetwork` and
    /// `controlPlaneEndpoint`.
    pub const ALLOW_NETWORK_CHANGE: &str = "capyard.io/allow-network-change";
    /// On a key Secret: it belongs to one cluster, so a later cluster of that name must not use it.
    pub const CLUSTER_KEY: &str = "capyard.io/cluster-key";
    /// On a control plane: the comma-separated suffixes of the key Secrets that were generated for
    /// it.
    pub const GENERATED_KEYS: &str = "capyard.io/generated-keys";

    /// Annotations on a Node that identify its owners and the metadata synced from its Machine.
    pub mod node {
        pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
        pub const CLUSTER_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
        pub const MACHINE: &str = "cluster.x-k8s.io/machine";
        pub const OWNER_KIND: &str = "cluster.x-k8s.io/owner-kind";
        pub const OWNER_NAME: &str = "cluster.x-k8s.io/owner-name";
        /// The MachinePool whose provider has listed the Node's instance.
        pub const LISTED_BY: &str = "capyard.io/listed-by";
        pub const SYNCED_LABELS: &str = "cluster.x-k8s.io/labels-from-machine";
        pub const SYNCED_ANNOTATIONS: &str = "cluster.x-k8s.io/annotations-from-machine";
        pub const SYNCED_TAINTS: &str = "cluster.x-k8s.io/taints-from-machine";
    }
}

/// The taint that a worker Node registers with. It is removed once the Machine's labels are synced
/// to the Node.
pub const UNINITIALIZED_TAINT: &str = "node.cluster.x-k8s.io/uninitialized";

/// The taint on a worker Node that a rollout will replace, so that evicted pods prefer new Nodes.
pub const OUTDATED_TAINT: &str = "node.cluster.x-k8s.io/outdated-revision";

/// The type, data keys and names of a cluster's Secrets.
pub mod secret {
    pub const TYPE: &str = "cluster.x-k8s.io/secret";
    /// The data key of a kubeconfig or of bootstrap data.
    pub const VALUE: &str = "value";
    pub const FORMAT: &str = "format";
    pub const CERTIFICATE: &str = "tls.crt";
    pub const KEY: &str = "tls.key";

    /// Returns the name of the Secret with the admin kubeconfig of `cluster`.
    pub fn format_kubeconfig_name(cluster: &str) -> String {
        format!("{cluster}-kubeconfig")
    }

    /// Returns the name of the Secret with the CA of `cluster`.
    pub fn format_ca_name(cluster: &str) -> String {
        format!("{cluster}-ca")
    }
}

/// The characters of a random name suffix. As in Kubernetes, it has no vowels, so that a suffix
/// cannot spell a word.
pub const SUFFIX_ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";

/// Truncates `name` to the 63 characters of a DNS label. A truncated name ends in `suffix`, which
/// keeps it unique.
pub fn truncate_name(name: String, suffix: &str) -> String {
    const MAX_LENGTH: usize = 63;
    if name.chars().count() <= MAX_LENGTH {
        return name;
    }
    name.chars()
        .take(MAX_LENGTH.saturating_sub(suffix.len()))
        .chain(suffix.chars())
        .collect()
}

/// Converts an object's `name` to a label value. A name longer than 63 bytes is hashed with
/// upstream's algorithm.
pub fn to_label_value(name: &str) -> String {
    use base64::Engine;
    if name.len() <= 63 {
        return name.to_owned();
    }
    format!(
        "hash_{}_z",
        base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(fnv32(name.as_bytes()).to_be_bytes())
    )
}

/// Computes the 32-bit FNV-1a hash of `bytes`.
pub fn fnv32(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_short_name_as_label_value() {
        assert_eq!(to_label_value("workers"), "workers");
    }

    #[test]
    fn hashes_long_name_to_upstream_label_value() {
        assert_eq!(
            to_label_value(&"machineSetName".repeat(12)),
            "hash_FR_ghQ_z"
        );
    }
}
