//! The limits and naming rules of Hetzner Cloud, which both validation and the reconcilers enforce.

use capyard_api::syntax::{is_label_key, is_label_value};

/// Followed by the HetznerCluster's name, the label key that upstream sets on a cluster's
/// resources.
pub(crate) const CLUSTER_LABEL_PREFIX: &str = "caph-cluster-";
/// The label by which `imageName` selects a snapshot.
pub(crate) const IMAGE_LABEL: &str = "caph-image-name";
/// The maximum number of servers in a placement group.
pub(crate) const MAX_PLACEMENT_GROUP_SIZE: usize = 10;

/// Why a name is invalid, and how to correct it.
pub(crate) struct InvalidName {
    pub cause: String,
    pub fix: String,
}

/// Fails if the HetznerCluster name `name` does not fit into the cluster's label key.
pub(crate) fn validate_cluster_name(name: &str) -> Result<(), InvalidName> {
    if is_label_key(&format!("{CLUSTER_LABEL_PREFIX}{name}")) {
        return Ok(());
    }
    Err(InvalidName {
        cause: format!(
            "the HetznerCluster's name is too long for the label key {CLUSTER_LABEL_PREFIX}<name>"
        ),
        fix: "use at most 50 characters".into(),
    })
}

/// Fails if `name` cannot be the name, the ID or the [`IMAGE_LABEL`] value of an image.
pub(crate) fn validate_image_name(name: &str) -> Result<(), InvalidName> {
    if is_label_value(name) {
        return Ok(());
    }
    let is_schematic_id = name.len() == 64 && name.bytes().all(|digit| digit.is_ascii_hexdigit());
    let reason = if is_schematic_id {
        "is the ID of a Talos schematic, not of a Hetzner image"
    } else {
        "is neither a valid image name nor a valid label value"
    };
    Err(InvalidName {
        cause: format!("imageName cannot match any image: the value {reason}"),
        fix: format!(
            "upload the image as a snapshot, label it {IMAGE_LABEL}=<short name>, and set imageName to that name or \
             to the snapshot's ID"
        ),
    })
}
