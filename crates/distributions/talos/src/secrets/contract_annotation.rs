//! The annotation that records the Talos version for which a Secret was generated.

use capyard_api::ObjectMeta;

use crate::config::{Feature, VersionContract};

/// The annotation's key, on a bootstrap data Secret or a cluster's bundle.
pub(crate) const TALOS_CONTRACT: &str = "capyard.io/talos-contract";

/// Returns the version contract in a Secret's `metadata`, unless it is absent or malformed.
pub(crate) fn get_recorded_contract(metadata: &ObjectMeta) -> Option<VersionContract> {
    metadata.annotation(TALOS_CONTRACT)?.parse().ok()
}

/// Returns whether the bootstrap data Secret with `metadata` is for a release that decodes gzip.
pub(crate) fn accepts_gzip(metadata: &ObjectMeta) -> bool {
    get_recorded_contract(metadata)
        .is_some_and(|contract| contract.has_feature(Feature::GzipUserData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_gzip_from_talos_1_9() {
        for (contract, expected) in [
            (None, false),
            (Some("v1.8"), false),
            (Some("v1.9"), true),
            (Some("v1.12"), true),
        ] {
            let mut metadata = ObjectMeta::default();
            metadata.set_annotation(TALOS_CONTRACT, contract.map(String::from));
            assert_eq!(accepts_gzip(&metadata), expected, "{contract:?}");
        }
    }
}
