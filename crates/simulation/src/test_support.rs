//! Methods that only tests call, to simulate a manager crash or a restore.

use serde_json::Value;

use crate::simulator::Simulator;
use crate::store::Store;

impl Simulator {
    /// Returns once `Faults::writes_until_kill` has reached 0. The caller must then drop the tokio
    /// runtime, which drops the manager.
    pub async fn wait_until_killed(&self) {
        self.kill_signal.wait_until_killed().await;
    }
}

impl Store {
    /// Changes the objects as a move or a restore does: removes each status, and replaces each UID
    /// and `creationTimestamp`. Closes all watches.
    pub fn simulate_restore(&mut self) {
        let timestamp = self.format_timestamp();
        for object in self.objects.values_mut().map(std::sync::Arc::make_mut) {
            if let Some(fields) = object.as_object_mut() {
                fields.remove("status");
            }
            let metadata = &mut object["metadata"];
            metadata["creationTimestamp"] = timestamp.clone();
            replace_uid(&mut metadata["uid"]);
            for owner in metadata
                .get_mut("ownerReferences")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                replace_uid(&mut owner["uid"]);
            }
        }
        self.close_watches();
    }
}

/// Derives the new UID from the old one, so that owner references still match.
fn replace_uid(uid: &mut Value) {
    *uid = format!("{}'", uid.as_str().unwrap_or_default()).into();
}
