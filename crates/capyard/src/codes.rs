//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// The files contain no Kubernetes objects.
    ///
    /// In a directory, only files that end in `.yaml`, `.yml` or `.json` are read, and hidden files
    /// are skipped.
    NO_OBJECTS = "no-objects", Terminal;
}
