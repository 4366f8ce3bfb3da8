//! Decodes version 1 of the pgoutput protocol, in which only committed transactions are sent.

#![allow(missing_docs, reason = "the names are those of the protocol")]

use bytes::Buf;

use crate::{
    Error, Result,
    wire::{take, take_string},
};

/// One step of the change stream.
#[derive(Debug, PartialEq)]

pub enum Message<'a> {
    Begin {
        commit_start: u64,
        xid: u32,
    },
    Commit {
        end: u64,
        time: i64,
    },
    Relation(Relation),
    Insert {
        relation: u32,
        new: Tuple<'a>,
    },
    /// `old` is there when the identity changed, is stored out of line, or is the whole row.
    Update {
        relation: u32,
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        relation: u32,
        old: Tuple<'a>,
    },
    Truncate {
        relations: Vec<u32>,
    },
    Emitted {
        prefix: String,
        content: &'a [u8],
    },
    /// A type's name or a transaction's origin.
    Ignored,
}

/// A table's columns, sent before its first change and after each change to them.
#[derive(Debug, PartialEq)]
pub struct Relation {
    pub oid: u32,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, PartialEq)]
pub struct RelationColumn {
    pub in_identity: bool,
    pub name: String,
    pub type_oid: u32,
    pub typmod: i32,
}

pub type Tuple<'a> = Vec<Value<'a>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// A TOASTed value that an update left alone.
    Unchanged,
    Text(&'a [u8]),
}

/// Microseconds from 1970 to 2000, where PostgreSQL's clock starts.
pub(crate) const POSTGRES_EPOCH_MICROS: i64 = 946_684_800_000_000;

pub fn decode(mut bytes: &[u8]) -> Result<Message<'_>> {
    let input = &mut bytes;
    Ok(match input.try_get_u8()? {
        b'B' => {
            let (commit_start, _time) = (input.try_get_u64()?, input.try_get_i64()?);
            Message::Begin { commit_start, xid: input.try_get_u32()? }
        }
        b'C' => {
            let (_flags, _start) = (input.try_get_u8()?, input.try_get_u64()?);
            let end = input.try_get_u64()?;
            Message::Commit {
                end,
                time: input.try_get_i64()?.saturating_add(POSTGRES_EPOCH_MICROS),
            }
        }
        b'R' => Message::Relation(relation(input)?),
        b'I' => Message::Insert { relation: input.try_get_u32()?, new: tuple(input, b"N")? },
        b'U' => {
            let relation = input.try_get_u32()?;
            let old = (input.first() != Some(&b'N')).then(|| tuple(input, b"KO")).transpose()?;
            Message::Update { relation, old, new: tuple(input, b"N")? }
        }
        b'D' => Message::Delete { relation: input.try_get_u32()?, old: tuple(input, b"KO")? },
        b'T' => {
            let (count, _options) = (input.try_get_u32()?, input.try_get_u8()?);
            let relations: Result<_, _> = (0..count).map(|_| input.try_get_u32()).collect();
            Message::Truncate { relations: relations? }
        }
        b'M' => {
            let (_flags, _position) = (input.try_get_u8()?, input.try_get_u64()?);
            Message::Emitted { prefix: take_string(input)?, content: counted(input)? }
        }
        b'Y' | b'O' => Message::Ignored,
        other => return Err(unknown("message", other)),
    })
}

fn relation(input: &mut &[u8]) -> Result<Relation> {
    let oid = input.try_get_u32()?;
    let (_schema, _name, _identity) =
        (take_string(input)?, take_string(input)?, input.try_get_u8()?);
    let count = input.try_get_u16()?;
    let column = |_| {
        Ok(RelationColumn {
            in_identity: input.try_get_u8()? & 1 == 1,
            name: take_string(input)?,
            type_oid: input.try_get_u32()?,
            typmod: input.try_get_i32()?,
        })
    };
    Ok(Relation { oid, columns: (0..count).map(column).collect::<Result<_>>()? })
}

fn tuple<'a>(input: &mut &'a [u8], allowed_tags: &[u8]) -> Result<Tuple<'a>> {
    let tag = input.try_get_u8()?;
    if !allowed_tags.contains(&tag) {
        return Err(unknown("tuple", tag));
    }
    let count = input.try_get_u16()?;
    let mut values = Vec::with_capacity(input.len().min(count.into()));
    for _ in 0..count {
        values.push(match input.try_get_u8()? {
            b'n' => Value::Null,
            b'u' => Value::Unchanged,
            b't' => Value::Text(counted(input)?),
            other => return Err(unknown("value", other)),
        });
    }
    Ok(values)
}

fn counted<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = input.try_get_u32()?;
    take(input, length as usize)
}

fn unknown(what: &str, tag: u8) -> Error {
    Error::Protocol(format!("a pgoutput {what} of the unknown kind {tag:#04x}"))
}
