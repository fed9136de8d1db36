//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// A provider's CRD does not declare which of its versions implements the Cluster API contract.
    ///
    /// References have no version, so capyard needs that label to select one. Label the CRD
    /// `cluster.x-k8s.io/v1beta2=<version>`, or reinstall the provider from its release.
    CONTRACT_LABEL_MISSING = "contract-label-missing", Terminal;

    /// Another controller's finalizer blocks an object's deletion.
    ///
    /// capyard's own cleanup is complete. Start that controller. If it is uninstalled, remove the
    /// finalizer with `kubectl edit`, or use `capyard down --abandon`; both skip that controller's
    /// cleanup.
    FINALIZER_HELD = "finalizer-held", Transient;

    /// A reconciler panicked, which is a bug in capyard.
    ///
    /// Only this object is affected, and the failed reconcile wrote nothing. Please report it, with
    /// the output of `capyard plane logs manager`.
    INTERNAL_ERROR = "internal-error", Terminal;

    /// A cluster is not ready, and has no blocker.
    ///
    /// The message is that of its first pending condition.
    NOT_READY = "not-ready", Terminal;

    /// A referenced object does not exist.
    ///
    /// This is an error if the files contain the Cluster. Otherwise it is a warning, since the
    /// object may already exist. `up` also searches the management cluster.
    REFERENCE_MISSING = "reference-missing", Terminal;

    /// A reference names another namespace.
    ///
    /// All of a cluster's objects must be in one namespace. The `namespace` of a v1beta1 reference
    /// is ignored, so the object would not be found. Secrets are never read across namespaces.
    REFERENCE_NAMESPACE = "reference-namespace", Terminal;

    /// A controller that capyard replaced may be running, so capyard has suspended its own controllers.
    ///
    /// Its Deployment was scaled up or recreated, or a takeover was interrupted. Stop whatever
    /// restored it, and run `capyard install --take-over` again. `--give-back` returns the clusters
    /// to that controller.
    RIVAL_RUNNING = "rival-running", Terminal;

    /// A controller attempted a read or write that it has not declared.
    ///
    /// This is a bug in capyard. Please report it.
    UNDECLARED_ACCESS = "undeclared-access", Terminal;

    /// A stored object does not match its kind's schema.
    ///
    /// It was written while another CRD was installed. Correct the field that the message names.
    UNREADABLE_OBJECT = "unreadable-object", Terminal;
}
