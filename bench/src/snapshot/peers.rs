//! What a snapshot is compared with.

use std::fs::File;
use std::io::{Seek, Write};

use anyhow::{Result, ensure};
use prost::encoding::{self, WireType};
use tablecast::Table;
use tablecast::model::Cell;
use tablecast_testbed::Postgres;

use super::{stage::Stage, tables};

/// Writes a table as length-delimited proto3 messages in key order, in one zstd stream at the default
/// level, and gives the size. Decimals, dates and times are varints, as small as protobuf has them.
pub fn write_protobuf(table: Table<'_>, file: File) -> Result<u64> {
    let mut stream = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    let (mut message, mut length) = (Vec::new(), Vec::new());
    for row in table.scan() {
        for (field, cell) in (1..).zip(row?.cells()) {
            match cell? {
                Cell::Null | Cell::Int(0) => {}
                Cell::Int(value) => encoding::int64::encode(field, &value, &mut message),
                Cell::Bytes(bytes) | Cell::Text(bytes) => {
                    encoding::encode_key(field, WireType::LengthDelimited, &mut message);
                    prost::encode_length_delimiter(bytes.len(), &mut message)?;
                    message.extend_from_slice(bytes);
                }
            }
        }
        prost::encode_length_delimiter(message.len(), &mut length)?;
        for part in [&mut length, &mut message] {
            stream.write_all(part)?;
            part.clear();
        }
    }
    Ok(stream.finish()?.stream_position()?)
}

/// How long a new server takes to copy `products`, from when its worker has started to do so.
pub fn first_copy_seconds(stage: &Stage, rows: u32) -> Result<f64> {
    let subscriber = Postgres::builder().setting("max_wal_size", "8GB");
    let subscriber = subscriber.setting("wal_level", "replica").try_start()?;
    stage.sql("CREATE PUBLICATION peer FOR TABLE products")?;
    subscriber.try_psql(tables::PRODUCTS)?;
    let source = stage.database_url();
    subscriber
        .try_psql(&format!("CREATE SUBSCRIPTION peer CONNECTION '{source}' PUBLICATION peer"))?;
    let seconds = subscriber.try_psql(
        "CREATE FUNCTION leaves(states \"char\"[]) RETURNS timestamptz LANGUAGE plpgsql AS $$ BEGIN
             WHILE (SELECT srsubstate = ANY (states) FROM pg_subscription_rel) LOOP
                 PERFORM pg_sleep(0.01);
             END LOOP;
             RETURN clock_timestamp();
         END $$;
         SET statement_timeout = '1h';
         SELECT extract(epoch FROM leaves('{i,d}') - started) FROM leaves('{i}') started",
    )?;
    let copied = subscriber.try_psql("SELECT count(*) FROM products")?;
    ensure!(copied == rows.to_string(), "the subscriber has {copied} rows");
    subscriber.try_psql("DROP SUBSCRIPTION peer")?;
    stage.sql("DROP PUBLICATION peer")?;
    Ok(seconds.parse()?)
}
