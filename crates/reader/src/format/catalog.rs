//! The schema file, and what lookups need of a schema, worked out once.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use xxhash_rust::xxh3::xxh3_64;

use super::FileName;
use super::fields::RowFormat;
use crate::model::{ColumnType, MapSchema, Schema, TableName, TableSchema};
use crate::{Error, Result};

/// A schema in use.
#[derive(Debug)]
pub struct Catalog {
    /// The schema file's id, which also seeds the hash of keys.
    pub id: u64,
    /// The XXH3 of that file.
    pub checksum: u64,
    /// The schema.
    pub schema: Schema,
    /// In the order of [`Schema::maps`].
    pub maps: Vec<MapInfo>,
    /// The number of each table's own map. Its indexes follow it.
    pub first_map: Vec<usize>,
    /// Tables by the usual spellings of their names, which then need no parsing.
    spellings: HashMap<String, usize>,
}

/// What all shards of one map share.
#[derive(Clone, Debug)]
pub struct MapInfo {
    /// The map's columns.
    pub schema: Arc<MapSchema>,
    /// Its key's columns.
    pub key: Box<[KeyColumn]>,
    /// Seeds the hash of its keys.
    pub seed: u64,
    /// The format of rows in its overlays.
    pub wide: Arc<RowFormat>,
}

/// One column of a key.
#[derive(Clone, Copy, Debug)]
pub struct KeyColumn {
    /// Its position in the map's row.
    pub column: usize,
    /// Its type.
    pub ty: ColumnType,
    /// [`ColumnType::sorts_plainly`].
    pub plain: bool,
}

/// The table that a row belongs to.
#[derive(Debug)]
pub struct TableInfo {
    /// Unique in this process, with 32 zero bits at the low end for a column's position.
    pub id: u64,
    /// The table's schema.
    pub schema: TableSchema,
    /// Its columns' positions, by name.
    pub positions: HashMap<String, usize>,
}

impl Catalog {
    /// Reads the contents of the schema file with this id.
    pub fn parse(id: u64, file: &[u8]) -> Option<Self> {
        static NEXT_TABLE: AtomicU64 = AtomicU64::new(1);
        let schema: Schema = serde_json::from_slice(file).ok()?;
        schema.validate().ok()?;
        let describe = |table: &TableSchema| TableInfo {
            id: NEXT_TABLE.fetch_add(1, Ordering::Relaxed) << 32,
            schema: table.clone(),
            positions: table.columns.iter().map(|column| column.name.clone()).zip(0..).collect(),
        };
        let tables: Vec<_> = schema.tables.iter().map(describe).map(Arc::new).collect();
        let maps: Vec<_> = schema
            .maps()
            .into_iter()
            .map(|map| MapInfo::new(id, tables[map.table].clone(), map))
            .collect();
        let first_map = (0..maps.len()).filter(|&map| maps[map].schema.index.is_none()).collect();
        let mut spellings = HashMap::new();
        for (position, table) in schema.tables.iter().enumerate() {
            let full = table.name.to_string();
            spellings
                .extend(full.strip_prefix("public.").map(|short| (short.to_owned(), position)));
            spellings.insert(full, position);
        }
        Some(Self { id, checksum: xxh3_64(file), schema, maps, first_map, spellings })
    }

    /// Reads the schema file with this id and checksum.
    pub fn open(directory: &Path, id: u64, checksum: u64) -> Result<Self> {
        let path = FileName::Schema(id).path(directory);
        let file = std::fs::read(&path).map_err(|error| Error::io(&path, error))?;
        let catalog = Self::parse(id, &file).filter(|catalog| catalog.checksum == checksum);
        catalog.ok_or_else(|| Error::damaged(path.display()))
    }

    /// The position of the table that `name` spells as in SQL.
    pub fn position(&self, name: &str) -> Option<usize> {
        let parsed = || self.spellings.get(&name.parse::<TableName>().ok()?.to_string());
        self.spellings.get(name).or_else(parsed).copied()
    }

    /// The numbers of a table's maps: its own, then those of its indexes.
    pub fn maps_of(&self, table: usize) -> std::ops::Range<usize> {
        self.first_map[table]..self.first_map[table] + 1 + self.schema.tables[table].indexes.len()
    }
}

impl MapInfo {
    fn new(seed: u64, table: Arc<TableInfo>, schema: MapSchema) -> Self {
        let describe = |&column: &usize| {
            let ty = schema.types[column];
            KeyColumn { column, ty, plain: ty.sorts_plainly() }
        };
        let key = schema.key.iter().map(describe).collect();
        let schema = Arc::new(schema);
        Self { key, seed, wide: Arc::new(RowFormat::wide(table, schema.clone())), schema }
    }

    /// The table that this map holds or indexes.
    #[inline]
    pub fn table(&self) -> &Arc<TableInfo> {
        &self.wide.table
    }

    /// The error for damage met in this map.
    #[cold]
    pub fn damaged(&self) -> Error {
        self.wide.damaged()
    }
}
