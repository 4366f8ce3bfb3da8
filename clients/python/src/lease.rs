//! Borrowing from a view that Python may close at any moment.
//!
//! Closing has to let go of the files even while tables and rows are still referenced, or a row
//! left in a cache would fill the volume. So those hold no view, only the means to find out whether
//! theirs is open, and to keep it open for the length of one call.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

use crate::error::ClosedError;

type Owner = Arc<dyn Send + Sync>;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a view, and everything that came from it, share.
#[derive(Clone)]
pub struct Lease(Arc<Mutex<Option<Owner>>>);

impl Lease {
    pub fn close(&self) {
        let owner = lock(&self.0).take();
        drop(owner);
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.0).is_none()
    }

    /// Keeps the owner alive. Any call into Python can run code that closes it.
    #[inline]
    fn hold(&self) -> PyResult<Owner> {
        let owner = lock(&self.0).clone();
        owner.ok_or_else(|| ClosedError::new_err("the view or update has been closed"))
    }
}

/// A value that borrows from a lease's owner, although its type says `'static`.
///
/// Whatever [`Leased::with`] leads to has the same false lifetime, and must either be used up
/// inside that call, or go through [`Leased::lend`].
pub struct Leased<T> {
    pub lease: Lease,
    /// Initialized, but with references that dangle once the lease is closed.
    value: MaybeUninit<T>,
}

impl<O: Send + Sync + 'static> Leased<&'static O> {
    pub fn own(owner: O) -> Self {
        let owner = Arc::new(owner);
        // SAFETY: the owner does not move, and is only reached while `hold` keeps it alive.
        let value = MaybeUninit::new(unsafe { &*Arc::as_ptr(&owner) });
        Self { lease: Lease(Arc::new(Mutex::new(Some(owner)))), value }
    }
}

impl<T> Leased<T> {
    /// Puts something that came from this value under the same lease.
    #[inline]
    pub fn lend<U>(&self, value: U) -> Leased<U> {
        Leased { lease: self.lease.clone(), value: MaybeUninit::new(value) }
    }

    #[inline]
    pub fn with<R>(&self, action: impl FnOnce(&T) -> PyResult<R>) -> PyResult<R> {
        let _owner = self.lease.hold()?;
        // SAFETY: the value is initialized, and what it borrows from is held.
        action(unsafe { self.value.assume_init_ref() })
    }
}

impl<T: Iterator> Leased<T> {
    /// The next item, under the same lease.
    #[inline]
    pub fn next_with<R>(
        &mut self,
        action: impl FnOnce(&Self, T::Item) -> R,
    ) -> PyResult<Option<R>> {
        let _owner = self.lease.hold()?;
        // SAFETY: as in `with`.
        let item = unsafe { self.value.assume_init_mut() }.next();
        Ok(item.map(|item| action(self, item)))
    }
}

impl<T> Drop for Leased<T> {
    fn drop(&mut self) {
        // SAFETY: the value is initialized. The reader's borrowing types have no `Drop` of their
        // own, so this frees their buffers and follows no reference.
        unsafe { self.value.assume_init_drop() }
    }
}
