//! Counters for Prometheus. None of them tells one client from another.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::Service;

type Labelled = Family<Vec<(&'static str, String)>, Counter>;

pub struct Metrics {
    registry: Registry,
    requests: Labelled,
    jobs: Labelled,
    job_seconds: Histogram,
    key_loads: Counter,
    loaded_keys: Gauge,
    unfinished_jobs: Gauge,
    clients: Gauge,
    disk_bytes: Gauge,
}

fn registered<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("cer");
        let all = &mut registry;
        // From a millisecond to over an hour.
        let seconds = Histogram::new(exponential_buckets(1e-3, 4.0, 12));
        Self {
            requests: registered(all, "requests", "Requests that were answered", Family::default()),
            jobs: registered(all, "jobs", "Jobs that have ended", Family::default()),
            job_seconds: registered(
                all,
                "job_seconds",
                "The worker's time for a job, with the loading of its keys",
                seconds,
            ),
            key_loads: registered(all, "key_loads", "Times that keys were read from the disk", Counter::default()),
            loaded_keys: registered(all, "loaded_keys", "Clients whose keys are in memory", Gauge::default()),
            unfinished_jobs: registered(
                all,
                "unfinished_jobs",
                "Jobs that are arriving, waiting or running",
                Gauge::default(),
            ),
            clients: registered(all, "clients", "Clients that have anything on the disk", Gauge::default()),
            disk_bytes: registered(all, "disk_bytes", "Bytes of the state that are used or promised", Gauge::default()),
            registry,
        }
    }

    pub fn count_request(&self, method: &str, route: &str, status: u16) {
        let labels = vec![("method", method.into()), ("route", route.into()), ("status", status.to_string())];
        self.requests.get_or_create(&labels).inc();
    }

    pub fn count_job(&self, outcome: &str, seconds: f64) {
        self.jobs.get_or_create(&vec![("outcome", outcome.into())]).inc();
        self.job_seconds.observe(seconds);
    }

    /// So many clients' keys are now in memory.
    pub fn count_load(&self, loaded: usize) {
        self.key_loads.inc();
        self.loaded_keys.set(loaded as i64);
    }

    pub fn text(&self, service: &Service) -> String {
        self.unfinished_jobs.set(service.places.used() as i64);
        self.clients.set(service.store.clients() as i64);
        self.disk_bytes.set(service.store.disk.used() as i64);
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}
