//! Keeps a fleet up to date with one watch for each kind.

use std::time::Duration;

use anyhow::Result;
use capyard_api::Kind;
use capyard_kube_client::{ApiError, KubeClient, ListParams, WatchEvent, Watcher};
use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use tokio::time::{Instant, sleep, timeout_at};

use super::discovery::discover_kinds;
use super::store::Fleet;

/// Watch events within this interval of the first one are applied as one batch.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(100);
/// The maximum wait for a watch event, so that callers can redraw and check their timeouts.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(500);

type EventStream = BoxStream<'static, (Kind, Result<WatchEvent, ApiError>)>;

/// A fleet and the watches that update it.
pub struct FleetWatcher {
    /// The objects as of the last call to [`Self::wait_for_update`].
    pub fleet: Fleet,
    /// The error of the latest watch event. While it is set, `fleet` may be stale.
    pub last_error: Option<ApiError>,
    events: SelectAll<EventStream>,
}

impl FleetWatcher {
    /// Lists the fleet, and creates a watch for each kind.
    pub async fn start(api: &KubeClient) -> Result<Self> {
        let events = discover_kinds(api)
            .await?
            .into_iter()
            .map(|kind| watch_kind(api, kind))
            .collect();
        Ok(Self {
            fleet: Fleet::read(api).await?,
            last_error: None,
            events,
        })
    }

    /// Applies the next batch of watch events. Returns after one second if there is none.
    pub async fn wait_for_update(&mut self) {
        let mut deadline = Instant::now() + IDLE_TIMEOUT;
        while let Ok(Some((kind, event))) = timeout_at(deadline, self.events.next()).await {
            deadline = deadline.min(Instant::now() + DEBOUNCE_INTERVAL);
            self.last_error = event.as_ref().err().cloned();
            match event {
                Ok(WatchEvent::Listed(list)) => self.fleet.replace_kind(&kind, list.items),
                Ok(WatchEvent::Applied(object)) => self.fleet.insert(&kind, object),
                Ok(WatchEvent::Deleted(object)) => self.fleet.remove(&kind, object),
                Err(_) => {}
            }
            if Instant::now() >= deadline {
                return;
            }
        }
    }
}

/// Returns an endless stream of the watch events of `kind`, which retries after each error.
fn watch_kind(api: &KubeClient, kind: Kind) -> EventStream {
    let watch = Watcher::new(api.clone(), ListParams::all(kind.clone()));
    let events = stream::unfold((watch, Duration::ZERO), async |(mut watch, delay)| {
        sleep(delay).await;
        let event = watch.next().await;
        let delay = if event.is_ok() {
            Duration::ZERO
        } else {
            RETRY_DELAY
        };
        Some((event, (watch, delay)))
    });
    events.map(move |event| (kind.clone(), event)).boxed()
}
