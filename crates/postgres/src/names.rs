//! The names of what a dataset owns in the database.

use xxhash_rust::xxh3::xxh3_64;

/// The name of a dataset's slot, which is also that of its publication unless one is supplied.
///
/// It ends with a hash of the owner and the bucket, so installs that share a server share nothing
/// else, and it can be worked out again when only the resource is left.
#[derive(Clone, Debug)]
pub struct Names {
    /// Only lower-case letters, digits and underscores: safe in SQL as it is.
    pub(crate) slot: String,
    pub(crate) lock_key: i64,
}

impl Names {
    /// The names of one dataset of one install.
    pub fn new(dataset: &str, owner: &str, bucket_url: &str) -> Self {
        let hash = xxh3_64(format!("{owner}\0{}", bucket_url.trim_end_matches('/')).as_bytes());
        let allowed = |c: char| {
            if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }
        };
        let readable: String = dataset.chars().map(allowed).take(28).collect();
        Self { slot: format!("tablecast_{readable}_{hash:016x}"), lock_key: hash as i64 }
    }

    /// The replication slot.
    pub fn slot(&self) -> &str {
        &self.slot
    }

    /// SQL with which a person can do what [`remove`](crate::remove) does.
    pub fn removal_sql(&self) -> String {
        format!("{}; {};", self.drop_slot_sql(), self.drop_publication_sql())
    }

    pub(crate) fn drop_slot_sql(&self) -> String {
        format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
             WHERE slot_name = '{}'",
            self.slot
        )
    }

    pub(crate) fn drop_publication_sql(&self) -> String {
        format!("DROP PUBLICATION IF EXISTS {}", self.slot)
    }
}
