//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// The file is neither UTF-8 nor UTF-16 with a byte order mark.
    ///
    /// The location is the first invalid byte, often an accented letter in a comment. Save the file
    /// as UTF-8.
    BAD_ENCODING = "bad-encoding", Terminal;

    /// A file with variables contains `$$NAME` or `$$(…)`, which capyard preserves and clusterctl would replace with one `$`.
    ///
    /// If the template was written for clusterctl, write one `$`. Only `${` needs an escape, which
    /// is `$${`.
    DOUBLE_DOLLAR = "double-dollar", Terminal;

    /// A map has the same key twice, or a list has two items with the same key.
    ///
    /// Most YAML parsers silently drop one of them. Remove one, or merge the two.
    DUPLICATE_KEY = "duplicate-key", Terminal;

    /// Two documents have the same kind, namespace and name.
    ///
    /// The second would overwrite the first. Remove or rename one.
    DUPLICATE_OBJECT = "duplicate-object", Terminal;

    /// This object is encrypted with SOPS.
    ///
    /// References to it are valid, but `up` never applies it, since its values are ciphertext.
    /// Apply it with your GitOps tool, or pipe in the output of `sops --decrypt`.
    ENCRYPTED = "encrypted", Terminal;

    /// A line of an `--env-file` is skipped.
    ///
    /// capyard parses `NAME=value`, with `export`, quotes, comments and references to earlier
    /// variables, as a shell does, but runs no commands. If the file needs commands, source it in
    /// your shell and omit `--env-file`.
    ENV_FILE_LINE = "env-file-line", Terminal;

    /// This field has no effect, in capyard or upstream.
    ///
    /// It is always a warning, and the help names the field to set instead. The causes:
    ///
    /// - No controller reads the field, or the storage version, v1beta2, has no equivalent.
    /// - Another field overrides it, as `contentFrom` overrides a file's `content`.
    /// - It applies to another role, datastore or image type, as `clusterConfiguration` does in a
    ///   worker's template.
    /// - It applies only at creation, and the cluster already exists.
    /// - It is a null in a Talos patch, which Talos treats as absent.
    IGNORED_FIELD = "ignored-field", Terminal;

    /// This field cannot change after the object is created.
    ///
    /// Revert it. For a template, create one with a new name and reference that. A Cluster's
    /// references and networks are immutable once it is provisioned.
    IMMUTABLE_FIELD = "immutable-field", Terminal;

    /// The input exceeds a limit.
    ///
    /// One run reads less than 64 MiB and at most 4,000,000 keys and values, with at most 500,000
    /// in one list or map and at most 100 levels of nesting. One file has at most 1,000,000
    /// variable references, and its aliases add at most 4,000,000 values and characters. Pass fewer
    /// files at a time, or expand the aliases. A worker pool has at most 10,000 replicas, and a
    /// control plane 100.
    INPUT_TOO_LARGE = "input-too-large", Terminal;

    /// A field has the correct type but an invalid value.
    ///
    /// The help lists the valid values. `kubectl explain` describes each field.
    INVALID_VALUE = "invalid-value", Terminal;

    /// A required field is absent or null.
    ///
    /// If it seems to be present, check its indentation, and whether its value is an empty
    /// variable.
    MISSING_FIELD = "missing-field", Terminal;

    /// A `${VARIABLE}` has no value and no default.
    ///
    /// Export it, or set it in a file for `--env-file`. If it is meant for a shell on the machine,
    /// write `$${VARIABLE}`. To disable substitution, annotate the object with
    /// `capyard.io/substitute: disabled`, add the line `# capyard: no-substitute` to the file, or
    /// pass `--no-substitute`.
    MISSING_VARIABLE = "missing-variable", Terminal;

    /// A document lacks `apiVersion`, `kind` or `metadata.name`.
    ///
    /// A `---` inside an object also causes this.
    NOT_AN_OBJECT = "not-an-object", Terminal;

    /// A Secret that an object needs is not in these files.
    ///
    /// That is normal if you create Secrets separately. It must exist before the first machine is
    /// created.
    SECRET_MISSING = "secret-missing", Terminal;

    /// A manifest uses a shell or login variable, such as `${HOME}`, `${USER}`, `${PATH}`, `${HOSTNAME}` or `${KUBECONFIG}`.
    ///
    /// These describe your own host, so they are never read from the environment, and a default
    /// does not apply. For the shell on the machine, write `$HOME` or `$${HOME}`, or disable
    /// substitution as for `missing-variable`. To substitute one, set it in a file for
    /// `--env-file`.
    SHELL_VARIABLE = "shell-variable", Terminal;

    /// The kind has no such field in this API version.
    ///
    /// The help names a similar field, or the path in this version of another version's field.
    UNKNOWN_FIELD = "unknown-field", Terminal;

    /// No CRD defines this kind.
    ///
    /// Correct its spelling or its group, or install the provider that defines it. `capyard crds`
    /// lists the built-in kinds.
    UNKNOWN_KIND = "unknown-kind", Terminal;

    /// The kind is not served in this API version.
    ///
    /// Core and kubeadm kinds are served as v1beta1 and v1beta2.
    UNKNOWN_VERSION = "unknown-version", Terminal;

    /// capyard does not serve this kind, so it cannot validate its fields.
    ///
    /// References to and from it are still checked. The management cluster needs the provider that
    /// defines the kind. It is a warning if the kind may be a typo, such as `MetalCluster` in an
    /// API version that has `Metal3Cluster`.
    UNSERVED_KIND = "unserved-kind", Terminal;

    /// The object uses a feature that capyard does not implement.
    ///
    /// It is a warning in `check` and at admission, and a blocker once the feature is needed. The
    /// help gives an alternative.
    ///
    /// It stays a warning if the object works without the feature: an empty list of RAID volumes,
    /// network data for the ramdisk, and an unchecked variable format. An IPClaim that names
    /// another namespace also has no blocker, and gets no address.
    UNSUPPORTED = "unsupported", Terminal;

    /// A `${` does not start a valid variable reference.
    ///
    /// If it is meant for a shell on the machine, as in `${array[@]}` or `${1}`, write `$${` for
    /// `${`.
    VARIABLE_SYNTAX = "variable-syntax", Terminal;

    /// A value has the wrong type.
    ///
    /// Kubernetes parses YAML 1.1, where an unquoted `1.30` is a number, `0644` is octal, and `no`,
    /// `yes`, `on` and `off` are booleans. Quote such strings, and variables that may expand to
    /// them.
    WRONG_TYPE = "wrong-type", Terminal;

    /// The text is not valid YAML.
    ///
    /// The error is often on the line before the one shown. A value needs quotes if it contains `:
    /// ` or ` #`, or begins with `{{`. Indentation cannot use tabs. The file's other documents are
    /// still checked.
    YAML_SYNTAX = "yaml-syntax", Terminal;
}
