//! The publication protocol under loom, which tries every order that the memory model allows.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, fence};
use tablecast::format::publication::{Stamp, Word, newest_visible};

struct Modelled<const FENCED: bool>(AtomicU64);

impl<const FENCED: bool> Word for Modelled<FENCED> {
    type Value = u64;

    fn get(&self, ordering: Ordering) -> u64 {
        assert_eq!(ordering, Ordering::Relaxed, "nothing else is allowed on a read-only page");
        self.0.load(ordering)
    }

    fn set(&self, value: u64, ordering: Ordering) {
        self.0.store(value, ordering);
    }

    fn fence(ordering: Ordering) {
        if FENCED {
            fence(ordering);
        }
    }
}

/// Two keys in an overlay. Records are plain memory, so loom reports any read that races a write.
struct Overlay<const FENCED: bool> {
    stamp: Modelled<FENCED>,
    heads: [Modelled<FENCED>; 2],
    /// The stamp, the previous record and the value.
    records: [UnsafeCell<(Stamp, u32, u64)>; 6],
}

impl<const FENCED: bool> Overlay<FENCED> {
    fn append(&self, key: usize, at: u32, record: (Stamp, u32, u64)) {
        // SAFETY: loom checks this access.
        self.records[at as usize].with_mut(|place| unsafe { *place = record });
        self.heads[key].expose(at.into());
    }

    /// Publishes one transaction, abandons half of another, and publishes a third.
    fn write(&self) {
        let first = Stamp(0).next();
        self.append(0, 1, (first, 0, 1));
        self.append(1, 2, (first, 0, 1));
        self.stamp.expose(first.0);
        self.append(0, 3, (first.next(), 1, 99));
        self.heads[0].expose(1);
        self.append(1, 4, (first.next(), 2, 2));
        self.stamp.expose(first.next().0);
    }

    fn read(&self, key: usize, view: Stamp) -> u64 {
        // SAFETY: loom checks this access.
        let record = |at: u32| self.records[at as usize].with(|place| unsafe { *place });
        record(
            newest_visible(self.heads[key].observe() as u32, view, |at| {
                Ok((record(at).0, record(at).1))
            })
            .unwrap(),
        )
        .2
    }
}

// SAFETY: loom checks every access to the records.
unsafe impl<const FENCED: bool> Sync for Overlay<FENCED> {}

fn model<const FENCED: bool>() {
    loom::model(|| {
        let word = || Modelled::<FENCED>(AtomicU64::new(0));
        let overlay = Arc::new(Overlay {
            stamp: word(),
            heads: [word(), word()],
            records: Default::default(),
        });
        let writer = overlay.clone();
        let reader = loom::thread::spawn(move || {
            let view = Stamp(overlay.stamp.observe());
            assert_eq!(
                [0, 1].map(|key| overlay.read(key, view)),
                [[0, 0], [1, 1], [1, 2]][view.0 as usize]
            );
        });
        writer.write();
        reader.join().unwrap();
    });
}

#[test]
fn a_view_sees_whole_transactions_and_no_abandoned_record() {
    model::<true>();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn without_the_fence_the_model_fails() {
    model::<false>();
}
