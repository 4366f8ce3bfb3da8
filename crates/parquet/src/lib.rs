//! Snapshot shards as Parquet files.
//!
//! - [`TableEncoder`] takes a table's rows in any order, and gives the files of the table and of
//!   its indexes.
//! - [`MapEncoder`] takes the rows of one table or index in key order.
//! - [`Codec`] turns one shard into one file, and back.
//!
//! Everything here blocks, and knows nothing of buckets or databases.

mod checksum;
mod codec;
mod encoder;
mod fields;
mod read;
mod sort;
mod write;

use std::{env, io};

pub use codec::Codec;
pub use encoder::{MapEncoder, SORT_BYTES, Shard, TableEncoder};
use parquet::errors::ParquetError;
pub use sort::Sorter;
use tablecast::model::row::Malformed;

/// Why rows could not be encoded or decoded. It holds no row.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Two rows have the same key.
    #[error("two rows have the same key; set keyColumns to columns that are unique")]
    DuplicateKey,
    /// A key or a row takes 4 GiB or more.
    #[error("a row takes 4 GiB or more; leave its largest columns out of `columns`")]
    RowTooLarge,
    /// A row's cells do not fit the schema.
    #[error("a row does not fit its table's columns")]
    WrongRow,
    /// The temporary file of a sort failed.
    #[error(
        "cannot sort in {directory}: {0}; make room there, or set TMPDIR",
        directory = env::temp_dir().display()
    )]
    Spill(io::Error),
    /// A file is not what [`Codec::encode`] wrote for this map.
    #[error("the Parquet file is damaged: {0}")]
    Damaged(&'static str),
    /// The Parquet library refused.
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::WrongRow
    }
}
