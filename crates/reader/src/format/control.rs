//! The control file: the one file that is never replaced, and the word that publishes.

use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::IntoBytes;

use super::Signature;
use super::mapping::{Access, Region};
use super::publication::{Stamp, Word};
use crate::{Error, ErrorKind, Result, system};

/// The file's name.
pub const NAME: &str = "control";
/// The file's size.
pub const SIZE: usize = 256;
/// The file's first word.
pub const SIGNATURE: Signature = Signature::new(b"TCct");
/// In place of a boot's id: every file is on disk, and no writer is at work.
pub const SEALED: u64 = 0;

/// The control file's words, by offset. The stamp has a cache line to itself.
#[derive(Clone, Copy, Debug)]
pub enum Slot {
    /// [`SIGNATURE`].
    Signature = 0,
    /// The boot in which the files were written, or [`SEALED`].
    Boot = 8,
    /// The id of the next file.
    NextFile = 16,
    /// The published [`Stamp`].
    Stamp = 64,
    /// The LSN up to which the copy is complete.
    Through = 128,
    /// When the database was last known to be in this state, in microseconds since 1970.
    AsOf = 136,
    /// The stamp for which the two words before were last stored.
    Confirmed = 144,
}

const SIGNAL: usize = 152;

/// A mapped control file.
#[derive(Clone, Debug)]
pub struct Control(Region);

impl Control {
    /// Maps the control file in `directory`, without looking at its words.
    pub fn map(directory: &Path, access: Access) -> Result<Self> {
        match Region::open(&directory.join(NAME), access) {
            Ok(region) if region.size() >= SIZE => Ok(Self(region)),
            Err(error) if !error.is_missing_file() => Err(error),
            _ => Err(Error::not_ready(directory)),
        }
    }

    /// Checks that the volume has this format, and has not been through a reboot unsealed.
    pub fn check(&self, directory: &Path) -> Result<()> {
        match self.get(Slot::Signature) {
            0 => return Err(Error::not_ready(directory)),
            signature => SIGNATURE.check(Ok(signature.as_bytes()), &directory.join(NAME))?,
        }
        let boot = self.get(Slot::Boot);
        if boot != SEALED && boot != this_boot()? {
            let message = format!(
                "the copy in {} was written on another machine or before a reboot, and is not sealed; start its sidecar to reload it",
                directory.display()
            );
            return Err(Error::new(ErrorKind::NotReady, message));
        }
        Ok(())
    }

    /// One of the words.
    #[inline]
    pub fn word(&self, slot: Slot) -> &AtomicU64 {
        self.0.word64(slot as usize).expect("the size was checked")
    }

    /// The value of one of the words.
    #[inline]
    pub fn get(&self, slot: Slot) -> u64 {
        self.word(slot).observe()
    }

    /// The published state.
    #[inline]
    pub fn stamp(&self) -> Stamp {
        Stamp(self.get(Slot::Stamp))
    }

    /// The word that waiters sleep on. It changes after every publication and heartbeat.
    pub fn signal(&self) -> &AtomicU32 {
        self.0.word32(SIGNAL).expect("the size was checked")
    }

    /// Wakes the waiters in every process. For the writer only.
    pub fn wake(&self) {
        self.signal().expose(self.signal().observe().wrapping_add(1));
        system::wake_all(self.signal());
    }
}

/// A number for the running kernel's boot, other than [`SEALED`].
pub fn this_boot() -> Result<u64> {
    let id =
        system::boot_id().map_err(|error| Error::io(Path::new("the kernel's boot id"), error))?;
    Ok(xxhash_rust::xxh3::xxh3_64(&id).max(1))
}
