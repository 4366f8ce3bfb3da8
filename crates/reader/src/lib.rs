//! Reads a live, memory-mapped copy of PostgreSQL tables.

pub mod model;
