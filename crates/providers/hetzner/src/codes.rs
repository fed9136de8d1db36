//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// Several images in a Hetzner project match one `imageName`.
    ///
    /// Keep the label `caph-image-name` on one image for each architecture, or use an image ID.
    IMAGE_AMBIGUOUS = "image-ambiguous", Terminal;

    /// An image and a server type have different architectures.
    ///
    /// Hetzner's `cax` types are Arm, and the others x86. One `imageName` may label a snapshot of
    /// each.
    IMAGE_ARCHITECTURE = "image-architecture", Terminal;

    /// The load balancer that provides the cluster's endpoint no longer exists in the project.
    ///
    /// A new load balancer would have an address that no machine or certificate is configured for,
    /// so capyard creates none. Recreate the cluster. A DNS name as the endpoint avoids this.
    LOAD_BALANCER_LOST = "load-balancer-lost", Terminal;

    /// The servers have no public IPv4 address, but the cluster's endpoint will be one.
    ///
    /// They would be unable to join. Add a NAT gateway to the private network, or set
    /// `controlPlaneEndpoint.host` to a name that resolves to the load balancer's private address.
    NO_PUBLIC_ADDRESS = "no-public-address", Terminal;

    /// A Hetzner placement group has reached its limit of ten servers.
    ///
    /// A rollout's surge counts towards the limit. Split the pool into several, each with its own
    /// group.
    PLACEMENT_GROUP_FULL = "placement-group-full", Terminal;

    /// The project has reached one of its provider's quotas.
    ///
    /// Request a higher quota, or delete unused resources. A rollout needs quota for one more
    /// machine.
    QUOTA_EXCEEDED = "quota-exceeded", Terminal;

    /// Hetzner does not offer this server type in this location, or has retired it there.
    ///
    /// Use another type, or one of the locations in the message. A worker with no failure domain
    /// may be placed in any of `controlPlaneRegions`, so its type must exist in all of them.
    SERVER_TYPE_UNAVAILABLE = "server-type-unavailable", Terminal;

    /// Hetzner has no server type with this name.
    ///
    /// It may have been retired. `hcloud server-type list` shows the current types.
    SERVER_TYPE_UNKNOWN = "server-type-unknown", Terminal;

    /// The provider currently has no capacity for this server type in this location.
    ///
    /// capyard retries every few minutes. To avoid the wait, use a template with another type, or
    /// another region.
    SOLD_OUT = "sold-out", Terminal;

    /// The project has no SSH key with this name.
    ///
    /// capyard does not create SSH keys. Add it to the project, or remove it from `sshKeys`. The
    /// token's Secret may also name a key.
    SSH_KEY_MISSING = "ssh-key-missing", Terminal;

    /// A machine's bootstrap data exceeds its provider's limit.
    ///
    /// Hetzner's limit is 32 KiB. For Talos 1.9 and later, capyard compresses the data first. Move
    /// large files and inline manifests into the image, or reference them by URL.
    USER_DATA_TOO_LARGE = "user-data-too-large", Terminal;
}
