//! The finding codes that this crate raises.

capyard_findings::declare_codes! {
    /// The example provider has no instance type with the name in `instanceType`.
    ///
    /// Use one of the types that the message lists.
    INSTANCE_TYPE_UNKNOWN = "instance-type-unknown", Terminal;
}
