//! Names for the states of a dataset.

use std::fmt;
use std::str::FromStr;

use super::{ParseError, parse_hex};

/// One unbroken history under one schema. Written like `00000003-9f2c41aa`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch {
    /// Higher than that of every earlier epoch.
    pub number: u32,
    /// Random, so that two writers that pick one number still name different epochs.
    pub nonce: u32,
}

/// One state of a dataset, the same in every pod. Written like `00000003-9f2c41aa-00000000016b3748`;
/// the texts sort as the versions do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The history that the state belongs to.
    pub epoch: Epoch,
    /// The place in that history: under logical capture, an LSN.
    pub position: u64,
}

/// A position in PostgreSQL's write-ahead log. Written like `0/16B3748`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(pub u64);

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{:08x}", self.number, self.nonce)
    }
}

impl FromStr for Epoch {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (number, nonce) = text.split_once('-')?;
            Some(Self { number: parse_hex(number, 8)? as u32, nonce: parse_hex(nonce, 8)? as u32 })
        };
        parse().ok_or_else(|| ParseError::new(text, "an epoch, such as 00000003-9f2c41aa"))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.epoch, self.position)
    }
}

impl FromStr for Version {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (epoch, position) = text.rsplit_once('-')?;
            Some(Self { epoch: epoch.parse().ok()?, position: parse_hex(position, 16)? as u64 })
        };
        parse().ok_or_else(|| {
            ParseError::new(text, "a version, such as 00000003-9f2c41aa-00000000016b3748")
        })
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let half = |digits: &str| Some(parse_hex(digits, digits.len().min(8))? as u64);
        text.split_once('/')
            .and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)))
            .ok_or_else(|| ParseError::new(text, "an LSN, such as 0/16B3748"))
    }
}

impl From<u64> for Lsn {
    fn from(position: u64) -> Self {
        Self(position)
    }
}
