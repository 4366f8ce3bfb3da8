//! Reads a live, memory-mapped copy of PostgreSQL tables.
