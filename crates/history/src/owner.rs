//! The marker that keeps a second install from writing over a prefix.

use std::{env, fmt};

use serde::{Deserialize, Serialize};
use tablecast_postgres::{Names, Source};
use tablecast_spec::ReplicatedDataset;

use crate::{Error, History, Result};

const KEY: &str = "owner.json";

/// One dataset of one install.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    name: String,
    /// Without the operator a name says too little: staging's file may be a copy of production's.
    database: Option<String>,
}

impl Owner {
    /// The operator's name for the dataset, with its cluster and namespace, or else its own.
    pub fn of(dataset: &ReplicatedDataset, source: Option<&Source>) -> Self {
        match env::var(tablecast_spec::env::OWNER) {
            Ok(name) => Self { name, database: None },
            Err(_) => Self { name: dataset.name().into(), database: source.map(Source::address) },
        }
    }

    /// What the dataset's slot and publication are called.
    pub fn names(&self, dataset: &ReplicatedDataset) -> Names {
        Names::new(dataset.name(), &self.name, &dataset.spec.bucket.url)
    }

    fn may_be(&self, other: &Self) -> bool {
        self.name == other.name && (self.database.is_none() || self.database == other.database)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the dataset {}", self.name)?;
        self.database.iter().try_for_each(|database| write!(f, " of {database}"))
    }
}

impl History {
    /// Fails if the prefix is someone else's, and tells whether it is already `owner`'s.
    pub async fn check_owner(&self, owner: &Owner) -> Result<bool> {
        match self.get_json::<Owner>(KEY).await? {
            Some(other) if !owner.may_be(&other) => {
                Err(Error::Taken { url: self.bucket.url().into(), owner: other.to_string() })
            }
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
