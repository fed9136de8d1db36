//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// The DNS domain in `dnsDomain` does not exist in MAAS.
    ///
    /// Create it in MAAS. `dnsDomain` is immutable, so to use another domain, delete and recreate
    /// the cluster.
    DOMAIN_UNKNOWN = "domain-unknown", Terminal;

    /// A machine is locked in MAAS, which blocks release and power-on, even for an administrator.
    ///
    /// Unlock it in MAAS. capyard retries automatically.
    MACHINE_LOCKED = "machine-locked", Terminal;

    /// MAAS has no Ready machine that meets a template's constraints.
    ///
    /// The message lists the constraints; a machine must have every tag. A rollout needs one spare
    /// machine, and a released machine is not Ready until MAAS has powered it off. capyard retries.
    NO_MACHINE_MATCHES = "no-machine-matches", Terminal;

    /// MAAS failed to power off or erase a machine that capyard released.
    ///
    /// The machine is still allocated, and its kubelet may still run. Fix its BMC or power it off.
    /// Then release it in MAAS, or mark it as broken, and the deletion continues.
    RELEASE_FAILED = "release-failed", Terminal;
}
