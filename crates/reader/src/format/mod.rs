//! The files of a volume, as `docs/format.md` describes them. Public only for the writer's sake.
//!
//! Nothing here trusts a file: every offset is checked, and every walk is bounded.

pub mod base;
mod batch;
pub mod catalog;
pub mod control;
pub mod fields;
pub mod hash;
pub mod layout;
pub mod map;
pub mod mapping;
pub mod order;
pub mod overlay;
pub mod publication;
pub mod scan;
pub mod shard;
pub mod sought;

use std::path::Path;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Error, ErrorKind, Result};

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("Tablecast's files are read in place, which needs a 64-bit little-endian machine");

/// The version of the format. Any other is refused.
pub const VERSION: u32 = 1;

/// Bytes that no writer produced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

/// The result of reading mapped bytes.
pub type Checked<T> = std::result::Result<T, Damaged>;

/// How every binary file starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Signature {
    magic: [u8; 4],
    version: u32,
}

impl Signature {
    const fn new(magic: &[u8; 4]) -> Self {
        Self { magic: *magic, version: VERSION }
    }

    /// Checks that the file at `path`, which starts with `start`, has this signature.
    fn check(self, start: Checked<&[u8]>, path: &Path) -> Result<()> {
        match start.and_then(read::<Self>) {
            Ok(found) if found == self => Ok(()),
            Ok(found) if found.magic == self.magic => Err(Error::new(
                ErrorKind::UnknownFormat,
                format!(
                    "{} has format version {}, and this reader knows version {VERSION}; use a reader of the sidecar's release",
                    path.display(),
                    found.version
                ),
            )),
            _ => Err(Error::damaged(path.display())),
        }
    }
}

/// Copies a `T` from the start of `bytes`.
#[inline(always)]
fn read<T: FromBytes>(bytes: &[u8]) -> Checked<T> {
    T::read_from_prefix(bytes).map(|(value, _)| value).map_err(|_| Damaged)
}

/// A file in the volume's directory, other than the control file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileName {
    /// By the layout's number.
    Layout(u32),
    /// By id.
    Schema(u64),
    /// By id.
    Base(u64),
    /// By id.
    Overlay(u64),
}

impl FileName {
    /// The file's path in a volume.
    pub fn path(self, directory: &Path) -> std::path::PathBuf {
        directory.join(match self {
            Self::Layout(number) => format!("{number:08x}.layout"),
            Self::Schema(id) => format!("{id:016x}.schema"),
            Self::Base(id) => format!("{id:016x}.base"),
            Self::Overlay(id) => format!("{id:016x}.overlay"),
        })
    }

    /// The file that a directory entry names, if it is one of ours.
    pub fn parse(name: &str) -> Option<Self> {
        let (digits, extension) = name.split_once('.')?;
        let id = u64::from_str_radix(digits, 16).ok()?;
        match (digits.len(), extension) {
            (8, "layout") => Some(Self::Layout(id as u32)),
            (16, "schema") => Some(Self::Schema(id)),
            (16, "base") => Some(Self::Base(id)),
            (16, "overlay") => Some(Self::Overlay(id)),
            _ => None,
        }
    }
}
