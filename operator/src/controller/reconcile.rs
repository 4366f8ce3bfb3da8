//! One pass over a living dataset: set it up, ask its relay, tend its Jobs, report.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, PodTemplateSpec},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams},
    runtime::events::EventType,
};
use serde_json::json;
use tablecast_protocol::{Problem, RelayClient, RelayStatus};
use tablecast_spec::{DatasetStatus, ReplicatedDataset};

use super::{
    Context, Memory, datasets,
    provision::{Provisioned, failed, provision},
    removal,
};
use crate::plan::{
    job::{self, Run},
    names,
    reason::Reason,
    relay,
    schedule::{self, Step},
    secrets::short_digest,
    sizing,
    status::{self, Answer, Observation},
};

/// How often a dataset gets a pass, and how often its Secrets are read and its objects applied.
struct Pace {
    pass: Duration,
    provision: Duration,
}

const SETTLED_PACE: Pace =
    Pace { pass: Duration::from_secs(5), provision: Duration::from_secs(60) };
const EAGER_PACE: Pace = Pace { pass: Duration::from_secs(1), provision: Duration::from_secs(10) };
/// A dataset that is not ready is watched closely for this long. One that stays so may rest.
const EAGER_TIME: Duration = Duration::from_mins(2);
const RELAY_PATIENCE: Duration = Duration::from_secs(5);
const JOBS_KEPT: usize = 2;

/// Returns the pause before the next pass.
pub async fn pass(
    context: &Context,
    object: &DynamicObject,
    memory: &mut Memory,
) -> Result<Duration> {
    let old: DatasetStatus =
        serde_json::from_value(object.data["status"].clone()).unwrap_or_default();
    let seen = match ReplicatedDataset::from_value(&json!(object)) {
        Ok(dataset) => {
            removal::hold(context, object).await?;
            let fresh =
                memory.provisioned.take().filter(|last| last.time.elapsed() < pace(&old).provision);
            let provisioned = match fresh {
                Some(provisioned) => provisioned,
                None => provision(context, &dataset).await,
            };
            observe(context, object, &dataset, memory.provisioned.insert(provisioned)).await
        }
        Err(error) => {
            let problem = Reason::InvalidSpec.because(format!("{error:#}"));
            Observation { setup: Some(problem.clone()), relay: Err(problem), last_job: None }
        }
    };
    let new = status::next(&old, object.metadata.generation, &seen, Timestamp::now());
    if new != old {
        report(context, object, &old, &new).await?;
    }
    Ok(pace(&new).pass)
}

fn pace(status: &DatasetStatus) -> Pace {
    let settled = status.conditions.iter().any(|condition| {
        let waited = condition.last_transition_time.0 + EAGER_TIME < Timestamp::now();
        condition.type_ == "Ready" && (condition.status == "True" || waited)
    });
    if settled { SETTLED_PACE } else { EAGER_PACE }
}

async fn observe(
    context: &Context,
    object: &DynamicObject,
    dataset: &ReplicatedDataset,
    provisioned: &Provisioned,
) -> Observation {
    let relay = ask_relay(context, dataset, provisioned).await;
    let mut setup = provisioned.problem.clone();

    let pods = context.pods.state_filter(|pod| names::belongs(pod, dataset, job::COMPONENT));
    let jobs = context.jobs.state_filter(|job| names::belongs(job, dataset, job::COMPONENT));
    let mut runs: Vec<Run> = jobs
        .iter()
        .map(|job| Run::of(job, pods.iter().map(Arc::as_ref), Timestamp::now()))
        .collect();
    runs.sort_by_key(|run| (!run.has_ended(), run.attempt.number));
    if let (Ok(Answer { status, current: true, .. }), Some(template)) =
        (&relay, &provisioned.job_template)
        && status.capturing
    {
        setup = setup.or(tend_jobs(context, object, dataset, template, status, &runs).await.err());
    }
    Observation { setup, relay, last_job: runs.pop() }
}

/// Asks each pod, since the Service would reach a standby as often as the relay that captures.
async fn ask_relay(
    context: &Context,
    dataset: &ReplicatedDataset,
    provisioned: &Provisioned,
) -> Result<Answer, Problem> {
    let Some((authorities, token)) = &provisioned.relay_access else {
        return Err(provisioned
            .problem
            .clone()
            .unwrap_or_else(|| status::silence([].iter(), None)));
    };
    let url = names::relay_url(names::namespace(dataset), dataset.name());
    let ask = async |pod: &Pod, address| {
        let client = RelayClient::new(&url, Some(authorities), Some(token), Some(address))?;
        let status = tokio::time::timeout(RELAY_PATIENCE, client.status()).await??;
        anyhow::Ok(Answer {
            status,
            current: relay::is_current(pod, dataset),
            tables: sizing::tables_digest(dataset),
        })
    };
    let pods = context.pods.state_filter(|pod| {
        names::belongs(pod, dataset, relay::COMPONENT) && pod.metadata.deletion_timestamp.is_none()
    });
    let asked: Vec<_> = pods.iter().filter_map(|pod| Some(ask(pod, ready_address(pod)?))).collect();
    let outcomes = join_all(asked).await;
    let error = outcomes.iter().find_map(|outcome| outcome.as_ref().err());
    let error = error.map(|error| {
        format!(
            "the operator cannot reach port {} of the relay's pods: {error:#}",
            names::RELAY_PORT
        )
    });
    status::best_answer(outcomes.into_iter().flatten()).ok_or_else(|| {
        status::silence(pods.iter().map(Arc::as_ref), error.or(provisioned.relay_refusal.clone()))
    })
}

fn ready_address(pod: &Pod) -> Option<SocketAddr> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    Some(SocketAddr::new(status.pod_ip.as_ref()?.parse().ok()?, names::RELAY_PORT))
}

/// `runs` ends with the Job that has not ended, or else with the newest.
async fn tend_jobs(
    context: &Context,
    object: &DynamicObject,
    dataset: &ReplicatedDataset,
    template: &PodTemplateSpec,
    relay: &RelayStatus,
    runs: &[Run],
) -> Result<(), Problem> {
    let api = context.api::<Job>(names::namespace(dataset));
    let delete = async |run: &Run, params: DeleteParams| {
        let deleted = removal::unless_gone(api.delete(&run.name, &params).await);
        deleted.map_err(failed(format!("delete the Job {}", run.name)))
    };
    for run in runs.iter().rev().skip(JOBS_KEPT).collect::<Vec<_>>() {
        delete(run, DeleteParams::background()).await?;
    }
    let step = schedule::next_step(
        &dataset.spec.snapshot,
        &short_digest(template),
        relay,
        runs.last(),
        Timestamp::now(),
    );
    match (step, runs.last()) {
        (Step::Start(attempt), _) => {
            let job = job::plan(dataset, template, &attempt);
            match api.create(&PostParams::default(), &job).await {
                // The cache had not seen it yet.
                Err(kube::Error::Api(status)) if status.is_already_exists() => return Ok(()),
                created => created.map_err(failed(format!("create the Job {}", job.name_any())))?,
            };
            // Those that fold changes in run all day, and would drown the other events.
            if attempt.full {
                let started = Reason::SnapshotStarted
                    .because(format!("the Job {} reads the tables", job.name_any()));
                context.events.publish(object, EventType::Normal, &started).await;
            }
            Ok(())
        }
        // In the foreground, so that the Job is in sight for as long as its pod runs.
        (Step::Cancel, Some(run)) => delete(run, DeleteParams::foreground()).await,
        _ => Ok(()),
    }
}

async fn report(
    context: &Context,
    object: &DynamicObject,
    old: &DatasetStatus,
    new: &DatasetStatus,
) -> Result<()> {
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid()},
        {"op": "add", "path": "/status", "value": new},
    ]);
    let patch = Patch::Json::<()>(serde_json::from_value(operations)?);
    let api = datasets(context.client.clone(), Some(names::namespace(object)));
    api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await?;
    for (routine, news) in status::news(old, new) {
        context
            .events
            .publish(object, if routine { EventType::Normal } else { EventType::Warning }, &news)
            .await;
    }
    Ok(())
}
