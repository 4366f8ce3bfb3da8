//! Commands that need only the bucket: `pull`, `versions` and `diff`.

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tablecast::{Dataset, Version, View};
use tablecast_history::History;
use tablecast_protocol::SnapshotKind;
use tablecast_replica::Replica;
use tablecast_volume::{Options, Volume};
use tempfile::TempDir;

use crate::{dataset_file::DatasetFile, output};

async fn open(dataset: &DatasetFile) -> Result<History> {
    Ok(History::open(&dataset.read()?.spec.bucket).await?)
}

async fn restore(history: &History, version: Option<Version>, directory: &Path) -> Result<Volume> {
    let mut replica = Replica::new(Volume::open(directory, Options::default())?);
    replica.restore(history, version).await?;
    Ok(replica.into_volume())
}

/// Write one sealed copy from the bucket, for a laptop or a test fixture.
#[derive(clap::Args)]
pub struct Pull {
    #[command(flatten)]
    dataset: DatasetFile,
    /// The directory for the copy. A copy that is there is replaced.
    #[arg(long)]
    dir: PathBuf,
    /// The version to rebuild [default: the newest in the bucket]
    #[arg(long)]
    version: Option<Version>,
}

impl Pull {
    pub async fn run(self) -> Result<()> {
        let history = open(&self.dataset).await?;
        restore(&history, self.version, &self.dir).await?.seal()?;
        let version = Dataset::open(&self.dir)?.view()?.version();
        output::print(format!("{version}\n").as_bytes()).map(drop)
    }
}

/// List the bucket's snapshots and each epoch's last version, newest first.
#[derive(clap::Args)]
pub struct Versions {
    #[command(flatten)]
    dataset: DatasetFile,
    /// Also list the last version of every delta segment.
    #[arg(long)]
    all: bool,
}

impl Versions {
    pub async fn run(self) -> Result<()> {
        let history = open(&self.dataset).await?;
        let mut versions = BTreeMap::new();
        for epoch in history.epochs().await? {
            let manifests = history.manifests(epoch).await?;
            let from = match self.all {
                true => manifests.last(),
                false => manifests.first(),
            };
            let Some(from) = from.map(|name| name.version.position) else {
                continue;
            };
            let segments = history.segments(epoch, from).await?;
            let commits = segments.iter().rev().map(|segment| segment.last_commit);
            let listed = if self.all { usize::MAX } else { 1 };
            for commit in commits.filter(|commit| commit.position > from).take(listed) {
                let (position, time) = (commit.position, Timestamp::from_microsecond(commit.time)?);
                versions.insert(Version { epoch, position }, (time, "-"));
            }
            for name in manifests.iter().rev() {
                let kind = match name.kind {
                    SnapshotKind::Full => "full",
                    SnapshotKind::Incremental => "incremental",
                };
                versions.insert(name.version, (name.finished, kind));
            }
        }
        let mut text = format!("{:34}  {:20}  SNAPSHOT\n", "VERSION", "TIME");
        for (version, (time, kind)) in versions.iter().rev() {
            writeln!(text, "{version}  {time:.0}  {kind}")?;
        }
        output::print(text.as_bytes()).map(drop)
    }
}

/// Print how two versions differ: counts for each table, then the rows.
#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    dataset: DatasetFile,
    /// The version to compare from.
    old: Version,
    /// The version to compare to.
    new: Version,
}

impl Diff {
    pub async fn run(self) -> Result<()> {
        let history = open(&self.dataset).await?;
        let scratch =
            TempDir::with_prefix("tablecast-diff-").context("cannot make a directory in TMPDIR")?;
        let view_at = async |version, name: &str| -> Result<View> {
            let directory = scratch.path().join(name);
            restore(&history, Some(version), &directory).await?;
            Ok(Dataset::open(directory)?.view()?)
        };
        let (old, new) = (view_at(self.old, "old").await?, view_at(self.new, "new").await?);
        // The views keep their files mapped, and nothing is left if a pager is interrupted.
        drop(scratch);
        output::print_changes(&old, &new)
    }
}
