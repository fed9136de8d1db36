//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// A cluster's API server accepts connections but is not ready.
    ///
    /// The message names the failing `/readyz` checks. Usually etcd is slow or has no quorum.
    API_NOT_READY = "api-not-ready", Transient;

    /// The API server's certificate has expired or is not valid yet.
    ///
    /// kubeadm's certificates are valid for one year. Run `kubeadm certs renew all` on each
    /// control-plane machine, and restart its static pods. Set
    /// `rollout.before.certificatesExpiryDays` to replace machines before they expire. If the
    /// certificate is not valid yet, check the clocks of the manager and the machine.
    CERTIFICATE_DATE = "certificate-date", Terminal;

    /// The endpoint serves a certificate that the cluster's CA did not sign.
    ///
    /// Either the endpoint belongs to another cluster, often an earlier one with the same name, or
    /// a proxy or load balancer terminates TLS. The API server needs the client certificate, so TLS
    /// must pass through.
    ///
    /// If a `bootstrapConfig` is set, upstream's Canonical Kubernetes provider gives the first node
    /// nothing else. The snap then generates its own CAs, named `kubernetes-ca`, and the cluster
    /// also lacks the spec's SANs, CIDRs and flags. Recreate the cluster. To keep its data instead,
    /// adopt those CAs (capyard's tests do not cover this):
    ///
    /// 1. Copy `ca.crt` and `ca.key` from `/etc/kubernetes/pki` on that node into the Secret
    ///    `NAME-ca`, as `tls.crt` and `tls.key`.
    /// 2. Copy `client-ca.crt` and `client-ca.key` into `NAME-cca`, and delete `NAME-kubeconfig`.
    /// 3. On that node, run `k8s refresh-certs --expires-in 1y --extra-sans ENDPOINT`.
    CERTIFICATE_FOREIGN = "certificate-foreign", Terminal;

    /// The API server's certificate has no SAN for the cluster's endpoint.
    ///
    /// The message lists its SANs. Add the endpoint to the extra SANs, which for kubeadm are
    /// `clusterConfiguration.apiServer.certSANs`. If the cluster has never been reachable, delete
    /// and recreate it.
    CERTIFICATE_NAME = "certificate-name", Terminal;

    /// A server rejects capyard's credentials.
    ///
    /// They have usually expired or been revoked. Renew them in the location that the message
    /// names.
    CREDENTIALS_REFUSED = "credentials-refused", Outage;

    /// No API server responds at the cluster's endpoint.
    ///
    /// For a new cluster this becomes a blocker after ten minutes. Check the control-plane
    /// machines, the load balancer's targets, and each firewall between them and the manager.
    ENDPOINT_CLOSED = "endpoint-closed", Transient;

    /// The client certificate in a cluster's kubeconfig has expired.
    ///
    /// capyard renews the kubeconfigs that a built-in control plane generated. This one has another
    /// origin, or its CA is missing.
    KUBECONFIG_EXPIRED = "kubeconfig-expired", Terminal;

    /// A cluster's kubeconfig Secret is not usable.
    ///
    /// It needs an inline server, CA and credentials. capyard runs no credential plugin and reads
    /// no file that the Secret names, except in [kOps's in-cluster form](distributions/kops.md#the-kubeconfig).
    KUBECONFIG_INVALID = "kubeconfig-invalid", Terminal;

    /// The host name of a cluster's endpoint does not resolve on the manager's host.
    ///
    /// The message names the resolver. If the control-plane machines are reachable by address,
    /// capyard connects to them, still verifies the host name in TLS, and only warns. `capyard
    /// kubeconfig --by-address` does the same for `kubectl`.
    NAME_UNRESOLVED = "name-unresolved", Transient;

    /// The namespace in which capyard must write does not exist.
    ///
    /// Create it. If it was force-deleted while it had objects, their status cannot be written, so
    /// this appears only in the manager's log.
    NAMESPACE_MISSING = "namespace-missing", Terminal;

    /// The cluster's namespace is being deleted, so no object can be created in it.
    ///
    /// Create the cluster in another namespace.
    NAMESPACE_TERMINATING = "namespace-terminating", Terminal;

    /// An API server denies a request that capyard must make.
    ///
    /// The fix has the RBAC rule to add, or the message names the policy that denied the request.
    /// capyard retries automatically.
    PERMISSION_DENIED = "permission-denied", Terminal;

    /// An API server rejected an object that capyard generated.
    ///
    /// The field in the message came from a template. Correct it there.
    WRITE_REFUSED = "write-refused", Terminal;
}
