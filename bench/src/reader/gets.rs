//! Rows by key, and the cost of a view.

use std::hint::black_box;

use anyhow::Result;
use tablecast::Dataset;

use super::Stores;
use super::data::{Keys, random_keys};
use super::peers::Lmdb;
use crate::measure::{Clock, race};
use crate::report::{self, peer};

pub const CHANGES_A_SECOND: u64 = 3000;
/// The gets of one request, which takes a view of its own.
pub const REQUEST: usize = 200;
const GETS: usize = 400_000;

/// Adds up prices. With `CHAINED`, the next key's address depends on the last price, so that no two
/// gets overlap.
#[inline(always)]
fn total<K, const CHAINED: bool>(
    keys: &[K],
    mut price: impl FnMut(&K) -> Result<i64>,
) -> Result<i64> {
    let zero = black_box(0);
    let (mut total, mut at) = (0, 0);
    while let Some(key) = keys.get(at) {
        let price = price(key)?;
        total += price;
        at += 1 + if CHAINED { price as usize & zero } else { 0 };
    }
    Ok(total)
}

/// Times ours, LMDB and the hash map.
fn compare<K: Keys, const CHAINED: bool>(
    stores: &Stores<K>,
    dataset: &Dataset,
    hits: bool,
    batched: bool,
) -> Result<[f64; 3]> {
    let keys = random_keys::<K>(stores.rows, GETS * (stores.rounds() + 1), hits);
    let keys = |round: usize| &keys[round * GETS..][..GETS];
    let (lmdb, hash_map) = (stores.lmdb()?, stores.hash_map());
    let price = dataset.view()?.table("products")?.column::<i64>("price")?;
    let mut ours = |round| {
        let serve = |keys: &[K::Key]| {
            let view = dataset.view()?;
            let table = view.table("products")?;
            if batched {
                return total::<_, false>(&table.get_many(keys)?, |row| {
                    Ok(row.map_or(Ok(0), |row| row.get(&price))?)
                });
            }
            total::<_, CHAINED>(
                keys,
                #[inline(always)]
                |key| match table.get(key)? {
                    Some(row) => Ok(row.get(&price)?),
                    None => Ok(0),
                },
            )
        };
        keys(round).chunks(REQUEST).map(serve).sum()
    };
    let mut in_lmdb = |round| {
        let transaction = lmdb.env.read_txn()?;
        total::<_, CHAINED>(keys(round), |key| {
            Ok(K::with_bytes(key, |key| lmdb.table.get(&transaction, key))?.map_or(0, Lmdb::price))
        })
    };
    let mut in_hash_map = |round| {
        total::<_, CHAINED>(keys(round), |key| {
            Ok(hash_map.get(key).map_or(0, |product| product.price))
        })
    };
    race(Clock::Thread, stores.rounds(), GETS, [&mut ours, &mut in_lmdb, &mut in_hash_map])
}

pub fn large<K: Keys>(stores: &Stores<K>) -> Result<()> {
    stores.lmdb()?;
    stores.hash_map();
    stores.ours(false)?.while_writing(CHANGES_A_SECOND, |dataset| {
        let [ours, lmdb, hash_map] = compare::<K, true>(stores, dataset, true, false)?;
        report::row(
            "get, each waiting on the last",
            "ns",
            ours,
            &[peer("LMDB", lmdb).target(2.5), peer("hashbrown", hash_map).target(1.0)],
        );
        let [ours, lmdb, hash_map] = compare::<K, false>(stores, dataset, false, false)?;
        report::row(
            "get of absent keys",
            "ns",
            ours,
            &[peer("LMDB", lmdb), peer("hashbrown", hash_map)],
        );
        let [ours, lmdb, hash_map] = compare::<K, false>(stores, dataset, true, true)?;
        report::row(
            "get_many of 200, a key",
            "ns",
            ours,
            &[peer("LMDB", lmdb).target(12.0), peer("hashbrown", hash_map).target(1.0)],
        );
        Ok(())
    })
}

pub fn small<K: Keys>(stores: &Stores<K>) -> Result<()> {
    stores.ours(false)?.while_writing(CHANGES_A_SECOND, |dataset| {
        let [ours, lmdb, hash_map] = compare::<K, true>(stores, dataset, true, false)?;
        report::row(
            "10,000 rows: get, each waiting",
            "ns",
            ours,
            &[peer("LMDB", lmdb), peer("hashbrown", hash_map).target(0.5)],
        );
        let [ours, lmdb, hash_map] = compare::<K, false>(stores, dataset, true, false)?;
        report::row(
            "10,000 rows: get, independent",
            "ns",
            ours,
            &[peer("LMDB", lmdb), peer("hashbrown", hash_map).target(0.5)],
        );
        Ok(())
    })
}

pub fn view<K: Keys>(stores: &Stores<K>) -> Result<()> {
    const VIEWS: usize = 10_000_000;
    stores.ours(false)?.while_writing(CHANGES_A_SECOND, |dataset| {
        let on_threads = |threads: usize| {
            std::thread::scope(|scope| {
                let take = move || {
                    (0..VIEWS / threads)
                        .try_fold(0, |count, _| black_box(dataset.view()).map(|_| count + 1))
                };
                let threads: Vec<_> = (0..threads).map(|_| scope.spawn(take)).collect();
                threads
                    .into_iter()
                    .map(|thread| Ok(thread.join().expect("a view does not panic")?))
                    .sum()
            })
        };
        let [one, two] = race(
            Clock::Wall,
            stores.rounds(),
            VIEWS,
            [&mut |_| on_threads(1), &mut |_| on_threads(2)],
        )?;
        report::row("view, on two threads", "ns", two, &[peer("on one", one).target(2.0)]);
        Ok(())
    })
}
