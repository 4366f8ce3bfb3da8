//! Why a replica could not move on.

use tablecast::model::Version;
use tablecast_protocol::{delta::MalformedFrame, reason};

/// The result of loading or applying.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a replica could not move on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bucket failed, or an object is damaged.
    #[error(transparent)]
    History(#[from] tablecast_history::Error),
    /// The volume is full or failed.
    #[error(transparent)]
    Volume(tablecast_volume::Error),
    /// A change does not fit the copy, so one of them is wrong.
    #[error("{0}")]
    Inconsistent(String),
    /// The bucket cannot give this version, or has none at all.
    #[error("{}", match .0 {
        Some(version) => format!("the bucket has no version {version}; see `tablecast versions`"),
        None => "the bucket has no snapshot; check bucket.url, or wait for the first".into(),
    })]
    NoSuchVersion(Option<Version>),
}

impl Error {
    /// A constant that names the kind of failure.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::History(error) => error.reason(),
            Self::Volume(tablecast_volume::Error::Full { .. }) => "VolumeFull",
            Self::Volume(_) => "VolumeFailed",
            Self::Inconsistent(_) => reason::DRIFT,
            Self::NoSuchVersion(_) => "VersionNotFound",
        }
    }

    /// Whether something in the bucket is missing or unusable for good.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::History(tablecast_history::Error::Damaged { .. }))
    }
}

impl From<tablecast_volume::Error> for Error {
    fn from(error: tablecast_volume::Error) -> Self {
        use tablecast_volume::Error::{Damaged, Drift};
        match error {
            Drift { .. } | Damaged => Self::Inconsistent(error.to_string()),
            other => Self::Volume(other),
        }
    }
}

impl From<MalformedFrame> for Error {
    fn from(error: MalformedFrame) -> Self {
        Self::Inconsistent(error.to_string())
    }
}
