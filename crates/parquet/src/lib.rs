//! Snapshot shards as Parquet files.
