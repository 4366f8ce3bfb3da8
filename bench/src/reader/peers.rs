//! The table in the other stores, each at its fastest settings, with no writer beside it.

use std::path::Path;

use anyhow::Result;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, DatabaseFlags, Env, EnvFlags, EnvOpenOptions, PutFlags};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tablecast::Cell;
use tablecast::model::Kind;

use super::data::{self, Keys, Product};

pub type Products<K> = hashbrown::HashMap<<K as Keys>::Key, Product>;

pub fn hash_map<K: Keys>(rows: u64, wide: bool) -> Products<K> {
    (0..rows).map(|row| (K::key(2 * row), Product::new(row, wide))).collect()
}

fn has_integer_key<K: Keys>() -> bool {
    matches!(K::COLUMNS, [(_, Kind::Int8)])
}

/// Full pages, no syncing, writes straight into the map, and values that need no decoding.
pub struct Lmdb {
    pub env: Env,
    pub table: Database<'static, Bytes, Bytes>,
}

impl Lmdb {
    pub fn load<K: Keys>(directory: &Path, rows: u64, wide: bool) -> Result<Self> {
        let flags = EnvFlags::NO_SYNC
            | EnvFlags::NO_META_SYNC
            | EnvFlags::WRITE_MAP
            | EnvFlags::NO_MEM_INIT;
        // SAFETY: nothing else opens these files, and they need not survive a crash.
        let env = unsafe {
            EnvOpenOptions::new()
                .map_size((rows as usize * 1024).next_multiple_of(1 << 26))
                .flags(flags)
                .open(directory)
        }?;
        #[allow(deprecated, reason = "its replacement changes the database's type")]
        let flags = if has_integer_key::<K>() {
            DatabaseFlags::INTEGER_KEY
        } else {
            DatabaseFlags::empty()
        };
        let created =
            env.create_databases_and_commit(env.write_txn()?, |opener, transaction| {
                opener
                    .database_options()
                    .types::<Bytes, Bytes>()
                    .flags(flags)
                    .create(transaction)
                    .map(CommitOrAbort::<_, ()>::Commit)
            })?;
        let table = created.unwrap_commit();
        let mut transaction = env.write_txn()?;
        for row in 0..rows {
            let value = Self::value(&Product::new(row, wide));
            K::with_bytes(&K::key(2 * row), |key| {
                table.put_with_flags(&mut transaction, PutFlags::APPEND, key, &value)
            })?;
        }
        transaction.commit()?;
        Ok(Self { env, table })
    }

    pub fn value(product: &Product) -> Vec<u8> {
        let mut value = Vec::with_capacity(128);
        for (position, cell) in product.cells().enumerate() {
            match cell {
                Cell::Int(number) => value
                    .extend_from_slice(&number.to_le_bytes()[..if position < 2 { 8 } else { 4 }]),
                Cell::Bytes(text) | Cell::Text(text) => {
                    value.extend([text.len() as u8].iter().chain(text))
                }
                Cell::Null => {}
            }
        }
        value
    }

    #[inline]
    pub fn price(value: &[u8]) -> i64 {
        value.first_chunk().map_or(0, |price| i64::from_le_bytes(*price))
    }
}

/// Clustered by its key, mapped into memory, and with no journal or locking.
pub fn sqlite<K: Keys>(directory: &Path, rows: u64, wide: bool) -> Result<Connection> {
    let sqlite = Connection::open(directory.join("sqlite"))?;
    let schema = data::schema::<K>(wide, false);
    let columns = schema.columns.iter().map(|column| {
        format!("{} {}", column.name, if column.ty.is_int() { "INTEGER" } else { "TEXT" })
    });
    let key: Vec<_> = K::COLUMNS.iter().map(|column| column.0).collect();
    sqlite.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;
         PRAGMA mmap_size = 1000000000000; PRAGMA cache_size = -2000000;
         DROP TABLE IF EXISTS products; VACUUM;
         CREATE TABLE products ({}, PRIMARY KEY ({})) {}; BEGIN",
        columns.collect::<Vec<_>>().join(", "),
        key.join(", "),
        if has_integer_key::<K>() { "" } else { "WITHOUT ROWID" },
    ))?;
    let mut insert = sqlite.prepare(&format!(
        "INSERT INTO products VALUES ({})",
        vec!["?"; schema.columns.len()].join(", ")
    ))?;
    for row in 0..rows {
        let (key, product) = (K::key(2 * row), Product::new(row, wide));
        insert.execute(rusqlite::params_from_iter(K::cells(&key).chain(product.cells()).map(
            |cell| match cell {
                Cell::Int(number) => ValueRef::Integer(number),
                Cell::Bytes(bytes) | Cell::Text(bytes) => ValueRef::Text(bytes),
                Cell::Null => ValueRef::Null,
            },
        )))?;
    }
    drop(insert);
    sqlite.execute_batch("COMMIT")?;
    Ok(sqlite)
}
