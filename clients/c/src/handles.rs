//! Objects that other languages know by number.
//!
//! A slot is never freed, and a number names one generation of it, so a stale number finds nothing.
//! Each call counts itself in the slot, and whoever leaves last drops the object. There is no lock
//! for a `fork` to leave held.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::error::{Failure, Result, TABLECAST_CLOSED, TABLECAST_IO};

const CHUNK: usize = 1024;
const CHUNKS: usize = 4096;
/// A number is a generation and, in these bits, an index. A state has [`OPEN`] and [`USERS`] there.
const LOW: u64 = (1 << 24) - 1;
const OPEN: u64 = 1 << 23;
/// The calls in progress, plus one until the slot is closed.
const USERS: u64 = OPEN - 1;

pub(crate) struct Handles<T> {
    noun: &'static str,
    chunks: [OnceLock<Box<[Slot<T>; CHUNK]>>; CHUNKS],
    never_used: AtomicU64,
    /// The top of a stack of free slots: a count of its changes, and 32 bits of an index plus one.
    free: AtomicU64,
}

/// On a cache line of its own, because each call writes to it.
#[repr(align(64))]
struct Slot<T> {
    state: AtomicU64,
    next_free: AtomicU32,
    object: UnsafeCell<Option<T>>,
}

// SAFETY: the object is shared while the slot has users, and written only while it has none.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

/// Keeps an object alive.
pub(crate) struct InUse<'a, T> {
    handles: &'a Handles<T>,
    slot: &'a Slot<T>,
    index: u32,
}

impl<T> Handles<T> {
    pub(crate) const fn new(noun: &'static str) -> Self {
        let chunks = [const { OnceLock::new() }; CHUNKS];
        Self { noun, chunks, never_used: AtomicU64::new(0), free: AtomicU64::new(0) }
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> Option<&Slot<T>> {
        Some(&self.chunks.get(index as usize / CHUNK)?.get()?[index as usize % CHUNK])
    }

    pub(crate) fn insert(&self, object: T) -> Result<u64> {
        let (index, slot) = self.reuse().or_else(|| self.grow()).ok_or_else(|| {
            let problem = format!("{} {}s are open; close each one", CHUNK * CHUNKS, self.noun);
            Failure::new(TABLECAST_IO, problem)
        })?;
        // SAFETY: the slot is closed and has no users, and no other thread has taken it.
        unsafe { *slot.object.get() = Some(object) };
        let generation = (slot.state.load(Relaxed) | LOW).wrapping_add(1);
        slot.state.store(generation | OPEN | 1, Release);
        Ok(generation | u64::from(index))
    }

    fn reuse(&self) -> Option<(u32, &Slot<T>)> {
        let top = |free: u64| {
            let index = (free as u32).checked_sub(1)?;
            Some((index, self.slot(index)?))
        };
        let pop = |free| Some(with_top(free, top(free)?.1.next_free.load(Relaxed)));
        top(self.free.fetch_update(AcqRel, Acquire, pop).ok()?)
    }

    fn grow(&self) -> Option<(u32, &Slot<T>)> {
        let index = self.never_used.fetch_add(1, Relaxed) as usize;
        let chunk = self.chunks.get(index / CHUNK)?.get_or_init(|| {
            let empty = |_| Slot { state: 0.into(), next_free: 0.into(), object: None.into() };
            let slots: Box<[_]> = (0..CHUNK).map(empty).collect();
            slots.try_into().ok().expect("a chunk has that many slots")
        });
        Some((index as u32, &chunk[index % CHUNK]))
    }

    #[inline(always)]
    pub(crate) fn get(&self, number: u64) -> Result<InUse<'_, T>> {
        let index = (number & LOW) as u32;
        let enter = |state: u64| (state & !USERS == number & !LOW | OPEN).then_some(state + 1);
        match self.slot(index) {
            Some(slot) if slot.state.fetch_update(Acquire, Relaxed, enter).is_ok() => {
                Ok(InUse { handles: self, slot, index })
            }
            _ => Err(self.closed()),
        }
    }

    #[cold]
    fn closed(&self) -> Failure {
        Failure::new(TABLECAST_CLOSED, format_args!("the {} is closed", self.noun))
    }

    /// Drops the object once the calls in progress have ended. Closing twice does nothing.
    pub(crate) fn close(&self, number: u64) {
        if let Ok(in_use) = self.get(number) {
            let close = |state: u64| (state & OPEN != 0).then(|| state - OPEN - 1);
            let _ = in_use.slot.state.fetch_update(Relaxed, Relaxed, close);
        }
    }

    #[cold]
    fn vacate(&self, index: u32, slot: &Slot<T>) {
        // SAFETY: the last user has left a closed slot, which is not yet among the free ones.
        drop(unsafe { (*slot.object.get()).take() });
        let _ = self.free.fetch_update(Release, Relaxed, |free| {
            slot.next_free.store(free as u32, Relaxed);
            Some(with_top(free, index + 1))
        });
    }
}

fn with_top(free: u64, top: u32) -> u64 {
    (free | u64::from(u32::MAX)).wrapping_add(1) | u64::from(top)
}

impl<T> Deref for InUse<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: nothing writes to a slot that has a user.
        unsafe { &*self.slot.object.get() }.as_ref().expect("a slot in use has an object")
    }
}

impl<T> Drop for InUse<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.slot.state.fetch_sub(1, AcqRel) & USERS == 1 {
            self.handles.vacate(self.index, self.slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_closed_object_lives_until_its_last_call_ends() {
        let (handles, object) = (Handles::new("view"), Arc::new(()));
        let number = handles.insert(object.clone()).unwrap();
        let in_use = handles.get(number).unwrap();
        handles.close(number);
        handles.close(number);
        assert!(handles.get(number).is_err());
        assert_eq!(Arc::strong_count(&object), 2);
        drop(in_use);
        assert_eq!(Arc::strong_count(&object), 1);
    }

    #[test]
    fn a_stale_number_does_not_reach_the_slots_next_object() {
        let handles = Handles::new("view");
        let stale = handles.insert("first").unwrap();
        handles.close(stale);
        let fresh = handles.insert("second").unwrap();
        assert_eq!(stale & LOW, fresh & LOW);
        for wrong in [stale, 0, u64::MAX] {
            handles.close(wrong);
            assert_eq!(handles.get(wrong).err().unwrap().status(), TABLECAST_CLOSED);
        }
        assert_eq!(*handles.get(fresh).unwrap(), "second");
    }

    #[test]
    fn threads_that_close_each_others_objects_drop_each_once() {
        let (handles, alive) = (Handles::new("view"), Arc::new(()));
        let newest = AtomicU64::new(0);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..50_000 {
                        let own = handles.insert((AtomicU64::new(0), alive.clone())).unwrap();
                        handles.get(own).unwrap().0.store(own, Relaxed);
                        let other = newest.swap(own, AcqRel);
                        handles.close(other);
                        if let Ok(object) = handles.get(own) {
                            assert_eq!(object.0.load(Relaxed), own);
                        }
                    }
                });
            }
        });
        handles.close(newest.into_inner());
        assert_eq!(Arc::strong_count(&alive), 1);
        assert!(handles.never_used.into_inner() < 100);
    }
}
