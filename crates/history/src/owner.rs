//! The marker that keeps a second install from writing over a prefix.

use serde::{Deserialize, Serialize};
use tablecast_postgres::Names;
use tablecast_spec::ReplicatedDataset;

use crate::{Error, History, Result};

const KEY: &str = "owner.json";

/// One dataset of one install.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    owner: String,
}

impl Owner {
    /// The operator names the cluster and the namespace too; without it the dataset's name must do.
    pub fn of(dataset: &ReplicatedDataset) -> Self {
        let owner = std::env::var(tablecast_spec::env::OWNER);
        Self {
            owner: owner.unwrap_or_else(|_| dataset.name().into()),
        }
    }

    /// What the dataset's slot and publication are called.
    pub fn names(&self, dataset: &ReplicatedDataset) -> Names {
        Names::new(dataset.name(), &self.owner, &dataset.spec.bucket.url)
    }
}

impl History {
    /// Fails if the prefix is someone else's, and tells whether it is already `owner`'s.
    pub async fn check_owner(&self, owner: &Owner) -> Result<bool> {
        match self.get_json::<Owner>(KEY).await? {
            Some(other) if other != *owner => Err(Error::Taken {
                url: self.bucket.url().into(),
                owner: other.owner,
            }),
            found => Ok(found.is_some()),
        }
    }

    /// Marks the prefix as `owner`'s, unless it is someone else's.
    pub async fn claim(&self, owner: &Owner) -> Result<()> {
        if !self.check_owner(owner).await? {
            self.put_json(KEY, owner).await?;
            // Of two first claims, the later write wins.
            self.check_owner(owner).await?;
        }
        Ok(())
    }
}
