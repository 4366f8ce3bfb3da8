//! What can go wrong with a history.

use std::{fmt::Display, io};

use tablecast::model::Version;
use tablecast_bucket::ErrorKind;
use tablecast_protocol::Problem;

/// The result of reading or writing a history.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or write a history.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store failed.
    #[error(transparent)]
    Bucket(#[from] tablecast_bucket::Error),
    /// A download broke off, or a temporary file could not be written.
    #[error("a delta segment could not be transferred: {0}")]
    Transfer(io::Error),
    /// An object is not what its name or a manifest says. Reading it again will not help.
    #[error("{key} in the bucket is damaged: {cause}")]
    Damaged {
        /// The object.
        key: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The prefix is another dataset's.
    #[error(
        "{url} belongs to {owner}; choose another prefix, or delete its owner.json to take it over"
    )]
    Taken {
        /// The prefix.
        url: String,
        /// Whose it is.
        owner: String,
    },
    /// The bucket cannot give this version, or has none at all.
    #[error("{}", match .0 {
        Some(version) => format!("the bucket has no version {version}; see `tablecast versions`"),
        None => "the bucket has no snapshot; check bucket.url, or wait for the first".into(),
    })]
    NoSuchVersion(Option<Version>),
}

impl Error {
    /// Says that an object cannot be used.
    pub fn damaged(key: &str, cause: impl Display) -> Self {
        Self::Damaged { key: key.into(), cause: cause.to_string() }
    }

    /// A constant that names the kind of failure, fit for a condition's reason.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Bucket(error) => match error.kind() {
                ErrorKind::Configuration => "InvalidBucket",
                ErrorKind::NoSuchBucket => "BucketNotFound",
                ErrorKind::Access => "BucketAccessDenied",
                ErrorKind::Unavailable => "BucketUnavailable",
            },
            Self::Transfer(_) => "BucketUnavailable",
            Self::Damaged { .. } => "DamagedObject",
            Self::Taken { .. } => "BucketTaken",
            Self::NoSuchVersion(_) => "VersionNotFound",
        }
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self::new(error.reason(), error.to_string())
    }
}

/// `None` in place of damage, for a caller that can do without the object.
pub(crate) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged { .. }) => Ok(None),
        result => result.map(Some),
    }
}
