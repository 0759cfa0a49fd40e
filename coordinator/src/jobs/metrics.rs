//! The coordinator's Prometheus metrics. They outlive any one term as leader.

use deltasplit_proto::JobState;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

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
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let metrics = self.clone();
        registry.register("leader", "1 while this coordinator leads", metrics.leader);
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

    pub(crate) fn job_ended(&self, state: JobState) {
        self.ended_jobs.get_or_create(&[("state", state.name())]).inc();
    }
}
