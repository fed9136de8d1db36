//! Applies capyard's own objects, and waits until their CRDs are served.

use std::time::Duration;

use capyard_api::Resource;
use capyard_api::builtin::CustomResourceDefinition;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    ApiError, ApplyOptions, FIELD_MANAGER, KubeClient, ObjectRef, StatusError, StorageMigration,
};

const MAX_CONCURRENCY: usize = 8;
const CRD_ESTABLISHED_TIMEOUT: Duration = Duration::from_secs(120);
const CRD_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Why [`KubeClient::install_objects`] failed.
#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    /// A request for `target` failed, or the API server rejected the names of the CRD `target`.
    #[error("cannot install {target}")]
    Request {
        target: Box<ObjectRef>,
        source: ApiError,
    },
    /// The CRD was stored, but the API server does not serve it.
    #[error("{0} is not Established after {seconds} s", seconds = CRD_ESTABLISHED_TIMEOUT.as_secs())]
    NotEstablished(Box<ObjectRef>),
}

impl InstallError {
    fn for_object(object: &Value, source: ApiError) -> Self {
        let target = Box::new(ObjectRef::from_json(object));
        Self::Request { target, source }
    }
}

/// The steps that remain after an object is applied.
struct RemainingWork<'a> {
    /// The object, if it is a CRD that is not `Established` yet.
    pending_crd: Option<&'a Value>,
    migration: Option<StorageMigration>,
}

impl KubeClient {
    /// Applies `object` as [`FIELD_MANAGER`], and returns it as stored.
    pub async fn install_object(&self, object: &Value) -> Result<Value, ApiError> {
        let options = ApplyOptions {
            field_manager: FIELD_MANAGER,
            ..Default::default()
        };
        self.apply(&ObjectRef::from_json(object), object, options)
            .await
    }

    /// Applies `objects` in order. Adjacent objects of one kind are applied concurrently, and CRDs
    /// are `Established` before the next kind is applied. Returns the migrations that the CRDs' stored
    /// objects need.
    pub async fn install_objects(
        &self,
        objects: &[Value],
    ) -> Result<Vec<StorageMigration>, InstallError> {
        let mut migrations = Vec::new();
        for same_kind in objects.chunk_by(|left, right| left["kind"] == right["kind"]) {
            let requests: Vec<_> = same_kind
                .iter()
                .map(|object| self.install_and_get_remaining_work(object))
                .collect();
            let remaining_work: Vec<_> = stream::iter(requests)
                .buffered(MAX_CONCURRENCY)
                .try_collect()
                .await?;
            // Each poll returns a whole CRD, so concurrent polls would take CPU time from the
            // controller that establishes them.
            for RemainingWork {
                pending_crd,
                migration,
            } in remaining_work
            {
                if let Some(crd) = pending_crd {
                    self.wait_until_established(crd).await?;
                }
                migrations.extend(migration);
            }
        }
        Ok(migrations)
    }

    async fn install_and_get_remaining_work<'a>(
        &self,
        object: &'a Value,
    ) -> Result<RemainingWork<'a>, InstallError> {
        let stored = self.install_object(object).await;
        let stored = stored.map_err(|error| InstallError::for_object(object, error))?;
        let is_pending = object["kind"] == *CustomResourceDefinition::KIND.name
            && find_condition(&stored, "Established", "True").is_none();
        Ok(RemainingWork {
            pending_crd: is_pending.then_some(object),
            migration: StorageMigration::from_crd(&stored),
        })
    }

    async fn wait_until_established(&self, crd: &Value) -> Result<(), InstallError> {
        let target = ObjectRef::from_json(crd);
        let to_install_error = |error| InstallError::for_object(crd, error);
        let started_at = Instant::now();
        while started_at.elapsed() < CRD_ESTABLISHED_TIMEOUT {
            let stored = self.get(&target).await.map_err(to_install_error)?;
            let stored = stored.unwrap_or_default();
            if find_condition(&stored, "Established", "True").is_some() {
                return Ok(());
            }
            if let Some(name_conflict) = find_condition(&stored, "NamesAccepted", "False") {
                let status = StatusError::from_status(409, name_conflict);
                return Err(to_install_error(ApiError::Status(status)));
            }
            sleep(CRD_POLL_INTERVAL).await;
        }
        Err(InstallError::NotEstablished(Box::new(target)))
    }
}

fn find_condition<'a>(crd: &'a Value, condition_type: &str, status: &str) -> Option<&'a Value> {
    crd["status"]["conditions"]
        .as_array()?
        .iter()
        .find(|condition| condition["type"] == condition_type && condition["status"] == status)
}
