//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// A change to a ClusterClass is incompatible with a cluster that uses it.
    ///
    /// The kinds of a cluster's infrastructure, control plane and machines are immutable; only a
    /// bootstrap template may change its kind. A class must also keep each Kubernetes version and
    /// worker class that a cluster uses.
    CLASS_INCOMPATIBLE = "class-incompatible", Terminal;

    /// A ClusterClass patch cannot be applied for one cluster.
    ///
    /// `replace` and `remove` need a path that exists in the template. A Go template must render
    /// valid YAML from this cluster's variables, within the work budget. The cluster is left
    /// unchanged until the patch is corrected.
    PATCH_FAILED = "patch-failed", Terminal;

    /// A ClusterClass patch is invalid for every cluster.
    ///
    /// Its selector must match a template in each part that it names, with the API version that the
    /// class specifies. Its variables must be defined. As in upstream, its Go templates may use
    /// Go's own functions, and all those of sprig 3.3 except: now, date, dateInZone, date_in_zone,
    /// dateModify, date_modify, htmlDate, htmlDateInZone, randAlpha, randAlphaNum, randAscii,
    /// randBytes, randNumeric, uuidv4, env, expandenv and getHostByName.
    PATCH_INVALID = "patch-invalid", Terminal;

    /// A value does not match its variable's schema, or a class's variable definition is invalid.
    ///
    /// The message names the failing schema keyword or CEL rule. Defaults and examples are
    /// validated too.
    VARIABLE_INVALID = "variable-invalid", Terminal;

    /// A class requires a variable that the cluster does not set.
    ///
    /// Add it to `spec.topology.variables`, or give it a default in the class. Guard a patch that
    /// uses an optional variable with `enabledIf`. As a warning, it means that a Go template
    /// renders `<no value>`, as upstream's does.
    VARIABLE_MISSING = "variable-missing", Terminal;

    /// A cluster sets a variable that its class does not define.
    ///
    /// Correct the name, or remove the variable. To remove a variable from a class, first remove it
    /// from the clusters. As a warning, it means that a patch's Go template uses an undefined
    /// variable.
    VARIABLE_UNKNOWN = "variable-unknown", Terminal;
}
