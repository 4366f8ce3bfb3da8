//! The operator's Prometheus metrics. Only the leader has those of datasets.

use std::{collections::BTreeSet, sync::atomic::AtomicU64, time::Duration};

use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use tablecast_spec::DatasetStatus;

use crate::plan::job::{Run, State};

const SECONDS: [f64; 10] = [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2.0, 10.0, 60.0];
const KINDS: [&str; 2] = ["incremental", "full"];
const OUTCOMES: [&str; 2] = ["failed", "succeeded"];

type Labels = Vec<(&'static str, String)>;

/// Clones share their figures.
#[derive(Clone, Default)]
pub struct Metrics {
    pub leading: Gauge,
    pub passes: Timings,
    pub admissions: Timings,
    conditions: Family<Labels, Gauge>,
    jobs: Family<Labels, Counter>,
    job_seconds: Family<Labels, Gauge<f64, AtomicU64>>,
}

/// How long something took, by its outcome.
#[derive(Clone)]
pub struct Timings(Family<[(&'static str, &'static str); 1], Histogram>);

impl Default for Timings {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(SECONDS)))
    }
}

impl Timings {
    pub fn record(&self, succeeded: bool, time: Duration) {
        let outcome = [("outcome", OUTCOMES[usize::from(succeeded)])];
        self.0.get_or_create(&outcome).observe(time.as_secs_f64());
    }
}

impl Metrics {
    pub fn registry(&self) -> Registry {
        let Self { leading, passes, admissions, conditions, jobs, job_seconds } = self.clone();
        let mut registry = Registry::with_prefix("tablecast");
        registry.register("operator_leading", "Whether this replica runs the controller", leading);
        registry.register("operator_pass_seconds", "Passes over a dataset", passes.0);
        registry.register("operator_admission_seconds", "Reviews of a pod", admissions.0);
        registry.register("dataset_condition", "The conditions in a dataset's status", conditions);
        registry.register("snapshot_jobs", "Snapshot Jobs that ended", jobs);
        registry.register("snapshot_job_seconds", "How long the last good Job took", job_seconds);
        registry
    }
}

/// One dataset's series, which go when this is dropped.
pub struct DatasetSeries {
    metrics: Metrics,
    dataset: Labels,
    conditions: Vec<Labels>,
    /// The Jobs that had ended at the last look. Those of the first look were another leader's.
    ended: Option<BTreeSet<(String, Timestamp)>>,
}

impl DatasetSeries {
    pub fn new(metrics: &Metrics, namespace: &str, name: &str) -> Self {
        let dataset = vec![("namespace", namespace.into()), ("dataset", name.into())];
        let series = Self { metrics: metrics.clone(), dataset, conditions: vec![], ended: None };
        // `increase` misses the step with which a counter appears.
        series.job_labels().for_each(|labels| drop(metrics.jobs.get_or_create(&labels)));
        series
    }

    pub fn show(&mut self, status: &DatasetStatus) {
        let conditions = status.conditions.iter().map(|it| {
            self.labels([("type", &it.type_), ("status", &it.status), ("reason", &it.reason)])
        });
        let conditions: Vec<_> = conditions.collect();
        for labels in &conditions {
            self.metrics.conditions.get_or_create(labels).set(1);
        }
        for labels in self.conditions.iter().filter(|old| !conditions.contains(old)) {
            self.metrics.conditions.remove(labels);
        }
        self.conditions = conditions;
    }

    pub fn count(&mut self, runs: &[Run]) {
        let mut ended = BTreeSet::new();
        for run in runs {
            let (end, succeeded) = match run.state {
                State::Succeeded(end) => (end, true),
                State::Failed(end, _) => (end, false),
                _ => continue,
            };
            let job = (run.name.clone(), run.created);
            if self.ended.as_ref().is_some_and(|counted| !counted.contains(&job)) {
                let kind = ("kind", KINDS[usize::from(run.attempt.full)]);
                let outcome = ("outcome", OUTCOMES[usize::from(succeeded)]);
                self.metrics.jobs.get_or_create(&self.labels([kind, outcome])).inc();
                if succeeded {
                    let seconds = end.duration_since(run.created).as_secs_f64();
                    self.metrics.job_seconds.get_or_create(&self.labels([kind])).set(seconds);
                }
            }
            ended.insert(job);
        }
        self.ended = Some(ended);
    }

    fn labels<const N: usize>(&self, more: [(&'static str, &str); N]) -> Labels {
        let more = more.map(|(name, value)| (name, value.to_owned()));
        self.dataset.iter().cloned().chain(more).collect()
    }

    fn job_labels(&self) -> impl Iterator<Item = Labels> {
        let of_kind = |kind| OUTCOMES.map(|it| self.labels([("kind", kind), ("outcome", it)]));
        KINDS.into_iter().flat_map(of_kind)
    }
}

impl Drop for DatasetSeries {
    fn drop(&mut self) {
        self.show(&DatasetStatus::default());
        for labels in self.job_labels() {
            self.metrics.jobs.remove(&labels);
        }
        for kind in KINDS {
            self.metrics.job_seconds.remove(&self.labels([("kind", kind)]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::job::Attempt;

    #[test]
    fn a_job_is_counted_once_and_a_dataset_that_goes_leaves_no_series() {
        let metrics = Metrics::default();
        let scrape = || {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &metrics.registry()).unwrap();
            text
        };
        let run = |name: &str, state| Run {
            name: name.into(),
            created: Timestamp::UNIX_EPOCH,
            attempt: Attempt::default(),
            state,
        };
        let done = || State::Succeeded(Timestamp::from_second(9).unwrap());
        let mut series = DatasetSeries::new(&metrics, "shop", "catalog");
        series.count(&[run("earlier", done()), run("new", State::Running)]);
        series.count(&[run("earlier", done()), run("new", done())]);
        series.count(&[run("new", done())]);
        let labels = r#"namespace="shop",dataset="catalog",kind="incremental""#;
        for expected in [
            format!("jobs_total{{{labels},outcome=\"succeeded\"}} 1\n"),
            format!("jobs_total{{{labels},outcome=\"failed\"}} 0\n"),
            format!("job_seconds{{{labels}}} 9.0\n"),
        ] {
            assert!(scrape().contains(&expected), "{}", scrape());
        }
        drop(series);
        assert!(!scrape().contains("catalog"));
    }
}
