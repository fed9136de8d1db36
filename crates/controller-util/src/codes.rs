//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// A cluster's certificate Secret does not contain a valid certificate and key.
    ///
    /// If you supply your own CA, the Secret needs a matching `tls.crt` and `tls.key` in PEM
    /// format.
    CERTIFICATE_INVALID = "certificate-invalid", Terminal;

    /// The control-plane endpoint is not an address that every machine can connect to.
    ///
    /// Its `host` must be a DNS name or an IP address, without a scheme, port or path, and not
    /// link-local, multicast or `0.0.0.0`. The endpoint is written into every certificate and
    /// kubeconfig, so it is hard to change later.
    ENDPOINT_INVALID = "endpoint-invalid", Terminal;

    /// cloud-init drops a Jinja comment, `{# … #}`, from a command or a file.
    ///
    /// If the text must reach the machine, enclose it in `{% raw %}` and `{% endraw %}`.
    JINJA_COMMENT = "jinja-comment", Terminal;

    /// cloud-init's Jinja would drop or replace part of a command, a file or a setting, or reject the machine's user data.
    ///
    /// Typical causes are a shell's `${#array[@]}`, which starts a Jinja comment, and a Go template
    /// such as `{{ .Name }}`. Enclose the text in `{% raw %}` and `{% endraw %}`, or give the file
    /// `encoding: base64`. A machine's own values are under `ds.meta_data` and `v1`.
    JINJA_INVALID = "jinja-invalid", Terminal;

    /// An object or provider resource that capyard must create already exists, with another owner.
    ///
    /// It is usually left from an earlier cluster with the same name. Delete it, or choose another
    /// name.
    NAME_TAKEN = "name-taken", Terminal;

    /// Two address ranges that must be disjoint overlap.
    ///
    /// Pods, Services and nodes each need their own range. With an overlap the cluster starts, but
    /// some traffic is misrouted. The ranges cannot be changed in a running cluster.
    RANGE_OVERLAP = "range-overlap", Terminal;

    /// A reference names the wrong kind.
    ///
    /// A Cluster and a Machine reference objects. A MachineDeployment, a MachineSet and a control
    /// plane reference templates, from which each Machine's objects are created.
    REFERENCE_KIND = "reference-kind", Terminal;

    /// A cluster's kubeconfig Secret needs an update, but is `immutable`.
    ///
    /// Delete it with the command in the message. It is recreated immediately.
    SECRET_IMMUTABLE = "secret-immutable", Terminal;

    /// A Go template is invalid.
    ///
    /// A template for Machine names must use `{{ .random }}`, and produce only lower-case letters,
    /// digits, `-` and `.`. It may use `{{ .cluster.name }}`, and `{{ .machineSet.name }}` or `{{
    /// .kubeadmControlPlane.name }}`. A naming template in a class may use `{{ .cluster.name }}`,
    /// `{{ .random }}`, and `{{ .machineDeployment.topologyName }}` or `{{
    /// .machinePool.topologyName }}`.
    TEMPLATE_INVALID = "template-invalid", Terminal;

    /// A Kubernetes version is not of the form `v1.34.3`, or a `talosVersion` is not of the form `v1.12`.
    ///
    /// A Kubernetes version needs all three numbers; a missing `v` is added. If a class lists
    /// versions, its clusters must use one of them.
    VERSION_INVALID = "version-invalid", Terminal;
}
