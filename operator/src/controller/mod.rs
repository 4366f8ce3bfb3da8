//! Watches datasets, and gives each a pass every few seconds.
//!
//! A dataset is read as plain JSON, so that one which does not parse holds up no other.

mod events;
mod provision;
mod reconcile;
mod removal;

use std::{
    collections::HashMap,
    fmt::Debug,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{batch::v1::Job, core::v1::Pod},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{self, Store},
        watcher,
    },
};
use serde::de::DeserializeOwned;
use tablecast_spec::{REBUILD_ANNOTATION, ReplicatedDataset};
use tokio::time::{Instant, timeout};
use tracing::{Instrument, info_span, warn};

use crate::{
    Args,
    plan::{Image, names, rights::Rights},
};
use events::Events;

const CONCURRENT_PASSES: u16 = 32;
const LONGEST_PASS: Duration = Duration::from_secs(60);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

struct Context {
    client: Client,
    image: Image,
    cluster_id: String,
    rights: Option<Rights>,
    events: Events,
    pods: Store<Pod>,
    jobs: Store<Job>,
    /// By namespace and name.
    memories: Mutex<HashMap<(String, String), Memory>>,
}

/// What a pass leaves for the next. It is dropped when the dataset is edited, and losing it costs
/// only some requests.
#[derive(Default)]
struct Memory {
    /// The uid, the generation, and the rebuild request.
    revision: (Option<String>, Option<i64>, Option<String>),
    next_pass: Option<Instant>,
    provisioned: Option<provision::Provisioned>,
    removal_began: Option<Instant>,
}

/// The datasets of one namespace, or of all.
pub fn datasets(client: Client, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &dataset_type()),
        None => Api::all_with(client, &dataset_type()),
    }
}

fn dataset_type() -> ApiResource {
    ApiResource::erase::<ReplicatedDataset>(&())
}

/// Looks after datasets until it is dropped.
pub async fn run(client: &Client, args: &Args, cluster_id: &str) {
    let mut scopes: Vec<_> = args.watch_namespaces.iter().map(|name| Some(name.as_str())).collect();
    if scopes.is_empty() {
        scopes.push(None);
    }
    join_all(scopes.into_iter().map(|scope| run_in(scope, client, args, cluster_id))).await;
}

async fn run_in(namespace: Option<&str>, client: &Client, args: &Args, cluster_id: &str) {
    let (pods, watch_pods) = cache(client, namespace);
    let (jobs, watch_jobs) = cache(client, namespace);
    let context = Arc::new(Context {
        client: client.clone(),
        image: args.image.clone(),
        cluster_id: cluster_id.into(),
        rights: args.keep_role.clone().map(|role| Rights {
            role,
            account: args.name.clone(),
            account_namespace: client.default_namespace().into(),
        }),
        events: Events::new(client, args),
        pods,
        jobs,
        memories: Mutex::default(),
    });
    let control = async {
        // An empty cache would say that no Job runs.
        let _ = tokio::join!(context.pods.wait_until_ready(), context.jobs.wait_until_ready());
        Controller::new_with(
            datasets(client.clone(), namespace),
            watcher::Config::default(),
            dataset_type(),
        )
        .with_config(controller::Config::default().concurrency(CONCURRENT_PASSES))
        .run(pass, |_, never, _| match *never {}, context.clone())
        .for_each_concurrent(None, async |outcome| match outcome {
            Ok(_) => {}
            // Each pass asks for another, so every dataset that is deleted ends up here.
            Err(controller::Error::ObjectNotFound(gone)) => {
                context.forget(gone.namespace.unwrap_or_default(), gone.name).await;
            }
            Err(error) => warn!("cannot watch datasets: {:#}", anyhow::Error::from(error)),
        })
        .await;
    };
    tokio::join!(watch_pods, watch_jobs, control);
}

/// A copy of the objects that the operator made, and the future that keeps it current.
fn cache<K>(
    client: &Client,
    namespace: Option<&str>,
) -> (Store<K>, impl Future<Output = ()> + use<K>)
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + 'static,
{
    let api = namespace
        .map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
    let (store, writer) = reflector::store();
    let watch = watcher(api, watcher::Config::default().labels(names::MANAGED))
        .default_backoff()
        .modify(|object: &mut K| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .for_each(async |event| {
            if let Err(error) = event {
                warn!("cannot watch {}: {error}", K::plural(&()));
            }
        });
    (store, watch)
}

async fn pass(
    object: Arc<DynamicObject>,
    context: Arc<Context>,
) -> Result<Action, std::convert::Infallible> {
    let key = (names::namespace(&*object).to_owned(), object.name_any());
    let revision = (
        object.uid(),
        object.metadata.generation,
        object.annotations().get(REBUILD_ANNOTATION).cloned(),
    );
    let earlier =
        context.memories.lock().unwrap().remove(&key).filter(|memory| memory.revision == revision);
    let mut memory = earlier.unwrap_or(Memory { revision, ..Memory::default() });

    // Each write of the status calls us again, and under load there is always news to write.
    let next_pass = match memory.next_pass.filter(|next| *next > Instant::now()) {
        Some(next) => next,
        None => {
            let work = async {
                match object.metadata.deletion_timestamp {
                    Some(_) => removal::pass(&context, &object, &mut memory).await,
                    None => reconcile::pass(&context, &object, &mut memory).await,
                }
            };
            let span = info_span!("pass", namespace = key.0, dataset = key.1);
            let outcome = timeout(LONGEST_PASS, work).instrument(span.clone()).await;
            let pause = outcome.map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| {
                warn!(parent: &span, "the pass failed: {error:#}");
                PAUSE_AFTER_ERROR
            });
            Instant::now() + pause
        }
    };
    memory.next_pass = Some(next_pass);
    context.memories.lock().unwrap().insert(key, memory);
    Ok(Action::requeue(next_pass - Instant::now()))
}

impl Context {
    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn forget(&self, namespace: String, name: String) {
        // Someone may have taken the dataset's finalizer off by hand.
        if let Err(error) = removal::release_remains(self, &namespace, &name).await {
            warn!(namespace, name, "cannot release what a deleted dataset held: {error:#}");
        }
        self.memories.lock().unwrap().remove(&(namespace, name));
    }
}
