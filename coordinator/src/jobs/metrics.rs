//! The coordinator's Prometheus metrics. They outlive any one term as leader.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use deltasplit_proto::{JobState, SyncStatus};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type BySync = Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>>;

const SYNC_GAUGES: [(&str, &str); 4] = [
    ("sync_lag_versions", "Commits of the source that the target lacks"),
    ("sync_lag_seconds", "The age of the oldest of those"),
    ("sync_failures", "Batches that have failed in a row"),
    ("sync_retention_at_risk", "1 if the source's retention is about to overtake the sync"),
];

#[derive(Clone, Default)]
pub struct Metrics {
    pub(crate) leader: Gauge,
    pub(crate) workers: Gauge,
    pub(crate) active_jobs: Gauge,
    ended_jobs: Family<[(&'static str, &'static str); 1], Counter>,
    pub(crate) splits: Counter,
    pub(crate) retries: Counter,
    pub(crate) rows: Counter,
    pub(crate) streamed_bytes: Counter,
    pub(crate) relayed_bytes: Counter,
    /// In the order of `SYNC_GAUGES`.
    syncs: [BySync; 4],
    /// The syncs that have those gauges.
    sync_names: Arc<Mutex<Vec<String>>>,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let metrics = self.clone();
        registry.register("leader", "1 while this coordinator leads", metrics.leader);
        for ((name, help), gauges) in SYNC_GAUGES.into_iter().zip(metrics.syncs) {
            registry.register(name, help, gauges);
        }
        registry.register("workers", "Workers in the cluster", metrics.workers);
        registry.register("jobs_active", "Jobs queued or running", metrics.active_jobs);
        registry.register("jobs_ended", "Jobs that have ended, by state", metrics.ended_jobs);
        registry.register("splits", "Splits completed", metrics.splits);
        registry.register("split_retries", "Attempts that failed or were taken over", metrics.retries);
        registry.register("rows", "Rows passed to clients or staged by winning attempts", metrics.rows);
        registry.register("streamed_bytes", "Bytes passed to clients", metrics.streamed_bytes);
        registry.register(
            "flight_relayed_bytes",
            "Bytes of rows relayed from workers over Flight",
            metrics.relayed_bytes,
        );
    }

    /// A sync's only warning here must be that of the retention.
    pub(crate) fn show_syncs(&self, syncs: &[SyncStatus]) {
        let names = syncs.iter().map(|sync| sync.name.clone()).collect();
        let before = std::mem::replace(&mut *self.sync_names.lock().expect("not poisoned"), names);
        for gone in before.into_iter().filter(|name| syncs.iter().all(|sync| sync.name != *name)) {
            self.syncs.iter().for_each(|gauges| _ = gauges.remove(&[("sync", gone.clone())]));
        }
        for sync in syncs {
            let lag = [sync.lag_versions.map(|versions| versions as f64), sync.lag_seconds];
            let values = lag.into_iter().chain([Some(sync.failures.into()), Some(sync.warnings.len() as f64)]);
            for (gauges, value) in self.syncs.iter().zip(values) {
                value.into_iter().for_each(|value| _ = gauges.get_or_create(&[("sync", sync.name.clone())]).set(value));
            }
        }
    }

    pub(crate) fn job_ended(&self, state: JobState) {
        self.ended_jobs.get_or_create(&[("state", state.name())]).inc();
    }
}
