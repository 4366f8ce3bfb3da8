//! What the operator does for a resource, for a dataset that runs without one.

use anyhow::{Context, Result};
use tablecast_history::{History, Note, Owner};
use tablecast_postgres::Source;
use tablecast_protocol::Problem;

use crate::dataset_file::DatasetFile;

/// Ask the relay for a new epoch and a full snapshot. Pods get changes meanwhile.
#[derive(clap::Args)]
pub struct Rebuild {
    #[command(flatten)]
    dataset: DatasetFile,
}

impl Rebuild {
    pub async fn run(self) -> Result<()> {
        let (dataset, source) = (self.dataset.read()?, Source::from_env()?);
        let (history, owner) =
            (History::open(&dataset.spec.bucket).await?, Owner::of(&dataset, Some(&source)));
        history.check_owner(&owner).await?;
        let epoch =
            *history.epochs().await?.first().context("the bucket holds nothing to rebuild")?;
        history
            .add_note(epoch, Note::Rebuild, &Problem::new("Requested", "a rebuild was asked for"))
            .await?;
        if dataset.spec.source.capture == tablecast_spec::Capture::Logical {
            tablecast_postgres::nudge(&source, &owner.names(&dataset)).await?;
        }
        println!("asked the relay to replace the epoch {epoch}");
        Ok(())
    }
}

/// Drop the dataset's slot, and its publication unless that was supplied. Stop its relay first.
#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    dataset: DatasetFile,
}

impl Remove {
    pub async fn run(self) -> Result<()> {
        let (dataset, source) = (self.dataset.read()?, Source::from_env()?);
        let names = Owner::of(&dataset, Some(&source)).names(&dataset);
        tablecast_postgres::remove(&source, &names).await?;
        println!(
            "the database has no slot or publication {} now; the bucket is as it was",
            names.slot()
        );
        Ok(())
    }
}
