//! Keeps a volume current.
//!
//! The follower takes changes from the relay, and from the bucket whatever the relay no longer has.
//! It may be killed at any moment, so nothing here tidies up before it ends.

mod audit;
mod follower;
mod health;
mod link;
mod loader;

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use follower::Follower;
use health::Health;
pub use link::RelayLink;
use tablecast_history::History;
use tablecast_replica::Replica;
use tablecast_spec::{ByteSize, ReplicatedDataset};
use tablecast_volume::{Options, Volume};
use tokio::{runtime::Handle, task::spawn_blocking};

/// Where the copy goes.
#[derive(Clone, Debug, clap::Args)]
pub struct CopyOptions {
    /// The directory to keep the copy in
    #[arg(long, value_name = "DIR")]
    pub dir: PathBuf,
    /// Go stale rather than let the copy grow past this [default: localCopy.sizeLimit]
    #[arg(long, value_name = "BYTES")]
    pub size_limit: Option<ByteSize>,
    /// The name to report to the relay [default: the host name and the directory]
    #[arg(long, value_name = "POD", env = tablecast_spec::env::POD_NAME)]
    pub name: Option<String>,
}

/// A volume that has been opened, and does not follow yet.
pub struct Sidecar {
    follower: Follower,
    link: RelayLink,
    health: Arc<Health>,
}

impl Sidecar {
    /// Checks the settings and takes the directory, without using the network.
    pub async fn open(
        dataset: ReplicatedDataset,
        options: CopyOptions,
        link: RelayLink,
    ) -> Result<Self> {
        link.client()?;
        let history = History::open(&dataset.spec.bucket).await?;
        let budget = options.size_limit.or(dataset.spec.local_copy.size_limit).map(|limit| limit.0);
        let replica =
            Replica::new(Volume::open(&options.dir, Options { budget, ..Options::default() })?);
        let name = options.name.unwrap_or_else(|| {
            format!(
                "{}:{}",
                rustix::system::uname().nodename().to_string_lossy(),
                options.dir.display()
            )
        });
        let health = Arc::new(Health::new(name, replica.published()));
        let follower =
            Follower::new(dataset, options.dir, replica, history, link.clone(), health.clone());
        Ok(Self { follower, link, health })
    }

    /// Follows until `stop`, and then tells the relay that this pod has gone.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { follower, link, health } = self;
        // Applying blocks, for as long as a compaction takes.
        let following = spawn_blocking(|| Handle::current().block_on(follower.run()));
        tokio::select! {
            ended = following => match ended? {},
            never = health.report_to(&link) => match never {},
            () = stop => {
                health.leave(&link).await;
                Ok(())
            }
        }
    }
}
