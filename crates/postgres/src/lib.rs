//! Everything that Tablecast says to PostgreSQL.
