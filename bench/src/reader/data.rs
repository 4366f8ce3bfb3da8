//! A generated table of products. Any row can be made from its number alone.

use std::hash::Hash;

use fastrand::Rng;
use tablecast::Cell;
use tablecast::model::{ColumnSchema, IndexSchema, Kind, TableName, TableSchema};

/// Rows that share the first column of a composite key.
pub const GROUP: u64 = 200;
const WIDE_NUMBERS: usize = 20;
const WIDE_TEXTS: usize = 4;
const REGIONS: [&str; 8] = ["eu", "us", "apac", "latam", "mena", "uk", "nordics", "africa"];

/// A kind of key. Keys ascend with their numbers; row `n` has key `2n`, and odd ones are absent.
pub trait Keys: 'static {
    type Key: tablecast::Key + Hash + Eq + Send + Sync;
    const NAME: &str;
    const COLUMNS: &[(&str, Kind)];

    fn key(number: u64) -> Self::Key;
    fn cells(key: &Self::Key) -> impl Iterator<Item = Cell<'_>>;
    /// Calls `action` with the key as LMDB holds it.
    fn with_bytes<R>(key: &Self::Key, action: impl FnOnce(&[u8]) -> R) -> R;
}

pub struct IntKey;
pub struct UuidKey;
pub struct TextKey;
pub struct CompositeKey;

impl Keys for IntKey {
    type Key = i64;
    const NAME: &str = "integer";
    const COLUMNS: &[(&str, Kind)] = &[("id", Kind::Int8)];

    fn key(number: u64) -> i64 {
        number as i64
    }

    fn cells(key: &i64) -> impl Iterator<Item = Cell<'_>> {
        [Cell::Int(*key)].into_iter()
    }

    fn with_bytes<R>(key: &i64, action: impl FnOnce(&[u8]) -> R) -> R {
        action(&key.to_ne_bytes())
    }
}

impl Keys for UuidKey {
    type Key = [u8; 16];
    const NAME: &str = "uuid";
    const COLUMNS: &[(&str, Kind)] = &[("id", Kind::Uuid)];

    fn key(number: u64) -> [u8; 16] {
        (u128::from(number) << 97 | Rng::with_seed(number).u128(..) >> 31).to_be_bytes()
    }

    fn cells(key: &[u8; 16]) -> impl Iterator<Item = Cell<'_>> {
        [Cell::Bytes(key)].into_iter()
    }

    fn with_bytes<R>(key: &[u8; 16], action: impl FnOnce(&[u8]) -> R) -> R {
        action(key)
    }
}

impl Keys for TextKey {
    type Key = String;
    const NAME: &str = "text";
    const COLUMNS: &[(&str, Kind)] = &[("id", Kind::Text)];

    fn key(number: u64) -> String {
        format!("product-{number:010}")
    }

    fn cells(key: &String) -> impl Iterator<Item = Cell<'_>> {
        [Cell::Bytes(key.as_bytes())].into_iter()
    }

    fn with_bytes<R>(key: &String, action: impl FnOnce(&[u8]) -> R) -> R {
        action(key.as_bytes())
    }
}

impl Keys for CompositeKey {
    type Key = (i64, i32);
    const NAME: &str = "composite";
    const COLUMNS: &[(&str, Kind)] = &[("id", Kind::Int8), ("warehouse", Kind::Int4)];

    fn key(number: u64) -> (i64, i32) {
        ((number / (2 * GROUP)) as i64, (number % (2 * GROUP)) as i32)
    }

    fn cells(key: &(i64, i32)) -> impl Iterator<Item = Cell<'_>> {
        [Cell::Int(key.0), Cell::Int(key.1.into())].into_iter()
    }

    fn with_bytes<R>(key: &(i64, i32), action: impl FnOnce(&[u8]) -> R) -> R {
        action(&((key.0 as u128) << 32 | key.1 as u128).to_be_bytes()[4..])
    }
}

/// Random keys of rows that exist, or of rows that do not.
pub fn random_keys<K: Keys>(rows: u64, count: usize, hits: bool) -> Vec<K::Key> {
    let mut rng = Rng::with_seed(count as u64);
    (0..count).map(|_| K::key(2 * rng.u64(..rows) + u64::from(!hits))).collect()
}

/// A row, but for its key.
pub struct Product {
    pub price: i64,
    pub updated_at: i64,
    pub sku: String,
    pub title: String,
    pub region: String,
    wide: Option<Box<([i32; WIDE_NUMBERS], [String; WIDE_TEXTS])>>,
}

fn words(rng: &mut Rng, length: std::ops::Range<usize>) -> String {
    let mut text = vec![0; rng.usize(length)];
    rng.fill(&mut text);
    text.iter_mut().for_each(|byte| *byte = b"etaoinshrdlucm  "[usize::from(*byte % 16)]);
    String::from_utf8(text).expect("the letters are ASCII")
}

/// Unique to the row, and in no order.
pub fn sku(row: u64) -> String {
    let scattered = row.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let digits =
        (0..10).map(|digit| b"0123456789ABCDEF"[(scattered >> (36 - 4 * digit)) as usize % 16]);
    String::from_utf8(b"S-".iter().copied().chain(digits).collect()).expect("the digits are ASCII")
}

impl Product {
    /// Prices run from 0 to this.
    pub const PRICES: i64 = 50_000;

    pub fn new(row: u64, wide: bool) -> Self {
        let rng = &mut Rng::with_seed(row.wrapping_mul(0x2545_f491_4f6c_dd1d));
        Self {
            price: rng.i64(0..Self::PRICES),
            updated_at: 1_700_000_000_000_000 + rng.i64(0..100_000_000_000_000),
            sku: sku(row),
            title: words(rng, 10..41),
            region: REGIONS[rng.usize(..REGIONS.len())].to_owned(),
            wide: wide.then(|| {
                let numbers = std::array::from_fn(|column| rng.i32(0..2 << (column * 3 / 2)));
                Box::new((numbers, std::array::from_fn(|_| words(rng, 10..61))))
            }),
        }
    }

    /// The row after an update. Its price stays, so that all stores go on reading the same.
    pub fn updated(row: u64, wide: bool, change: u64) -> Self {
        Self { updated_at: 1_800_000_000_000_000 + change as i64, ..Self::new(row, wide) }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let texts = [&self.sku, &self.title, &self.region]
            .into_iter()
            .chain(self.wide.iter().flat_map(|wide| &wide.1));
        let numbers = self.wide.iter().flat_map(|wide| wide.0).map(i64::from);
        [self.price, self.updated_at]
            .into_iter()
            .chain(numbers)
            .map(Cell::Int)
            .chain(texts.map(|text| Cell::Bytes(text.as_bytes())))
    }

    /// The bytes that it owns elsewhere, without the allocator's overhead.
    pub fn owned_bytes(&self) -> usize {
        let texts =
            self.cells().map(|cell| if let Cell::Bytes(text) = cell { text.len() } else { 0 });
        texts.sum::<usize>() + self.wide.as_deref().map_or(0, size_of_val)
    }
}

pub fn schema<K: Keys>(wide: bool, indexed: bool) -> TableSchema {
    let named = |columns: &[(&str, Kind)]| {
        columns.iter().map(|&(name, kind)| (name.to_owned(), kind)).collect()
    };
    let extra = |name: &str, count: usize, kind| {
        (0..if wide { count } else { 0 }).map(|number| (format!("{name}{number}"), kind)).collect()
    };
    let groups: [Vec<_>; 5] = [
        named(K::COLUMNS),
        named(&[("price", Kind::Int8), ("updated_at", Kind::TimestampTz)]),
        extra("number", WIDE_NUMBERS, Kind::Int4),
        named(&[("sku", Kind::Text), ("title", Kind::Text), ("region", Kind::Text)]),
        extra("text", WIDE_TEXTS, Kind::Text),
    ];
    let columns: Vec<_> = groups
        .into_iter()
        .flatten()
        .map(|(name, kind)| ColumnSchema { name, ty: kind.into() })
        .collect();
    let indexes = columns
        .iter()
        .enumerate()
        .filter(|(_, column)| indexed && ["price", "sku"].contains(&column.name.as_str()));
    TableSchema {
        name: TableName::new("public", "products"),
        key: (0..K::COLUMNS.len()).collect(),
        indexes: indexes
            .map(|(position, column)| IndexSchema {
                name: format!("by_{}", column.name),
                columns: vec![position],
            })
            .collect(),
        columns,
    }
}
