//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// The credentials are valid, but they list none of the cluster's resources at its provider.
    ///
    /// They are usually for another Hetzner project, another MAAS region or user, or another
    /// Ironic. `up` refuses to store them. A controller that finds them in the Secret creates
    /// nothing, and treats no resource as lost or deleted. Restore the correct credentials.
    ///
    /// If the credentials are correct, and you have both rotated them and deleted every resource
    /// manually, run the `kubectl annotate` command in the message. `down --abandon` also completes
    /// a deletion, and leaves the remaining resources.
    ///
    /// Ironic's endpoint is in the manager's environment, so only the controller checks it. To
    /// [change Ironic](providers/metal3.md#changing-ironic), set the hosts' annotation
    /// `capyard.io/ironic-endpoint` as the message says.
    CREDENTIALS_MISMATCH = "credentials-mismatch", Outage;

    /// capyard has no usable credentials for MAAS or for a host's BMC.
    ///
    /// A BareMetalHost needs `username` and `password` in the Secret that its
    /// `spec.bmc.credentialsName` names.
    ///
    /// For MAAS, capyard reads `MAAS_ENDPOINT` and `MAAS_API_KEY` from the Secret
    /// `capmaas-manager-bootstrap-credentials` in the cluster's namespace, or else from the
    /// environment in which the management cluster was started. A region with TLS redirects its
    /// HTTP port, so use its `https` URL.
    CREDENTIALS_MISSING = "credentials-missing", Outage;

    /// MAAS or Ironic failed to install a machine, or MAAS has marked it as broken.
    ///
    /// Ironic's inspection, cleaning and provisioning are retried with exponential backoff from 2
    /// minutes, at most five times for one image.
    ///
    /// In MAAS the machine stays allocated, so that you can read its logs. Fix the failure, or mark
    /// the machine as broken so that it is not allocated again, and run `capyard replace MACHINE`.
    /// A health check replaces it after `nodeStartupTimeoutSeconds`.
    DEPLOYMENT_FAILED = "deployment-failed", Terminal;

    /// The provider has no image with this name.
    ///
    /// At Hetzner, `imageName` is a system image's name, a snapshot's `caph-image-name` label, or
    /// an ID. A Talos schematic is none of these: first upload its image as a snapshot, as the
    /// Hetzner guide shows. In MAAS, `image` is `os/release`, such as `ubuntu/noble`, and must be
    /// synced or uploaded.
    IMAGE_MISSING = "image-missing", Terminal;

    /// A provisioned machine no longer exists at its provider.
    ///
    /// It was deleted outside capyard, or it is an in-memory MAAS deployment that was powered off.
    /// Run `capyard replace MACHINE`.
    MACHINE_LOST = "machine-lost", Terminal;

    /// A provisioned server is powered off.
    ///
    /// capyard does not power it on, since the shutdown may be intentional. Power it on, or run
    /// `capyard replace MACHINE`. A health check remediates it like any machine whose Node is
    /// unreachable.
    MACHINE_OFF = "machine-off", Terminal;

    /// A provider resource has this cluster's name or labels, but another owner.
    ///
    /// Hetzner's labels include no namespace, so two clusters with one name in one project collide.
    /// capyard never changes or deletes the other cluster's resources. Rename the cluster, or use
    /// another project. To transfer a resource to this cluster, label it `capyard.io/owner-id` with
    /// the value of that annotation on the object.
    ///
    /// On Metal3, two hosts have the same MAC address, or a claim or Secret with a machine's name
    /// has another owner.
    OWNER_CONFLICT = "owner-conflict", Terminal;

    /// The provider's API rejected a request with a permanent error.
    ///
    /// The message is the provider's. capyard retries with exponential backoff.
    PROVIDER_REFUSED = "provider-refused", Terminal;

    /// The project has exceeded the rate limit of the provider's API.
    ///
    /// Hetzner allows 3,600 requests an hour for all of a project's tokens, including the cloud
    /// controller manager's and the CSI driver's. capyard throttles its requests until the limit
    /// recovers.
    RATE_LIMITED = "rate-limited", Transient;
}
