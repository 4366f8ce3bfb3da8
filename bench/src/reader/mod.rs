//! The volume and its reader, beside LMDB, SQLite and an in-process hash map.

pub mod data;
mod gets;
pub mod ours;
pub mod peers;
mod scans;
mod writes;

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tempfile::TempDir;

use crate::report;
use data::{CompositeKey, IntKey, Keys, TextKey, UuidKey};
pub use gets::REQUEST;
use ours::Ours;
use peers::{Lmdb, Products};

#[derive(Parser)]
pub struct Options {
    /// The table's size.
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(10_000..=1_000_000_000))]
    rows: u64,
    /// What to measure; everything by default.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Work>,
    /// The kinds of key.
    #[arg(long, value_delimiter = ',', default_value = "int,uuid,text,composite")]
    key: Vec<KeyKind>,
    /// Rows of 30 columns instead of 6.
    #[arg(long)]
    wide: bool,
    /// Where the files go: a disk, or a tmpfs such as /dev/shm for `medium: Memory`.
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// Each figure is the median of this many rounds.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Makes this process the reader that `tail` starts.
    #[arg(long, hide = true)]
    tail_of: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum KeyKind {
    Int,
    Uuid,
    Text,
    Composite,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Work {
    /// Hits, misses and batches.
    Get,
    /// Gets in a table of 10,000 rows.
    Small,
    /// 200 rows by prefix (composite keys).
    Prefix,
    /// Rows by secondary index (integer keys).
    Index,
    /// Taking a view (integer keys).
    View,
    /// The tail of get during compaction (integer keys).
    Tail,
    /// Building shards from columns, and verifying them.
    Load,
    /// Random updates.
    Apply,
    /// The size of the files.
    Size,
    /// The peak size while every row is rewritten (integer keys).
    Peak,
}

/// One table, loaded into each store when that is first needed.
struct Stores<'a, K: Keys> {
    options: &'a Options,
    rows: u64,
    lmdb: OnceCell<Lmdb>,
    hash_map: OnceCell<Products<K>>,
    directory: TempDir,
}

impl<'a, K: Keys> Stores<'a, K> {
    fn new(options: &'a Options, rows: u64) -> Result<Self> {
        let directory =
            tempfile::Builder::new().prefix("tablecast-bench").tempdir_in(&options.dir)?;
        Ok(Self { options, rows, lmdb: OnceCell::new(), hash_map: OnceCell::new(), directory })
    }

    fn rounds(&self) -> usize {
        self.options.rounds.into()
    }

    fn ours(&self, indexed: bool) -> Result<Ours<K>> {
        Ours::load(self.directory.path(), self.rows, self.options.wide, indexed)
    }

    fn lmdb(&self) -> Result<&Lmdb> {
        match self.lmdb.get() {
            Some(lmdb) => Ok(lmdb),
            None => Lmdb::load::<K>(self.directory.path(), self.rows, self.options.wide)
                .map(|lmdb| self.lmdb.get_or_init(|| lmdb)),
        }
    }

    fn hash_map(&self) -> &Products<K> {
        self.hash_map.get_or_init(|| peers::hash_map::<K>(self.rows, self.options.wide))
    }
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(directory) = &options.tail_of {
        return writes::print_tail(directory, options.rows);
    }
    options.key.iter().try_for_each(|&kind| match kind {
        KeyKind::Int => run_with::<IntKey>(options, kind),
        KeyKind::Uuid => run_with::<UuidKey>(options, kind),
        KeyKind::Text => run_with::<TextKey>(options, kind),
        KeyKind::Composite => run_with::<CompositeKey>(options, kind),
    })
}

fn run_with<K: Keys>(options: &Options, kind: KeyKind) -> Result<()> {
    let stores = Stores::<K>::new(options, options.rows)?;
    let mut works = Work::value_variants().to_vec();
    works.retain(|work| options.only.is_empty() || options.only.contains(work));
    works.retain(|work| match work {
        Work::Prefix => kind == KeyKind::Composite,
        Work::Index | Work::View | Work::Tail | Work::Peak => kind == KeyKind::Int,
        _ => true,
    });
    if works.is_empty() {
        return Ok(());
    }
    let width = if options.wide { "wide" } else { "narrow" };
    report::heading(&format!(
        "{} {width} rows with {} keys, in {}",
        options.rows,
        K::NAME,
        options.dir.display()
    ));
    works.into_iter().try_for_each(|work| match work {
        Work::Get => gets::large(&stores),
        Work::Small => gets::small(&Stores::<K>::new(options, 10_000)?),
        Work::Prefix => scans::prefix(&stores),
        Work::Index => scans::index(&stores),
        Work::View => gets::view(&Stores::<K>::new(options, 10_000)?),
        Work::Tail => writes::tail(&stores),
        Work::Load => writes::load(&stores),
        Work::Apply => writes::apply(&stores),
        Work::Size => writes::size(&stores),
        Work::Peak => writes::peak(&stores),
    })
}
