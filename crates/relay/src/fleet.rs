//! What the pods last said of themselves.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use tablecast::model::{Epoch, Version};
use tablecast_protocol::{PodReport, PodSummary};

pub(crate) const MAX_PODS: usize = 20_000;
/// Three missed reports.
const STALE_AFTER: Duration = Duration::from_secs(15);
const FORGET_AFTER: Duration = Duration::from_secs(120);
const LAGGARDS: usize = 10;

type Reports = HashMap<String, (PodReport, Instant)>;

#[derive(Default)]
pub(crate) struct Fleet(Mutex<Reports>);

impl Fleet {
    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.0.lock().expect("no holder of this lock panics")
    }

    /// Notes a report, unless it is from one pod too many.
    pub fn record(&self, report: PodReport) -> bool {
        let mut reports = self.reports();
        let fits = reports.len() < MAX_PODS || reports.contains_key(&report.name);
        if fits {
            reports.insert(report.name.clone(), (report, Instant::now()));
        }
        fits
    }

    pub fn forget(&self, name: &str) {
        self.reports().remove(name);
    }

    /// Whether a pod still serves this epoch.
    pub fn serves(&self, epoch: Epoch) -> bool {
        self.reports().values().any(|(report, _)| epoch_of(report) == Some(epoch))
    }

    /// A pod is current if it follows `epoch`, and both its data and its report are recent.
    pub fn summary(&self, epoch: Option<Epoch>) -> PodSummary {
        let mut reports = self.reports();
        reports.retain(|_, (_, received)| received.elapsed() < FORGET_AFTER);
        let mut summary = PodSummary { total: reports.len() as u32, ..PodSummary::default() };
        let mut stale = Vec::new();
        for (report, received) in reports.values() {
            let age =
                report.age_seconds.map(|age| age.saturating_add(received.elapsed().as_secs()));
            let is_recent = age.is_some_and(|age| age < STALE_AFTER.as_secs());
            if !is_recent || report.problem.is_some() || epoch_of(report) != epoch {
                stale.push((age, report));
            }
            summary.repairs = summary.repairs.saturating_add(report.repairs);
        }
        summary.stale = stale.len() as u32;
        summary.current = summary.total - summary.stale;
        summary.oldest_version =
            reports.values().filter_map(|(pod, _)| pod.version.as_ref()).min().cloned();
        stale.sort_by_key(|(age, report)| (Reverse(age.unwrap_or(u64::MAX)), &report.name));
        let aged =
            |&(age_seconds, report): &(_, &PodReport)| PodReport { age_seconds, ..report.clone() };
        summary.laggards = stale.iter().take(LAGGARDS).map(aged).collect();
        summary
    }
}

fn epoch_of(report: &PodReport) -> Option<Epoch> {
    Some(report.version.as_ref()?.parse::<Version>().ok()?.epoch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_data_an_old_epoch_or_no_copy_makes_a_pod_stale() {
        let version = |number| Version { epoch: Epoch { number, nonce: 0 }, position: 5 };
        let fleet = Fleet::default();
        for (name, epoch, age) in [
            ("fresh", Some(2), Some(1)),
            ("old", Some(2), Some(60)),
            ("behind", Some(1), Some(0)),
            ("new", None, None),
        ] {
            let version = epoch.map(|number| version(number).to_string());
            fleet.record(PodReport {
                name: name.into(),
                version,
                age_seconds: age,
                problem: None,
                repairs: 1,
            });
        }
        let summary = fleet.summary(Some(version(2).epoch));
        assert_eq!((summary.total, summary.current, summary.stale, summary.repairs), (4, 1, 3, 4));
        assert_eq!(summary.oldest_version, Some(version(1).to_string()));
        let laggards: Vec<_> = summary.laggards.iter().map(|pod| &pod.name).collect();
        assert_eq!(laggards, ["new", "old", "behind"]);
    }
}
