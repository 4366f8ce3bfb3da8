//! The data model that the stream, the snapshots and the volume share.

mod array;
mod calendar;
mod columns;
mod digest;
mod float;
mod key;
mod name;
mod numeric;
pub mod row;
mod schema;
mod text;
mod types;
mod version;

pub use array::Elements;
pub use columns::{Column, Columns, Span, Values};
pub use digest::Digest;
pub use name::{TableName, parse_identifier};
pub(crate) use numeric::format_scaled;
pub use schema::{ColumnSchema, IndexSchema, MapSchema, Schema, TableSchema};
pub use types::{Cell, ColumnType, Kind};
pub use version::{Epoch, Lsn, Version};

/// Text that does not spell what it should.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    pub(crate) expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// Implements serde's traits through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                use serde::de::{Error, Unexpected};
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(|error: ParseError| Error::invalid_value(Unexpected::Str(&text), &error.expected))
            }
        }
    )*};
}
pub(crate) use serde_as_text;
serde_as_text!(Digest, Epoch, Lsn, Version);

/// Reads a number written as exactly `digits` hexadecimal digits.
fn parse_hex(text: &str, digits: usize) -> Option<u128> {
    let plain = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u128::from_str_radix(text, 16).ok().filter(|_| plain)
}
