//! What can go wrong in the writer.

use std::io;
use std::path::{Path, PathBuf};

use tablecast::format::Damaged;

/// The result of a writer's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error. After one from a change or a publication, the working state may hold half a
/// transaction: call `discard` or `replace` before going on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A change or a shard contradicts the copy or its schema, so the copy has drifted.
    #[error("the copy of {table} has drifted: {mismatch}")]
    Drift {
        /// The table's name, or its number if there is no such table.
        table: String,
        /// The contradiction.
        mismatch: Mismatch,
    },
    /// The size budget or the file system has no room.
    #[error(
        "the volume is full: {used} bytes are in use, {held} of them in old files that readers hold, and {needed} more are needed"
    )]
    Full {
        /// What the volume's files take.
        used: u64,
        /// The part of `used` that comes free when readers drop their old views.
        held: u64,
        /// What did not fit.
        needed: u64,
    },
    /// A row takes more than the format's limit.
    #[error("a row of {table} takes more than 2 GB; leave its largest columns out")]
    RowTooLarge {
        /// The table's name.
        table: String,
    },
    /// Another writer has the directory.
    #[error("another process is writing to {}; stop it, or use another directory", .0.display())]
    Locked(PathBuf),
    /// The files no longer hold what was written.
    #[error("a file of the copy is damaged")]
    Damaged,
    /// A file could not be mapped again after it was written.
    #[error(transparent)]
    Read(#[from] tablecast::Error),
    /// The operating system refused something.
    #[error("cannot write {}: {error}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The refusal.
        error: io::Error,
    },
    /// The call makes no sense in this state.
    #[error("{0}")]
    Misuse(String),
}

/// How a change or a shard contradicts the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    /// An insert, or an update that moves a row, met a row under the new key.
    #[error("a row to be inserted exists already")]
    DuplicateKey,
    /// An update or a delete met no row.
    #[error("a row to be updated or deleted does not exist")]
    MissingKey,
    /// The cells are malformed, or not of the columns' number or types.
    #[error("a row does not fit the schema")]
    BadCells,
    /// A loaded shard's rows, or the shards themselves, do not ascend by key.
    #[error("loaded rows are not in key order")]
    Unordered,
    /// A loaded index has more or fewer rows than its table.
    #[error("a loaded index has another number of rows than its table")]
    IndexSize,
}

impl Mismatch {
    pub(crate) fn of(self, map: &tablecast::format::catalog::MapInfo) -> Error {
        Error::Drift { table: map.table().schema.name.to_string(), mismatch: self }
    }
}

impl From<Damaged> for Error {
    fn from(_: Damaged) -> Self {
        Self::Damaged
    }
}

impl Error {
    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        Self::Io { path: path.to_owned(), error }
    }
}
