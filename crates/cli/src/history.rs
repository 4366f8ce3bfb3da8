//! Commands that need only the bucket: `pull`, `versions` and `diff`.

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tablecast::{Dataset, Version, View};
use tablecast_history::History;
use tablecast_protocol::SnapshotKind;
use tablecast_replica::Replica;
use tablecast_volume::{Options, Volume};
use tempfile::TempDir;

use crate::{
    dataset_file::DatasetFile,
    fleet::{Found, Whereabouts},
    output,
};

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
        let history = History::open(&self.dataset.read()?.spec.bucket).await?;
        restore(&history, self.version, &self.dir).await?.seal()?;
        let version = Dataset::open(&self.dir)?.view()?.version();
        output::print_text(format!("{version}\n"))
    }
}

/// List the bucket's snapshots and each epoch's last version, newest first.
#[derive(clap::Args)]
pub struct Versions {
    /// The dataset's name, unless there is one only or -f gives it
    #[arg(value_name = "DATASET")]
    name: Option<String>,
    /// Also list the last version of every delta segment.
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

impl Versions {
    pub async fn run(self) -> Result<()> {
        let history = match self.whereabouts.find(self.name.as_deref()).await? {
            Found::InFile(dataset) => History::open(&dataset.spec.bucket).await?,
            Found::OnCluster(found) => {
                let words = ["versions"].into_iter().chain(self.all.then_some("--all"));
                return found.show(&words.map(String::from).collect::<Vec<_>>()).await;
            }
        };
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
        output::print_text(text)
    }
}

/// Print how two versions differ: counts for each table, then the rows.
#[derive(clap::Args)]
#[command(override_usage = "tablecast diff [OPTIONS] [DATASET] <OLD> <NEW>")]
pub struct Diff {
    /// The dataset's name, unless there is one only or -f gives it; then two versions
    #[arg(value_name = "DATASET, OLD, NEW", num_args = 0..=3)]
    words: Vec<String>,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

impl Diff {
    pub async fn run(self) -> Result<()> {
        let (name, versions) = self.whereabouts.split(&self.words)?;
        let [old, new] = versions[..] else {
            bail!("give two versions, as `tablecast versions` prints them");
        };
        let history = match self.whereabouts.find(name).await? {
            Found::InFile(dataset) => History::open(&dataset.spec.bucket).await?,
            Found::OnCluster(found) => {
                return found.show(&["diff".into(), old.to_string(), new.to_string()]).await;
            }
        };
        let scratch =
            TempDir::with_prefix("tablecast-diff-").context("cannot make a directory in TMPDIR")?;
        let view_at = async |version, name: &str| -> Result<View> {
            let directory = scratch.path().join(name);
            restore(&history, Some(version), &directory).await?;
            Ok(Dataset::open(directory)?.view()?)
        };
        let (old, new) = (view_at(old, "old").await?, view_at(new, "new").await?);
        // The views keep their files mapped, and nothing is left if a pager is interrupted.
        drop(scratch);
        output::print_changes(&old, &new)
    }
}
