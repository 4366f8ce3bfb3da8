//! The controller and the injection webhook.
//!
//! `plan` decides, with no I/O, what should exist and what the status says. `controller` reads and
//! writes the cluster around it, in the one replica that leads. `webhook` runs in every replica.

mod certificate;
mod controller;
mod leader;
mod plan;
mod webhook;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};

use leader::Election;
use plan::Image;
use webhook::Webhook;

/// The options of `tablecast operator`, which the Helm chart sets.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The name of the operator's Service, Deployment and account, and so of its Secret and Lease.
    #[arg(long)]
    name: String,
    /// The MutatingWebhookConfiguration whose certificate authority the operator keeps current.
    #[arg(long, value_name = "NAME")]
    webhook_configuration: String,
    /// The name of this replica.
    #[arg(long, env = tablecast_spec::env::POD_NAME)]
    pod_name: String,
    /// A namespace whose datasets to look after. By default, all.
    #[arg(long = "watch-namespace", value_name = "NAMESPACE")]
    watch_namespaces: Vec<String>,
    /// The ClusterRole that the operator has in those namespaces. It keeps it for as long as a
    /// dataset is there, so that it can drop the slot when the namespace is deleted.
    #[arg(long, value_name = "NAME")]
    keep_role: Option<String>,
    /// Where the webhook listens.
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:9443")]
    listen: SocketAddr,
    #[command(flatten)]
    image: Image,
}

/// Runs the operator until `stop` ends.
pub async fn run(args: Args, stop: impl Future<Output = ()>) -> Result<()> {
    let client = Client::try_default().await.context("cannot find a Kubernetes cluster")?;
    let system = Api::<Namespace>::all(client.clone()).get("kube-system").await;
    let cluster_id =
        system.context("cannot read the namespace kube-system")?.uid().unwrap_or_default();

    let webhook = Webhook::start(client.clone(), &args).await?;
    let election = Election::new(client.clone(), &args.name, &args.pod_name);
    let controller = election.lead(|| controller::run(&client, &args, &cluster_id));
    let work = async {
        tokio::select! {
            never = controller => match never {},
            () = stop => {}
        }
        election.resign().await;
    };
    webhook.serve_until(work).await
}

/// The label selector of a dataset's relays.
pub fn relay_selector(dataset: &str) -> String {
    let labels = plan::names::labels(dataset, plan::relay::COMPONENT);
    labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}

/// The status that a dataset would have if this were all that the operator saw of it.
pub fn status_of_relay(status: tablecast_protocol::RelayStatus) -> tablecast_spec::DatasetStatus {
    use plan::status::{Answer, Observation, next};
    let held_version = status.hold.as_ref().map(|hold| hold.version.to_string());
    let relay = Ok(Answer { status, current: true, tables: String::new() });
    let seen = Observation { setup: None, relay, last_job: None };
    tablecast_spec::DatasetStatus {
        held_version,
        ..next(&Default::default(), None, &seen, jiff::Timestamp::UNIX_EPOCH)
    }
}
