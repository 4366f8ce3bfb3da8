//! Keeps names and values from becoming SQL.

use std::fmt::Display;

pub(crate) use postgres_protocol::escape::{
    escape_identifier as identifier, escape_literal as literal,
};
use tablecast::model::TableName;

pub(crate) fn table(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.name))
}

/// Quoted identifiers, with commas between them.
pub(crate) fn identifiers<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    list(names.into_iter().map(|name| identifier(name)))
}

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The text of an `oid[]` parameter.
pub(crate) fn oid_array(oids: impl IntoIterator<Item = u32>) -> String {
    format!("{{{}}}", list(oids))
}
