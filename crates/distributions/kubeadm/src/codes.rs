//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// `etcd.local.imageTag` names an etcd that cannot start with this Kubernetes version.
    ///
    /// From Kubernetes 1.36 on, kubeadm passes flags that etcd has only from 3.6 on. Set a newer tag,
    /// or remove the tag to use kubeadm's default.
    ETCD_TOO_OLD = "etcd-too-old", Terminal;

    /// A KubeadmConfig with `format: ignition` cannot be converted to a valid Ignition config.
    ///
    /// `additionalConfig` is a Container Linux Config, not a Butane config, and the message names
    /// the field and the line in it. An error blocks the machine's bootstrap data. With
    /// `strict: true`, warnings about `additionalConfig` are errors.
    IGNITION_INVALID = "ignition-invalid", Terminal;

    /// The Kubernetes or CoreDNS version is from a newer minor release than this capyard knows.
    ///
    /// It is only a warning: kubeadm is configured as for the newest known release, and the Corefile
    /// is not modified. Update capyard if a new machine does not join.
    KUBEADM_RELEASE_UNKNOWN = "kubeadm-release-unknown", Terminal;

    /// A file would be written to a machine with an unsubstituted `${VARIABLE}`.
    ///
    /// Either the manifest was applied without substitution, or the variable is inside base64.
    /// Scripts, systemd units, files that a command processes, and `$${VARIABLE}` are not reported.
    UNFILLED_VARIABLE = "unfilled-variable", Terminal;
}
