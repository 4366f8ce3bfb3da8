//! One shard as one file.

use std::collections::HashSet;

use bytes::Bytes;
use tablecast::model::{ColumnSchema, Columns, MapSchema, Schema};

use crate::{Error, read, write};

/// Encodes and decodes the shards of one table or index.
///
/// A file has one row group, and one field for each of the map's columns. Two things vary by shard:
/// - A column with escaped cells has their text in a further field, `<name>_text`.
/// - A column of arrays that mostly repeat is a dictionary of texts such as `[1,2]`, because
///   Parquet can share strings but not lists.
#[derive(Clone, Debug)]
pub struct Codec {
    columns: Vec<ColumnSchema>,
}

impl Codec {
    /// The codec for `map`, which is one of `schema.maps()`.
    pub fn new(schema: &Schema, map: &MapSchema) -> Self {
        let table = &schema.tables[map.table];
        // An index holds a column twice if it is also part of the table's key.
        let mut names = Names::default();
        let columns = map.columns.iter().map(|&column| ColumnSchema {
            name: names.unique(&table.columns[column].name),
            ty: table.columns[column].ty,
        });
        Self { columns: columns.collect() }
    }

    /// Writes a shard, with the encoding that suits each column's values.
    pub fn encode(&self, shard: &Columns) -> Result<Vec<u8>, Error> {
        write::file(&self.columns, shard)
    }

    /// Reads what [`Codec::encode`] wrote. Any other bytes are an error.
    pub fn decode(&self, file: Bytes) -> Result<Columns, Error> {
        let mut shard = Columns::default();
        self.decode_into(file, &mut shard).map(|()| shard)
    }

    /// As [`Codec::decode`], in the memory of an earlier shard of any map, which it replaces.
    pub fn decode_into(&self, file: Bytes, shard: &mut Columns) -> Result<(), Error> {
        *shard = read::file(&self.columns, file, std::mem::take(shard))?;
        Ok(())
    }
}

/// The names of a file's fields.
#[derive(Default)]
pub(crate) struct Names(HashSet<String>);

impl Names {
    /// Takes `wanted`, lengthened by underscores until no other field has it.
    pub fn unique(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}
