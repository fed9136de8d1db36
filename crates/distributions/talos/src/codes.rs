//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// Talos would reject a machine config, or a patch cannot be applied to it.
    ///
    /// The message names the patch and the key. No server is created for such a config. Correct the
    /// control plane, or give the workers a new template, and the machine is replaced. It is a
    /// warning if the result depends on the image or on the cluster's recorded version contract.
    TALOS_CONFIG_INVALID = "talos-config-invalid", Terminal;

    /// An object of Talos's bootstrap manifests cannot be applied after a Kubernetes upgrade.
    ///
    /// The other objects are applied, and the sync is retried. Correct the inline or extra manifest
    /// in the control plane's patches. If an immutable field changed, as in a Job, delete the object
    /// from the workload cluster. The annotation `capyard.io/skip-manifest-sync` on the
    /// TalosControlPlane disables the sync.
    TALOS_MANIFEST_REJECTED = "talos-manifest-rejected", Terminal;

    /// A machine's Talos API serves a certificate that the cluster's CA did not sign.
    ///
    /// The machine is most likely in maintenance mode, without its config. Either its image is for
    /// another platform and reads no user data, or it is older than `talosVersion` and rejected an
    /// unknown key; the console shows which. Correct the image, and run `capyard replace MACHINE`.
    TALOS_UNCONFIGURED = "talos-unconfigured", Terminal;

    /// The Talos API of a control-plane machine does not respond.
    ///
    /// The message lists the addresses that were tried and those that are not routable. The manager
    /// must reach TCP port 50000 on one of them.
    TALOS_UNREACHABLE = "talos-unreachable", Transient;

    /// A Talos config has a document kind or a key that capyard does not know.
    ///
    /// It is passed to Talos unchecked. If it is misspelled, or the image is too old for it, the
    /// machine stays in maintenance mode. An unknown key passes only if `talosVersion` is newer than
    /// the releases that capyard knows; otherwise it is `talos-config-invalid`.
    TALOS_CONFIG_UNKNOWN = "talos-config-unknown", Terminal;

    /// `talosVersion` is newer than the Talos releases that capyard knows.
    ///
    /// capyard generates the config of the newest release that it knows, which a newer image
    /// accepts. It lacks the newer release's defaults. Upgrade capyard.
    TALOS_VERSION_UNKNOWN = "talos-version-unknown", Terminal;

    /// A Talos config has no `talosVersion`.
    ///
    /// It defaults to the version that the cluster recorded: the control plane's first, or else the
    /// newest that capyard supported at that time and for which the control plane's patches were
    /// valid. An older image rejects unknown keys, so set the image's release.
    TALOS_VERSION_UNSET = "talos-version-unset", Terminal;
}
