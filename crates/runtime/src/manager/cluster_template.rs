//! What `capyard new` and the compatibility table know about a provider or a distribution.

use std::ops::RangeInclusive;

use serde_json::Value;

/// A provider's or a distribution's part of the manifest that `capyard new` writes.
pub struct ClusterTemplate {
    /// The name by which the user selects the provider or distribution.
    pub name: &'static str,
    /// Values for the other templates, such as kinds. They appear as `.provider` or
    /// `.distribution`.
    pub variables: Value,
    /// A Go template that renders the objects as commented YAML.
    pub template: &'static str,
}

/// A row of a distribution's version table.
pub struct DistributionRelease {
    /// The distribution's name, as in its [`ClusterTemplate`].
    pub distribution: &'static str,
    /// The distribution's own version, or a range of them. A template reads it as `.release`.
    pub version: String,
    /// The Kubernetes 1.x minor versions that it runs. `None` if capyard does not select them.
    pub kubernetes_minors: Option<RangeInclusive<u64>>,
}

impl DistributionRelease {
    /// Builds the rows of a distribution whose version is that of Kubernetes. Each row begins at one
    /// of `first_minors` and ends before the next. The last row ends at `last_minor`.
    pub fn from_kubernetes_minors(
        distribution: &'static str,
        first_minors: &[u64],
        last_minor: u64,
    ) -> Vec<Self> {
        let ends = first_minors.iter().skip(1).map(|next| next - 1);
        let ranges = first_minors.iter().zip(ends.chain([last_minor]));
        let rows = ranges.map(|(&start, end)| Self {
            distribution,
            version: if start == end {
                format!("1.{start}")
            } else {
                format!("1.{start} to 1.{end}")
            },
            kubernetes_minors: Some(start..=end),
        });
        rows.collect()
    }
}
