//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// An etcd member is unhealthy, or the members do not match the control-plane Machines.
    ///
    /// This is normal for a short time during a rollout. A health check or `capyard replace`
    /// replaces a failed machine.
    ETCD_UNHEALTHY = "etcd-unhealthy", Terminal;
}
