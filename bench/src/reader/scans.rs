//! Rows by prefix and by secondary index.

use anyhow::Result;
use fastrand::Rng;
use rusqlite::ToSql;
use tablecast::{Column, Dataset, Key, Row};

use super::Stores;
use super::data::{self, GROUP, Keys, Product};
use super::gets::CHANGES_A_SECOND;
use super::peers::{self, Lmdb};
use crate::measure::{Clock, race};
use crate::report::{self, peer};

#[inline(always)]
fn total<'a>(
    rows: impl Iterator<Item = tablecast::Result<Row<'a>>>,
    price: &Column<i64>,
) -> Result<i64> {
    let mut total = 0;
    for row in rows {
        total += row?.get(price)?;
    }
    Ok(total)
}

/// The same random numbers for every contender in a round.
fn draws(round: usize, count: usize, below: u64) -> impl Iterator<Item = u64> {
    let mut rng = Rng::with_seed(round as u64);
    (0..count).map(move |_| rng.u64(..below))
}

pub fn prefix<K: Keys>(stores: &Stores<K>) -> Result<()> {
    const SCANS: usize = 20_000;
    let lmdb = stores.lmdb()?;
    let groups = |round| draws(round, SCANS, stores.rows / GROUP).map(|group| group as i64);
    stores.ours(false)?.while_writing(CHANGES_A_SECOND, |dataset| {
        let price = dataset.view()?.table("products")?.column("price")?;
        let mut ours = |round| {
            let view = dataset.view()?;
            let table = view.table("products")?;
            groups(round).map(|group| total(table.prefix((group,))?, &price)).sum()
        };
        let mut in_lmdb = |round| {
            let transaction = lmdb.env.read_txn()?;
            let scan = |group: i64| {
                lmdb.table
                    .prefix_iter(&transaction, &group.to_be_bytes())?
                    .map(|row| Ok(Lmdb::price(row?.1)))
                    .sum::<Result<i64>>()
            };
            groups(round).map(scan).sum()
        };
        let [ours, lmdb] = race(Clock::Thread, stores.rounds(), SCANS, [&mut ours, &mut in_lmdb])?;
        report::row("200 rows by prefix", "ns", ours, &[peer("LMDB", lmdb).target(2.0)]);
        Ok(())
    })
}

pub fn index<K: Keys>(stores: &Stores<K>) -> Result<()> {
    let sqlite = peers::sqlite::<K>(stores.directory.path(), stores.rows, stores.options.wide)?;
    sqlite.execute_batch(
        "CREATE INDEX by_sku ON products (sku); CREATE INDEX by_price ON products (price); BEGIN",
    )?;
    stores.ours(true)?.while_writing(CHANGES_A_SECOND, |dataset| {
        let skus = |round| draws(round, 100_000, stores.rows).map(data::sku).collect();
        let [ours, peers] = compare(stores.rounds(), dataset, &sqlite, "sku", skus)?;
        report::row("one row by index", "ns", ours, &[peer("SQLite", peers).target(2.0)]);
        let prices =
            |round| draws(round, 2000, Product::PRICES as u64).map(|price| price as i64).collect();
        let [ours, peers] = compare(stores.rounds(), dataset, &sqlite, "price", prices)?;
        let work = format!("about {} rows by index", stores.rows / Product::PRICES as u64);
        report::row(&work, "ns", ours, &[peer("SQLite", peers).target(2.0)]);
        Ok(())
    })
}

/// Finds rows by `column`, and reads the length of their titles, which the index lacks.
fn compare<V: Key + ToSql>(
    rounds: usize,
    dataset: &Dataset,
    sqlite: &rusqlite::Connection,
    column: &str,
    values: impl Fn(usize) -> Vec<V>,
) -> Result<[f64; 2]> {
    let values: Vec<_> = (0..=rounds).map(values).collect();
    let title = dataset.view()?.table("products")?.column::<&[u8]>("title")?;
    let mut ours = |round: usize| {
        let view = dataset.view()?;
        let index = view.table("products")?.index(&format!("by_{column}"))?;
        let find = |value| {
            index.get(value)?.map(|row| Ok(row?.get(&title)?.len() as i64)).sum::<Result<i64>>()
        };
        values[round].iter().map(find).sum()
    };
    let mut select = sqlite.prepare(&format!("SELECT title FROM products WHERE {column} = ?"))?;
    let mut in_sqlite = |round: usize| {
        let mut total = 0;
        for value in &values[round] {
            let mut rows = select.query([value])?;
            while let Some(row) = rows.next()? {
                total += row.get_ref(0)?.as_bytes()?.len() as i64;
            }
        }
        Ok(total)
    };
    race(Clock::Thread, rounds, values[0].len(), [&mut ours, &mut in_sqlite])
}
