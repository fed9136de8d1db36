//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// kops-controller is from a newer minor release of kOps than this capyard knows.
    ///
    /// It is only a warning: workers are bootstrapped as for the newest known release. Update
    /// capyard if a new worker does not join.
    KOPS_RELEASE_UNKNOWN = "kops-release-unknown", Terminal;

    /// A cluster's name exceeds the 63-character limit of the label that identifies its objects.
    ///
    /// kOps cannot rename a cluster, so create it with a shorter name.
    NAME_TOO_LONG = "name-too-long", Terminal;

    /// A kOps Cluster object is stored in a cluster other than the one that it describes.
    ///
    /// Its kubeconfig points to whichever cluster reads it, so capyard writes nothing. `capyard
    /// doctor` names the current context. Install capyard and apply the object with the kOps
    /// cluster's context.
    WRONG_CLUSTER = "wrong-cluster", Terminal;
}
