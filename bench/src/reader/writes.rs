//! Applying changes, and what that does to readers and to the volume's size.

use std::hint::black_box;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;
use tablecast::Dataset;

use super::Stores;
use super::data::{IntKey, Keys, Product, random_keys};
use super::gets::REQUEST;
use super::peers::{self, Lmdb};
use crate::measure::{Clock, quantile, race};
use crate::report::{self, peer};

/// The updates in one transaction.
const TRANSACTION: usize = 100;

fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e6
}

pub fn apply<K: Keys>(stores: &Stores<K>) -> Result<()> {
    // Enough for every shard to be compacted about once in each round.
    let count = (stores.rows as usize / 10).max(100_000);
    let (lmdb, mut ours) = (stores.lmdb()?, stores.ours(false)?);
    let mut rng = Rng::with_seed(1);
    let numbers: Vec<_> =
        (0..count * (stores.rounds() + 1)).map(|_| rng.u64(..stores.rows)).collect();
    let encoded: Vec<_> =
        numbers.iter().map(|&number| ours.next_update(number).as_slice().to_vec()).collect();
    let entry = |(&number, change)| {
        (K::key(2 * number), Lmdb::value(&Product::updated(number, stores.options.wide, change)))
    };
    let entries: Vec<_> = numbers.iter().zip(0..).map(entry).collect();
    let mut in_ours = |round| {
        encoded[round * count..][..count]
            .chunks(TRANSACTION)
            .try_for_each(|rows| ours.apply(rows))
            .map(|()| 0)
    };
    let mut in_lmdb = |round| {
        for entries in entries[round * count..][..count].chunks(TRANSACTION) {
            let mut transaction = lmdb.env.write_txn()?;
            for (key, value) in entries {
                K::with_bytes(key, |key| lmdb.table.put(&mut transaction, key, value))?;
            }
            transaction.commit()?;
        }
        Ok(0)
    };
    let [ours, lmdb] = race(Clock::Thread, stores.rounds(), count, [&mut in_ours, &mut in_lmdb])?;
    report::row("a random update", "ns", ours, &[peer("LMDB", lmdb).target(3.0)]);
    Ok(())
}

/// Prints the p99.9 of `get` in a copy with integer keys. The first get of each request also pays
/// for its view.
pub fn print_tail(directory: &Path, rows: u64) -> Result<()> {
    let (dataset, keys) = (Dataset::open(directory)?, random_keys::<IntKey>(rows, 1_000_000, true));
    let price = dataset.view()?.table("products")?.column::<i64>("price")?;
    let mut times = vec![1.0; 3 * keys.len()];
    for (keys, times) in keys.chunks(REQUEST).cycle().zip(times.chunks_mut(REQUEST)) {
        let mut start = Instant::now();
        let view = dataset.view()?;
        let table = view.table("products")?;
        for (key, time) in keys.iter().zip(times) {
            black_box(table.get(key)?.map(|row| row.get(&price)).transpose()?);
            let previous = std::mem::replace(&mut start, Instant::now());
            *time = (start - previous).as_nanos() as f64;
        }
    }
    // The first pass warms up.
    println!("{}", quantile(&mut times[keys.len()..], 0.999));
    Ok(())
}

pub fn tail<K: Keys>(stores: &Stores<K>) -> Result<()> {
    // In one process, the writer's mappings would interrupt the reader, as a sidecar's cannot.
    let measure = |dataset: &Dataset| {
        let mut reader = Command::new(std::env::current_exe()?);
        let output = reader
            .args(["reader", "--rows", &stores.rows.to_string(), "--tail-of"])
            .arg(dataset.directory())
            .stderr(Stdio::inherit())
            .output()?;
        Ok(String::from_utf8(output.stdout)?.trim().parse::<f64>()?)
    };
    let mut ours = stores.ours(false)?;
    let (mut idle, mut busy) = (Vec::new(), Vec::new());
    for _ in 0..stores.rounds() {
        idle.push(measure(&ours.dataset)?);
        busy.push(ours.while_writing(1 << 30, measure)?);
    }
    report::row(
        "p99.9 of get during compaction",
        "ns",
        quantile(&mut busy, 0.5),
        &[peer("idle", quantile(&mut idle, 0.5)).target(0.5)],
    );
    Ok(())
}

pub fn load<K: Keys>(stores: &Stores<K>) -> Result<()> {
    let ours = stores.ours(false)?;
    report::row(
        "building shards, a row",
        "ns",
        ours.build_nanoseconds as f64 / stores.rows as f64,
        &[],
    );
    let view = ours.dataset.view()?;
    let [verify] =
        race(Clock::Thread, 1, stores.rows as usize, [&mut |_| Ok(view.verify().map(|()| 0)?)])?;
    report::row("verifying, a row", "ns", verify, &[]);
    Ok(())
}

pub fn size<K: Keys>(stores: &Stores<K>) -> Result<()> {
    let sqlite = peers::sqlite::<K>(stores.directory.path(), stores.rows, stores.options.wide)?;
    let sqlite: i64 = sqlite.query_row(
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        [],
        |row| row.get(0),
    )?;
    let hash_map = stores.hash_map();
    let hash_map =
        hash_map.allocation_size() + hash_map.values().map(Product::owned_bytes).sum::<usize>();
    let peers = [
        peer("SQLite", megabytes(sqlite as u64)).target(1.0),
        peer("hashbrown", megabytes(hash_map as u64)).target(3.0),
    ];
    report::row("size", "MB", megabytes(stores.ours(false)?.volume.bytes()), &peers);
    Ok(())
}

pub fn peak<K: Keys>(stores: &Stores<K>) -> Result<()> {
    let mut ours = stores.ours(false)?;
    let mut numbers: Vec<_> = (0..stores.rows).collect();
    Rng::with_seed(1).shuffle(&mut numbers);
    let mut peak = 0;
    for numbers in numbers.chunks(TRANSACTION) {
        for &number in numbers {
            let row = ours.next_update(number);
            ours.volume.update(0, None, &row)?;
            peak = peak.max(ours.volume.bytes());
        }
        ours.apply(&[])?;
    }
    report::row(
        "peak while all is rewritten",
        "MB",
        megabytes(peak),
        &[peer("settled", megabytes(ours.volume.bytes())).target(0.8)],
    );
    Ok(())
}
