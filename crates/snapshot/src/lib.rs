//! Writes snapshots to the bucket.
