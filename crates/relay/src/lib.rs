//! Captures the database's changes and serves them.
