//! Open watches.

use std::ffi::c_char;
use std::sync::{Mutex, PoisonError};

use tablecast::Watch;

use crate::arguments::{place, texts, timeout};
use crate::dataset::{DATASETS, DatasetHandle};
use crate::error::{Failure, Status, TABLECAST_INVALID, TABLECAST_TIMEOUT, guarded};
use crate::handles::Handles;
use crate::view::{VIEWS, ViewHandle};

static WATCHES: Handles<Mutex<Watch>> = Handles::new("watch");

/// Follows some tables. It holds a view, so read it or close it. Calls on one watch take turns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WatchHandle {
    /// The handle itself.
    pub id: u64,
}

/// Watches `count` tables from now on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_watch_open(
    dataset: DatasetHandle,
    tables: *const *const c_char,
    count: usize,
    watch: *mut WatchHandle,
) -> Status {
    guarded(|| {
        // SAFETY: the header's rule for pointers.
        let (tables, out) = unsafe { (texts(tables, count)?, place(watch)?) };
        if tables.is_empty() {
            return Err(Failure::new(TABLECAST_INVALID, "a watch needs at least one table"));
        }
        let watch = DATASETS.get(dataset.id)?.watch(tables)?;
        out.write(WatchHandle { id: WATCHES.insert(Mutex::new(watch))? });
        Ok(())
    })
}

/// Takes the view that the next update will be compared with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_watch_view(watch: WatchHandle, view: *mut ViewHandle) -> Status {
    guarded(|| {
        let watch = WATCHES.get(watch.id)?;
        let last = watch.lock().unwrap_or_else(PoisonError::into_inner).view().clone();
        // SAFETY: the header's rule for pointers.
        unsafe { place(view) }?.write(ViewHandle::new(last)?);
        Ok(())
    })
}

/// Waits until watched rows change, and takes the views after and before, for tablecast_changes.
/// Close both. A negative timeout never ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_watch_next(
    watch: WatchHandle,
    timeout_ms: i64,
    view: *mut ViewHandle,
    previous: *mut ViewHandle,
) -> Status {
    guarded(|| {
        // SAFETY: the header's rule for pointers.
        let (view, previous) = unsafe { (place(view)?, place(previous)?) };
        let watch = WATCHES.get(watch.id)?;
        let mut watch = watch.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(update) = watch.next_timeout(timeout(timeout_ms))? else {
            return Err(Failure::new(TABLECAST_TIMEOUT, "no watched row changed in time"));
        };
        let view = view.write(ViewHandle::new(update.view)?);
        previous.write(ViewHandle::new(update.previous).inspect_err(|_| VIEWS.close(view.id))?);
        Ok(())
    })
}

/// Closes a watch. A wait that has begun goes on.
#[unsafe(no_mangle)]
pub extern "C" fn tablecast_watch_close(watch: WatchHandle) {
    guarded(|| {
        WATCHES.close(watch.id);
        Ok(())
    });
}
