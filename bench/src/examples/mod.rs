//! The examples, beside the same services on other stores.

mod generated;
mod product_card;
mod warehouse;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::report;

#[derive(Parser)]
pub struct Options {
    /// The size of each dataset.
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(10_000..=12_000_000))]
    rows: u64,
    /// What to measure; everything by default.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Example>,
    /// Where the files go.
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// Each figure is the median of this many rounds.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Example {
    ProductCard,
    Warehouse,
}

pub fn run(options: &Options) -> Result<()> {
    report::heading(&format!("The examples, on {} rows", options.rows));
    let mut examples = Example::value_variants().to_vec();
    examples.retain(|example| options.only.is_empty() || options.only.contains(example));
    examples.into_iter().try_for_each(|example| {
        let folder = tempfile::Builder::new().prefix("tablecast-bench").tempdir_in(&options.dir)?;
        let run = match example {
            Example::ProductCard => product_card::run,
            Example::Warehouse => warehouse::run,
        };
        run(folder.path(), options.rows, options.rounds.into())
    })
}
