//! Distinguishes a cluster from an earlier one of the same name, although a move or a restore
//! changes every UID.

use std::collections::{BTreeMap, BTreeSet};

use capyard_api::names::annotation::OWNER_ID;
use capyard_api::{Machine, Resource};

use crate::Snapshot;

/// The namespace and the name of a Cluster.
pub(crate) type ClusterKey<'a> = (&'a str, &'a str);

/// Returns the clusters that exist in both `backup` and `live`. Two clusters of the same name match
/// if they share a random identifier.
pub(crate) fn find_shared_clusters<'a>(
    backup: &'a Snapshot,
    live: &Snapshot,
) -> BTreeSet<ClusterKey<'a>> {
    let live_identifiers = collect_identifiers(live);
    let shared = collect_identifiers(backup)
        .into_iter()
        .filter(|(cluster, identifiers)| {
            live_identifiers
                .get(cluster)
                .is_some_and(|live| !live.is_disjoint(identifiers))
        });
    shared.map(|(cluster, _)| cluster).collect()
}

/// Collects each Cluster's UID, its infrastructure's owner IDs and its Machines' generated names.
fn collect_identifiers(snapshot: &Snapshot) -> BTreeMap<ClusterKey<'_>, BTreeSet<String>> {
    let mut identifiers = BTreeMap::from_iter(snapshot.list_clusters().map(|cluster| {
        let key = (
            cluster.target.namespace.as_str(),
            cluster.target.name.as_str(),
        );
        (key, BTreeSet::from([cluster.uid().to_owned()]))
    }));
    for item in snapshot
        .items
        .iter()
        .filter(|item| !item.is_secret_or_config_map())
    {
        let is_generated = item.is_kind(&Machine::KIND)
            && item
                .owner_references()
                .iter()
                .any(|owner| owner["controller"] == true);
        let provider_id = item.object["spec"]["providerID"]
            .as_str()
            .filter(|_| is_generated);
        let machine_id =
            provider_id.map(|provider_id| format!("{}@{provider_id}", item.target.name));
        let cluster_name = item.list_cluster_names().next();
        if let Some(known) = cluster_name
            .and_then(|name| identifiers.get_mut(&(item.target.namespace.as_str(), name)))
        {
            known.extend(
                machine_id
                    .into_iter()
                    .chain(item.get_annotation(OWNER_ID).map(Into::into)),
            );
        }
    }
    identifiers
}
