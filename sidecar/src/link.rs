//! The way to the relay.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use tablecast_protocol::RelayClient;

/// Where the relay is, and how to trust it and be trusted.
#[derive(Clone, Debug, clap::Args)]
pub struct RelayLink {
    /// The relay's URL
    #[arg(long, value_name = "URL")]
    pub relay: String,
    /// Trust only this PEM certificate authority for the relay
    #[arg(long, value_name = "FILE")]
    pub relay_ca: Option<PathBuf>,
    /// A file with the dataset's token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

impl RelayLink {
    /// A client with the files as they are now, since either may have been rotated.
    pub fn client(&self) -> Result<RelayClient> {
        let read = |path: &PathBuf| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let ca = self.relay_ca.as_ref().map(read).transpose()?;
        let token = self.token_file.as_ref().map(read).transpose()?;
        RelayClient::new(&self.relay, ca.as_deref().map(str::as_bytes), token.as_deref(), None)
    }
}
