//! The phase of a move. It is stored in a ConfigMap on the source, so that a single write decides
//! which management cluster owns the objects.

use capyard_api::Resource;
use capyard_api::builtin::ConfigMap;
use capyard_kube_client::{KubeClient, ObjectRef};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Result, TransferError};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Phase {
    /// Both sides are paused, and the move can be committed or aborted.
    Copying,
    /// The destination has every object, and the source must never reconcile them again.
    Committed,
    /// The source is resuming its objects, and the destination's copies are being deleted.
    Aborting,
}

/// The parsed journal, as it was last read or written.
pub(crate) struct Journal {
    pub phase: Phase,
    /// The ID of the destination management cluster.
    pub destination: String,
    config_map: Value,
}

fn get_journal_target() -> ObjectRef {
    ObjectRef::new(ConfigMap::KIND, "kube-system", "capyard-move")
}

impl Journal {
    fn from_config_map(config_map: Value) -> Result<Self> {
        let data = &config_map["data"];
        match (
            Phase::deserialize(&data["phase"]),
            data["destination"].as_str(),
        ) {
            (Ok(phase), Some(destination)) if data["format"] == "1" => Ok(Self {
                phase,
                destination: destination.into(),
                config_map,
            }),
            _ => Err(TransferError::UnknownJournal),
        }
    }

    /// Returns `None` if no move is in progress.
    pub(crate) async fn read(api: &KubeClient) -> Result<Option<Self>> {
        let config_map = api
            .get(&get_journal_target())
            .await
            .map_err(TransferError::from_api("read the move journal"))?;
        config_map.map(Self::from_config_map).transpose()
    }

    pub(crate) async fn create(api: &KubeClient, destination: &str, phase: Phase) -> Result<Self> {
        let ObjectRef {
            namespace, name, ..
        } = get_journal_target();
        let config_map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "namespace": namespace, "name": name },
            "data": { "format": "1", "phase": phase, "destination": destination },
        });
        let result = api.create(&get_journal_target(), &config_map).await;
        Self::from_config_map(result.map_err(TransferError::from_api("create the move journal"))?)
    }

    /// Stores `phase` with a compare-and-swap on the resource version. The field `after` changes
    /// that version even if the phase is the same. So of two concurrent processes only one commits,
    /// and a move is never both committed and aborted.
    pub(crate) async fn set_phase(&self, api: &KubeClient, phase: Phase) -> Result<Self> {
        let version = &self.config_map["metadata"]["resourceVersion"];
        let patch = json!({ "metadata": { "resourceVersion": version }, "data": { "phase": phase, "after": version } });
        let result = api.merge_patch(&get_journal_target(), "", &patch).await;
        Self::from_config_map(result.map_err(TransferError::from_api("update the move journal"))?)
    }

    pub(crate) async fn delete(self, api: &KubeClient) -> Result<()> {
        let uid = self.config_map["metadata"]["uid"]
            .as_str()
            .unwrap_or_default();
        api.delete(&get_journal_target(), uid)
            .await
            .map(drop)
            .map_err(TransferError::from_api("delete the move journal"))
    }
}
