//! How one writer hands changes to readers that only load. Generic, so that loom can run it.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use super::{Checked, Damaged};

/// Orders the states of a volume: a layout's number, then the length of that layout's journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

impl Stamp {
    /// Sees every record, published or not.
    pub const WORKING: Self = Self(u64::MAX);

    /// The stamp of a layout whose journal has this many entries.
    pub fn new(layout: u32, entries: u32) -> Self {
        Self(u64::from(layout) << 32 | u64::from(entries))
    }

    /// The layout's number.
    #[inline]
    pub fn layout(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The number of journal entries. Zero means that the volume holds no copy.
    #[inline]
    pub fn entries(self) -> u32 {
        self.0 as u32
    }

    /// For records written after this state: above it, and not above any later one.
    #[inline]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// A word that the writer and the readers share.
pub trait Word {
    /// The integer in it.
    type Value;

    /// An atomic load.
    fn get(&self, ordering: Ordering) -> Self::Value;
    /// An atomic store.
    fn set(&self, value: Self::Value, ordering: Ordering);
    /// A fence.
    #[inline(always)]
    fn fence(ordering: Ordering) {
        fence(ordering);
    }

    /// Loads the word, and makes visible all that the writer did before it stored that value.
    /// Rust allows only relaxed loads on read-only pages, hence the fence.
    #[inline(always)]
    fn observe(&self) -> Self::Value {
        let value = self.get(Ordering::Relaxed);
        Self::fence(Ordering::Acquire);
        value
    }

    /// Stores the word, after all that the writer has done so far.
    #[inline(always)]
    fn expose(&self, value: Self::Value) {
        self.set(value, Ordering::Release);
    }
}

macro_rules! words {
    ($($atomic:ty: $value:ty),*) => {$(
        impl Word for $atomic {
            type Value = $value;

            #[inline(always)]
            fn get(&self, ordering: Ordering) -> $value {
                self.load(ordering)
            }

            #[inline(always)]
            fn set(&self, value: $value, ordering: Ordering) {
                self.store(value, ordering);
            }
        }
    )*};
}
words!(AtomicU32: u32, AtomicU64: u64);

/// Walks a key's records from `head` to the newest that a view at `view` sees, or to 0 if it sees
/// none. `link` gives a record's stamp and the record before it.
#[inline]
pub fn newest_visible(
    mut head: u32,
    view: Stamp,
    link: impl Fn(u32) -> Checked<(Stamp, u32)>,
) -> Checked<u32> {
    while head != 0 {
        match link(head)? {
            (stamp, _) if stamp <= view => break,
            (_, previous) if previous < head => head = previous,
            _ => return Err(Damaged),
        }
    }
    Ok(head)
}
