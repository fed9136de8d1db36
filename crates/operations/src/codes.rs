//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// A takeover would stop a controller that has objects of a kind that capyard does not serve.
    ///
    /// It is an error if a cluster uses those objects or they have a finalizer. Omit that provider
    /// from `--controllers` to keep it running beside capyard. An ExtensionConfig is always an
    /// error, since its hooks would no longer be called.
    CONTROLLER_LOST = "controller-lost", Terminal;

    /// A takeover cannot identify the Deployment that serves a CRD, so it cannot stop it.
    ///
    /// Set the label `cluster.x-k8s.io/provider` to the same value on both. If the controller is
    /// uninstalled, `install --overwrite-crds` replaces the CRD.
    CONTROLLER_UNKNOWN = "controller-unknown", Terminal;

    /// A certificate of the cluster expires within 30 days.
    ///
    /// Replacing a machine renews its certificates; the control plane's
    /// `rollout.before.certificatesExpiryDays` automates that. capyard does not rotate CAs.
    EXPIRY_NEAR = "expiry-near", Terminal;

    /// Another field manager has set this field to a different value.
    ///
    /// A GitOps controller or the autoscaler would revert your change. Omit the field from the
    /// file, or change it in that tool's source. `--force-conflicts` takes ownership; fields set
    /// with `kubectl` do not need it.
    FIELD_OWNED = "field-owned", Terminal;

    /// After a takeover, capyard would replace or delete machines of this cluster.
    ///
    /// The plan names each machine and the field that causes the change. Usually upstream has a
    /// rollout in progress: wait for it to finish. A cluster with `spec.paused` does not block a
    /// takeover; its plan is applied when it is resumed.
    MACHINES_WOULD_GO = "machines-would-go", Terminal;

    /// A Machine's Node is missing or not Ready.
    ///
    /// The message is the kubelet's. A health check or `capyard replace` replaces the machine.
    NODE_NOT_READY = "node-not-ready", Terminal;

    /// A Node belongs to no Machine.
    ///
    /// capyard ignores it. It is still joining, was added manually, or belongs to a deleted
    /// instance.
    NODE_UNKNOWN = "node-unknown", Terminal;

    /// A cluster, or one of its objects, is paused.
    ///
    /// No controller updates, remediates or deletes it. `clusterctl move` also pauses a cluster, so
    /// check that no move is in progress before you resume it.
    PAUSED = "paused", Terminal;

    /// The API server rejected an object in the dry run, so nothing was applied.
    ///
    /// The message is the server's. It may come from another provider's webhook, or from an
    /// admission policy.
    REFUSED = "refused", Terminal;

    /// A controller that a takeover stops has a flag, an environment variable or a sidecar that capyard does not preserve.
    ///
    /// The help describes capyard's behaviour. A provider's variables are copied into the Secret
    /// `capyard-environment`.
    SETTING_LOST = "setting-lost", Terminal;

    /// A template is edited in place, which triggers no rollout.
    ///
    /// Only machines created later get the change. To roll it out, give the template a new name and
    /// reference that.
    TEMPLATE_EDITED = "template-edited", Terminal;

    /// An admission webhook for Cluster API's objects does not respond.
    ///
    /// The objects cannot be changed until it does. Start its controller, or delete its
    /// configuration if the controller is uninstalled.
    WEBHOOK_FAILING = "webhook-failing", Terminal;

    /// A GitOps tool or an operator would recreate objects that a takeover or a move removes.
    ///
    /// These are upstream's controllers, CRDs or webhooks after a takeover, or a Cluster in the
    /// source of a move. Suspend the tool as the help says. capyard detects suspension for Flux and
    /// Argo CD in the same cluster. For any other tool, also remove its tracking label or
    /// annotation from the objects.
    WOULD_RETURN = "would-return", Terminal;
}
