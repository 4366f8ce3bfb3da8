//! Commands for the person who looks after a dataset, on a cluster or from its file.

mod advice;
mod cluster;
mod pin;
mod report;
mod status;

use anyhow::{Result, ensure};
use tablecast::Version;
use tablecast_spec::ReplicatedDataset;

use crate::dataset_file::DatasetFile;
use cluster::ClusterOptions;
use cluster::OnCluster;
pub use pin::{Pin, Unpin};
pub use status::Status;

/// A dataset's file, or else how to reach its cluster.
#[derive(clap::Args)]
pub struct Whereabouts {
    #[command(flatten)]
    file: DatasetFile,
    #[command(flatten)]
    cluster: ClusterOptions,
}

/// A dataset that has been found.
pub enum Found {
    /// Its bucket is reached from here.
    InFile(Box<ReplicatedDataset>),
    /// Its bucket is reached through a relay's pod.
    OnCluster(Box<OnCluster>),
}

impl Whereabouts {
    pub async fn find(&self, name: Option<&str>) -> Result<Found> {
        if self.file.is_given() {
            ensure!(name.is_none(), "give a dataset's file or its name on the cluster, not both");
            return Ok(Found::InFile(self.file.read()?.into()));
        }
        Ok(Found::OnCluster(self.cluster.find(name).await?.into()))
    }

    /// Reads versions that may follow a dataset's name.
    pub fn split<'a>(&self, words: &'a [String]) -> Result<(Option<&'a str>, Vec<Version>)> {
        let name =
            words.first().filter(|word| !self.file.is_given() && word.parse::<Version>().is_err());
        let versions = words[name.iter().len()..].iter().map(|word| word.parse());
        Ok((name.map(String::as_str), versions.collect::<Result<_, _>>()?))
    }
}
