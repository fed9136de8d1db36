//! Finds the status leaves that controllers wrote during a run.

use std::collections::{BTreeMap, BTreeSet};

use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_kube_client::Transport;
use capyard_simulation::{SimulationState, Simulator, Store};
use futures::TryStreamExt;
use http::Request;
use serde_json::Value;

use super::leaf::{UPSTREAM_SCHEME, get_kind_label};

/// Leaf names, such as `Machine status.addresses[].type`.
pub(super) type LeafNames = BTreeSet<String>;

/// Adds to `written_leaves` the status leaves that changed since `before`. During a run, only
/// controllers write to the management cluster.
pub(super) fn record_status_writes(
    before: &Store,
    state: &SimulationState,
    written_leaves: &mut LeafNames,
) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        // A watch replays every write, including values that were overwritten before the run ended.
        let server = Simulator::new(state.clone(), |_, _| {}).create_transport();
        for definition in UPSTREAM_SCHEME.definitions() {
            let kind = &definition.kind;
            let schema = &definition.schema()["properties"]["status"];
            let name = format!("{} status", get_kind_label(definition));
            let get_uid = |object: &Value| as_str_or_empty(&object["metadata"]["uid"]).to_owned();
            let mut statuses = BTreeMap::from_iter(
                before
                    .list_by_kind(kind)
                    .map(|object| (get_uid(object), object["status"].clone())),
            );
            let query = format!(
                "watch=true&timeoutSeconds=1&resourceVersion={}",
                before.resource_version()
            );
            let request = Request::get(format!(
                "/apis/{}/{}?{query}",
                kind.api_version(),
                kind.plural
            ));
            let response = server
                .send(request.body(Vec::new()).unwrap())
                .await
                .unwrap();
            assert_eq!(
                response.status(),
                200,
                "resourceVersion {} was compacted",
                before.resource_version()
            );
            for line in response.into_body().try_collect::<Vec<_>>().await.unwrap() {
                let mut object = serde_json::from_slice::<Value>(&line).unwrap()["object"].take();
                let status = statuses.entry(get_uid(&object)).or_default();
                collect_changed_leaves(&name, schema, status, &object["status"], written_leaves);
                *status = object["status"].take();
            }
        }
    });
}

/// Adds to `changed_leaves` the leaves under `name` that differ between `before` and `after`. Zero
/// values are skipped, because a required field has one even if no controller sets it.
pub(super) fn collect_changed_leaves(
    name: &str,
    schema: &Value,
    before: &Value,
    after: &Value,
    changed_leaves: &mut LeafNames,
) {
    if before == after {
        return;
    }
    let fields = after.as_object().into_iter().flatten();
    if let Some(item_schema) = schema.get("items") {
        for (index, item) in iter_items(after).enumerate() {
            collect_changed_leaves(
                &format!("{name}[]"),
                item_schema,
                &before[index],
                item,
                changed_leaves,
            );
        }
    } else if let Some(entry_schema) = schema.get("additionalProperties") {
        for (key, value) in fields {
            collect_changed_leaves(
                &format!("{name}{{}}"),
                entry_schema,
                &before[key],
                value,
                changed_leaves,
            );
        }
    } else if let Some(field_schemas) = schema.get("properties") {
        for (key, value) in fields {
            collect_changed_leaves(
                &format!("{name}.{key}"),
                &field_schemas[key],
                &before[key],
                value,
                changed_leaves,
            );
        }
    } else if !(after.is_null() || *after == "" || *after == 0 || *after == false) {
        changed_leaves.insert(name.into());
    }
}
