//! Lists the objects of a set of CRDs.

use std::collections::BTreeMap;

use capyard_api::crd::list_versions_with_flag;
use capyard_kube_client::{ApiError, KubeClient, ListParams};
use serde_json::Value;

use crate::raw_object::get_name;

/// Objects by the name of their CRD.
pub(super) type Inventory = BTreeMap<String, Vec<Value>>;

/// Lists the objects of `crds` in their storage version, which needs no conversion webhook. A CRD
/// without objects is omitted.
pub(super) async fn read_inventory(
    api: &KubeClient,
    crds: impl IntoIterator<Item = &Value>,
) -> Result<Inventory, ApiError> {
    let mut inventory = Inventory::new();
    for crd in crds {
        for kind in list_versions_with_flag(crd, "storage") {
            inventory.insert(
                get_name(crd).into(),
                api.list_with_type_meta(&ListParams::all(kind)).await?,
            );
        }
    }
    inventory.retain(|_, objects| !objects.is_empty());
    Ok(inventory)
}
