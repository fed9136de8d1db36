//! The `--namespace` and `--watch-filter` restrictions of a manager.

/// Selects the objects that one manager reconciles. An empty field does not filter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatchScope {
    /// The only namespace to watch.
    pub namespace: String,
    /// The required value of the label `cluster.x-k8s.io/watch-filter`.
    pub watch_filter: String,
}

impl WatchScope {
    /// Whether some object could be in both scopes.
    pub fn overlaps(&self, other: &Self) -> bool {
        let filters_overlap =
            |left: &str, right: &str| left == right || left.is_empty() || right.is_empty();
        filters_overlap(&self.namespace, &other.namespace)
            && filters_overlap(&self.watch_filter, &other.watch_filter)
    }
}
