//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// One object names two different clusters.
    ///
    /// A pool's `spec.clusterName` must equal its template's, and a health check may select only
    /// its own cluster. A conflicting `cluster.x-k8s.io/cluster-name` label is a warning, since it
    /// is overwritten. The usual cause is a manifest copied from another cluster.
    CLUSTER_NAME_MISMATCH = "cluster-name-mismatch", Terminal;

    /// A Cluster and its infrastructure object have different endpoints.
    ///
    /// Machines and kubeconfigs use the Cluster's. That is correct if it is a DNS name for the
    /// other endpoint. Otherwise remove it, and it is copied from the infrastructure object.
    ENDPOINT_MISMATCH = "endpoint-mismatch", Terminal;

    /// No controller reconciles a provider's object.
    ///
    /// Its CRD is installed, but its controller is not running, lacks write permission, or does not
    /// watch this namespace. The embedded management cluster runs no pods, so run the controller as
    /// a process, with the kubeconfig from `capyard plane kubeconfig`. To run a provider's own
    /// Deployment, use a cluster set up with `capyard install`.
    NO_CONTROLLER = "no-controller", Terminal;

    /// A Node runs on a Machine's instance, but their provider IDs differ.
    ///
    /// The provider ID is the only link between them, and a Node's is immutable. Correct or remove
    /// the kubelet's `provider-id` flag in a template with a new name.
    PROVIDER_ID_MISMATCH = "provider-id-mismatch", Terminal;

    /// A ClusterResourceSet cannot use one of its ConfigMaps or Secrets.
    ///
    /// Each value must contain Kubernetes objects, as YAML or JSON. A Secret must have the type
    /// `addons.cluster.x-k8s.io/resource-set`, so that other Secrets cannot be copied into a
    /// cluster.
    RESOURCE_INVALID = "resource-invalid", Terminal;

    /// A workload cluster rejected an object of a ClusterResourceSet.
    ///
    /// The message names the resource and the object. Correct it, and it is applied again. For an
    /// object from a Secret, the message names only the field, since the server's response may
    /// quote a value.
    RESOURCE_REFUSED = "resource-refused", Terminal;

    /// A pool's selector does not match the labels of its own template.
    ///
    /// The pool would not select the Machines that it creates. Add the labels to the template, or
    /// omit the selector to get a default one.
    SELECTOR_MISMATCH = "selector-mismatch", Terminal;

    /// The selectors of two objects in one cluster match the same Machines.
    ///
    /// A MachineDeployment or MachineSet can then count and adopt the other's Machines: add a label
    /// that only it uses to its selector and its template. Two MachineHealthChecks overwrite each
    /// other's result: give each Machine one.
    SELECTOR_OVERLAP = "selector-overlap", Terminal;

    /// The cluster that is being deleted hosts the manager.
    ///
    /// The deletion would stop when the manager's own machine is deleted. First move the cluster's
    /// objects to another management cluster.
    SELF_HOSTED = "self-hosted", Terminal;

    /// A Secret, or a field such as `passwd` or `token`, would be stored with a `${VARIABLE}` instead of its value.
    ///
    /// Either substitution is disabled for the object, or the variable is inside base64 or lacks
    /// its braces. Write it as `${NAME}` under `stringData`. Scripts and the Secrets of a
    /// ClusterResourceSet are not reported. For a password that contains `${`, write `$${`.
    UNSUBSTITUTED_CREDENTIAL = "unsubstituted-credential", Terminal;
}
