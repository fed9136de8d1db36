//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// A host's BMC rejects the credentials.
    ///
    /// Correct `username` and `password` in the Secret that `spec.bmc.credentialsName` names. The
    /// change triggers an immediate retry.
    BMC_CREDENTIALS_REFUSED = "bmc-credentials-refused", Terminal;

    /// No driver supports the scheme of a BMC address.
    ///
    /// The message suggests the closest match. The schemes are `ipmi`, `libvirt`, `redfish`,
    /// `redfish-virtualmedia`, `redfish-uefihttp`, `idrac-redfish`, `idrac-virtualmedia`,
    /// `ilo5-redfish` and `ilo5-virtualmedia`. All but the first two accept `+http` or `+https`.
    BMC_SCHEME_UNKNOWN = "bmc-scheme-unknown", Terminal;

    /// Ironic cannot connect to a host's BMC.
    ///
    /// The message has Ironic's error: usually a wrong address, a wrong system ID in its path, or a
    /// certificate that Ironic does not trust. IPMI reports wrong credentials in the same way. The
    /// address can be corrected while the host is registering.
    BMC_UNREACHABLE = "bmc-unreachable", Terminal;

    /// A Metal3DataTemplate cannot be rendered for a machine's host.
    ///
    /// Usually it names a network interface that the host lacks; the message lists the host's
    /// interfaces. Templates are immutable, so give the corrected one a new name.
    DATA_TEMPLATE_FAILED = "data-template-failed", Terminal;

    /// Ironic has an operating system deployed on a host whose spec has no image.
    ///
    /// capyard does not erase a disk without an explicit request. To keep the system, restore
    /// `spec.image` or set `spec.externallyProvisioned`. To erase it, add the annotation
    /// `capyard.io/deprovision`.
    HOST_IN_USE = "host-in-use", Terminal;

    /// The manager has no usable Ironic endpoint.
    ///
    /// Export `IRONIC_ENDPOINT`, then run `capyard plane stop` and `capyard up`: the embedded
    /// management cluster keeps the environment in which it was started. Ironic must be release 27
    /// or later.
    IRONIC_MISSING = "ironic-missing", Terminal;

    /// No BareMetalHost in a machine's namespace is available for it.
    ///
    /// The message counts the rejected hosts by reason. If a matching host has an error, that
    /// host's blocker is shown instead. A rollout needs a spare host, unless `maxSurge` is 0.
    NO_FREE_HOST = "no-free-host", Terminal;

    /// An IP pool has no free address for a machine.
    ///
    /// Add a range to the pool, or delete a machine. The claim is fulfilled as soon as an address
    /// is free.
    POOL_EXHAUSTED = "pool-exhausted", Terminal;

    /// A host's BMC failed to change the power state.
    ///
    /// The message has Ironic's error. Check that the BMC is reachable, and that its user has power
    /// control permission.
    POWER_FAILED = "power-failed", Terminal;

    /// A host was booted into Ironic's ramdisk, which has sent no heartbeat.
    ///
    /// The message has Ironic's state, the elapsed time, the power state, and what to check for
    /// this boot method. The host's console shows the boot's progress. A prebuilt ISO at
    /// `DEPLOY_ISO_URL` must have Ironic's URL on its kernel command line, and the web server must
    /// support range requests.
    RAMDISK_SILENT = "ramdisk-silent", Terminal;

    /// No disk of a host matches its `rootDeviceHints`, or the default of `/dev/sda`.
    ///
    /// The message lists the inspected disks. Name one of them in the hints. No disk has been
    /// written.
    ROOT_DISK_MISSING = "root-disk-missing", Terminal;
}
