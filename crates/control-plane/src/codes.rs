//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// An initialized cluster has no control-plane Machine left.
    ///
    /// Unless etcd is external, its data was deleted with the machines. capyard does not initialize
    /// the cluster again, since that would create an empty cluster with the same name.
    ///
    /// Delete and recreate the cluster, then restore its data from your own backup.
    CONTROL_PLANE_LOST = "control-plane-lost", Terminal;

    /// An etcd member has raised an alarm, so every member rejects writes.
    ///
    /// If one of several members has the alarm, run `capyard replace MACHINE`. Its member is
    /// removed before the drain, and the alarm is then disarmed. If every member has `NOSPACE`, or
    /// there is only one member, compact and defragment etcd, raise `quota-backend-bytes` if
    /// necessary, and run `etcdctl alarm disarm` (on Talos, `talosctl etcd alarm disarm`).
    ETCD_ALARM = "etcd-alarm", Terminal;

    /// A rollout would downgrade etcd or skip one of its minor versions, so it has not started.
    ///
    /// The old machines keep running. Select an etcd of the cluster's minor version or the next one:
    /// with `etcd.local.imageTag` for kubeadm, or with the etcd image in the config for Talos.
    /// Without that setting, the Kubernetes or Talos version determines the etcd version.
    ETCD_VERSION_SKEW = "etcd-version-skew", Terminal;

    /// A control plane with stacked etcd has an even replica count.
    ///
    /// etcd needs a majority of its members. Two members tolerate no failure, and four tolerate
    /// one, as three do. Use 1, 3 or 5 replicas, or an external etcd.
    EVEN_REPLICAS = "even-replicas", Terminal;

    /// A component does not start on a control-plane machine that a rollout has created, so the rollout has halted.
    ///
    /// The message quotes the component's errors. The old machines keep running. Correct the
    /// control plane's spec, or apply the previous manifest, and the failed machine is removed.
    ROLLOUT_FAILED = "rollout-failed", Terminal;

    /// A new cluster would use a key Secret that was generated for an earlier cluster or control plane.
    ///
    /// Every credential of the earlier cluster would be valid in the new one. Delete the Secret,
    /// and a new one is generated. To reuse it on purpose, remove its annotation
    /// `capyard.io/cluster-key` and any owner reference. A CA that you supply has neither.
    SECRET_INHERITED = "secret-inherited", Terminal;

    /// A Secret that a running cluster depends on is gone.
    ///
    /// A new CA would lock out every existing machine, so capyard generates none. Run `capyard
    /// restore --only-missing`, which takes the Secret from the newest automatic backup that has
    /// it, or from a file that you name. Without a backup, recreate it from `/etc/kubernetes/pki`
    /// on a control-plane machine. For Talos, the key `bundle` of `NAME-talos` is the output of
    /// `talosctl gen secrets --from-controlplane-config FILE`, where the file is a control-plane
    /// machine's bootstrap data.
    SECRET_LOST = "secret-lost", Terminal;
}
