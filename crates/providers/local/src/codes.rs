//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// The root helper that makes local machines is not running.
    ///
    /// It does not come back by itself after the host restarts. Run `capyard local start`.
    HELPER_NOT_RUNNING = "helper-not-running", Terminal;

    /// This host cannot create a local machine or its network.
    ///
    /// The message names what is missing, such as a kernel feature or free addresses. capyard
    /// retries until the cause is fixed.
    HOST_REFUSED = "host-refused", Terminal;

    /// This host is low on memory or disk space.
    ///
    /// A local control-plane machine needs about 1 GiB of memory. A kubelet evicts pods when its
    /// disk is nearly full.
    HOST_SHORT = "host-short", Terminal;
}
