//! The Prometheus metrics of this process.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type LabelledFamily<const LABEL_COUNT: usize, M> = Family<[(&'static str, String); LABEL_COUNT], M>;

static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

struct Metrics {
    reconciles: LabelledFamily<2, Counter>,
    durations: LabelledFamily<1, Histogram>,
    compute_seconds: Counter<f64, AtomicU64>,
    queue_depth: LabelledFamily<1, Gauge>,
    blockers: LabelledFamily<1, Gauge>,
    stopped_controllers: LabelledFamily<1, Gauge>,
    provider_calls: LabelledFamily<2, Counter>,
    certificate_expiries: LabelledFamily<3, Gauge>,
    leader: Gauge,
}

impl Metrics {
    fn new() -> Self {
        Self {
            reconciles: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 8))
            }),
            compute_seconds: Counter::default(),
            queue_depth: Family::default(),
            blockers: Family::default(),
            stopped_controllers: Family::default(),
            provider_calls: Family::default(),
            certificate_expiries: Family::default(),
            leader: Gauge::default(),
        }
    }
}

/// Encodes all metrics in the OpenMetrics text format.
pub fn encode_metrics() -> String {
    let metrics = &*METRICS;
    let mut registry = Registry::with_prefix("capyard");
    registry.register(
        "reconciles",
        "Reconciles, by kind and result",
        metrics.reconciles.clone(),
    );
    registry.register(
        "reconcile_duration_seconds",
        "Duration of a reconcile, including its writes",
        metrics.durations.clone(),
    );
    registry.register(
        "deciding_seconds",
        "Time spent in reconcilers, which run sequentially",
        metrics.compute_seconds.clone(),
    );
    registry.register(
        "queue_depth",
        "Objects that are queued or being reconciled",
        metrics.queue_depth.clone(),
    );
    registry.register(
        "blockers",
        "Objects that are blocked",
        metrics.blockers.clone(),
    );
    registry.register(
        "controllers_stopped",
        "Controllers that lack a permission",
        metrics.stopped_controllers.clone(),
    );
    registry.register(
        "provider_calls",
        "Requests to a provider's API, by HTTP status",
        metrics.provider_calls.clone(),
    );
    registry.register(
        "certificate_expiry_timestamp_seconds",
        "When a certificate expires",
        metrics.certificate_expiries.clone(),
    );
    registry.register(
        "leader",
        "Whether this process runs the controllers",
        metrics.leader.clone(),
    );
    let task_count = tokio::runtime::Handle::try_current()
        .map_or(0, |runtime| runtime.metrics().num_alive_tasks());
    registry.register(
        "tasks",
        "Live tasks for watches, queries, timers and connections",
        ConstGauge::new(task_count as u64),
    );
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

pub(crate) fn record_reconcile(kind: &str, result: &str, duration: Duration) {
    METRICS
        .reconciles
        .get_or_create(&[("kind", kind.into()), ("result", result.into())])
        .inc();
    METRICS
        .durations
        .get_or_create(&[("kind", kind.into())])
        .observe(duration.as_secs_f64());
}

pub(crate) fn record_compute_time(duration: Duration) {
    METRICS.compute_seconds.inc_by(duration.as_secs_f64());
}

/// Counts one request to the API of `provider`. `status` is `None` if no response arrived.
pub fn record_provider_request(provider: &str, status: Option<u16>) {
    let status = status.map_or_else(|| "none".into(), |status| status.to_string());
    METRICS
        .provider_calls
        .get_or_create(&[("provider", provider.into()), ("status", status)])
        .inc();
}

/// A contribution to a gauge.
#[derive(Clone, PartialEq)]
pub enum GaugeSample {
    /// This process runs the controllers.
    Leader,
    /// An object of `kind` is queued or being reconciled.
    Queued { kind: String },
    /// An object has a blocker with `code`.
    Blocked { code: String },
    /// The controller of `kind` lacks an RBAC permission.
    ControllerStopped { kind: String },
    /// The `certificate` of the object `name` in `namespace` expires at `expires_at`.
    CertificateExpiry {
        namespace: String,
        name: String,
        certificate: &'static str,
        expires_at: Timestamp,
    },
}

/// Removes its sample from the metrics when dropped, so that no gauge outlives its object or its
/// manager.
pub struct GaugeGuard(GaugeSample);

impl GaugeSample {
    /// Adds this sample to its gauge until the returned guard is dropped.
    pub fn record(self) -> GaugeGuard {
        self.update_gauge(1);
        GaugeGuard(self)
    }

    /// `delta` is 1 to add the sample and -1 to remove it.
    fn update_gauge(&self, delta: i64) {
        match self {
            Self::Leader => {
                METRICS.leader.inc_by(delta);
            }
            Self::Queued { kind } => {
                METRICS
                    .queue_depth
                    .get_or_create(&[("kind", kind.clone())])
                    .inc_by(delta);
            }
            Self::Blocked { code } => {
                METRICS
                    .blockers
                    .get_or_create(&[("code", code.clone())])
                    .inc_by(delta);
            }
            Self::ControllerStopped { kind } => {
                METRICS
                    .stopped_controllers
                    .get_or_create(&[("kind", kind.clone())])
                    .inc_by(delta);
            }
            Self::CertificateExpiry {
                namespace,
                name,
                certificate,
                expires_at,
            } => {
                let labels = [
                    ("namespace", namespace.clone()),
                    ("name", name.clone()),
                    ("certificate", certificate.to_string()),
                ];
                if delta > 0 {
                    METRICS
                        .certificate_expiries
                        .get_or_create(&labels)
                        .set(expires_at.as_second());
                } else {
                    METRICS.certificate_expiries.remove(&labels);
                }
            }
        }
    }
}

impl GaugeGuard {
    /// Returns the recorded sample.
    pub fn sample(&self) -> &GaugeSample {
        &self.0
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.update_gauge(-1);
    }
}
