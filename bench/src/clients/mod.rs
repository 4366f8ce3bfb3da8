//! The clients in other languages, beside Rust and beside what their users would pick instead.

mod native;
mod python;
mod remote;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tablecast::{Dataset, Timestamp};
use tempfile::TempDir;

use crate::measure::{Clock, race};
use crate::reader::REQUEST;
use crate::reader::data::{IntKey, random_keys};
use crate::reader::ours::Ours;
use crate::report;
use remote::Remote;

/// The keys of one round.
const GETS: usize = 400_000;

#[derive(Parser)]
pub struct Options {
    /// The table's size.
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1000..=1_000_000_000))]
    rows: u64,
    /// What to measure; everything by default.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Language>,
    /// Where the files go.
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// Each figure is the median of this many rounds.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Language {
    Go,
    Java,
    Rust,
    Python,
}

/// The reader suite's table of products, and random keys of its rows.
///
/// Every contender takes a view for each [`REQUEST`] keys, reads `price` and `updated_at`, and adds
/// up the prices and the timestamps' microseconds of the second.
struct Stage {
    rounds: usize,
    dataset: Dataset,
    keys: Vec<i64>,
    scratch: TempDir,
}

impl Stage {
    /// Starts a program with two more arguments: the copy's directory, and a file with the keys as
    /// little-endian 64-bit numbers.
    fn remote(&self, command: &mut Command) -> Result<Remote> {
        let keys = self.scratch.path().join("keys");
        std::fs::write(&keys, Vec::from_iter(self.keys.iter().flat_map(|key| key.to_le_bytes())))?;
        Remote::start(command.arg(self.dataset.directory()).arg(keys))
    }

    /// One round of `get` and two fields in Rust, for a race.
    fn rust(&self, round: usize) -> Result<i64> {
        let view = self.dataset.view()?;
        let price = view.table("products")?.column::<i64>("price")?;
        let updated_at = view.table("products")?.column::<Timestamp>("updated_at")?;
        let mut total = 0;
        for keys in self.keys[round * GETS..][..GETS].chunks(REQUEST) {
            let view = self.dataset.view()?;
            let products = view.table("products")?;
            for &key in keys {
                if let Some(row) = products.get(key)? {
                    total += row.get(&price)? + row.get(&updated_at)?.micros % 1_000_000;
                }
            }
        }
        Ok(total)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("tablecast-bench").tempdir_in(&options.dir)?;
    let ours = Ours::<IntKey>::load(scratch.path(), options.rows, false, false)?;
    let rounds = usize::from(options.rounds);
    let keys = random_keys::<IntKey>(options.rows, GETS * (rounds + 1), true);
    let stage = Stage { rounds, dataset: ours.dataset.clone(), keys, scratch };
    report::heading(&format!("The clients, on {} narrow rows with integer keys", options.rows));
    let mut languages = Language::value_variants().to_vec();
    languages.retain(|language| options.only.is_empty() || options.only.contains(language));
    languages.into_iter().try_for_each(|language| match language {
        Language::Go => native::go(&stage),
        Language::Java => native::java(&stage),
        Language::Rust => rust(&stage),
        Language::Python => python::run(&stage),
    })
}

fn rust(stage: &Stage) -> Result<()> {
    let [ours] = race(Clock::Wall, stage.rounds, GETS, [&mut |round| stage.rust(round)])?;
    report::row("Rust: get and two fields", "ns", ours, &[]);
    Ok(())
}
