//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// A `bootstrapConfig` does not parse, or conflicts with the rest of the spec.
    ///
    /// It may repeat the Cluster's CIDRs, port and domain, the CAs and the datastore type, but may
    /// not change them. No machine is deployed with it. Correct the control plane, and its first
    /// machine is replaced.
    BOOTSTRAP_CONFIG_INVALID = "bootstrap-config-invalid", Terminal;

    /// The Kubernetes version or snap channel is from a newer minor release of Canonical Kubernetes than this capyard knows.
    ///
    /// It is only a warning: machines are configured as for the newest known release. Update
    /// capyard if a new machine does not join.
    CK8S_RELEASE_UNKNOWN = "ck8s-release-unknown", Terminal;

    /// k8sd, the Canonical Kubernetes daemon, rejected a request with a permanent error.
    ///
    /// The message is k8sd's. Some builds of 1.36 issue no token for a worker whose host name is
    /// not known yet, so no worker can join; use another channel.
    K8SD_REFUSED = "k8sd-refused", Terminal;

    /// k8sd would reject a joining control-plane machine, because patch versions differ.
    ///
    /// capyard disables this check in the clusters that it creates. For any other cluster, run
    /// `sudo k8s set annotations=k8sd/v1alpha/lifecycle/disable-separate-feature-upgrades=true` on a
    /// control-plane Node. k8sd does not expose the setting, so then annotate the CK8sControlPlane
    /// with `capyard.io/k8sd-version-check=disabled`. No machine is replaced.
    K8SD_VERSION_CHECK = "k8sd-version-check", Terminal;

    /// snapd failed to refresh the snap on a machine.
    ///
    /// The upgrade of its pool has halted. Correct or remove the annotation
    /// `v1beta2.k8sd.io/in-place-upgrade-to` on the object where you set it.
    UPGRADE_FAILED = "upgrade-failed", Terminal;
}
