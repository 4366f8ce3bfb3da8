//! Open datasets: where views come from, at once or after a wait.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use tablecast::{Dataset, Lsn, View};

use crate::arguments::{bytes, given, place, text, timeout};
use crate::error::{Result, Status, guarded};
use crate::handles::Handles;
use crate::view::ViewHandle;

pub(crate) static DATASETS: Handles<Dataset> = Handles::new("dataset");

/// A live copy of some tables. Open it once, and share it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DatasetHandle {
    /// The handle itself.
    pub id: u64,
}

impl DatasetHandle {
    /// # Safety
    /// `out` is null, or may be written to.
    unsafe fn view(self, out: *mut ViewHandle, take: impl Fn(&Dataset) -> Result<View>) -> Status {
        guarded(|| {
            // SAFETY: the caller's promise.
            unsafe { place(out) }?.write(ViewHandle::new(take(&*DATASETS.get(self.id)?)?)?);
            Ok(())
        })
    }
}

/// Opens a dataset by its name, under TABLECAST_DIR or else /var/run/tablecast. A name with a slash
/// in it is a path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_open(
    name: *const c_char,
    dataset: *mut DatasetHandle,
) -> Status {
    guarded(|| {
        // SAFETY: the header's rule for pointers.
        let (name, out) = unsafe { (OsStr::from_bytes(bytes(name)?), place(dataset)?) };
        out.write(DatasetHandle { id: DATASETS.insert(tablecast::open(name)?)? });
        Ok(())
    })
}

/// Closes a dataset. Its views and watches stay open, and waits that have begun go on.
#[unsafe(no_mangle)]
pub extern "C" fn tablecast_close(dataset: DatasetHandle) {
    guarded(|| {
        DATASETS.close(dataset.id);
        Ok(())
    });
}

/// Takes a view of the newest version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_view_open(
    dataset: DatasetHandle,
    view: *mut ViewHandle,
) -> Status {
    // SAFETY: the header's rule for pointers.
    unsafe { dataset.view(view, |dataset| Ok(dataset.view()?)) }
}

/// Gives the time since the database was last known to be in the copy's state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_age(dataset: DatasetHandle, microseconds: *mut i64) -> Status {
    guarded(|| {
        let age = DATASETS.get(dataset.id)?.age();
        // SAFETY: the header's rule for pointers.
        unsafe { place(microseconds) }?.write(age.as_micros() as i64);
        Ok(())
    })
}

/// Waits for a view of `version` or a later one. A negative timeout never ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_wait_for_version(
    dataset: DatasetHandle,
    version: *const c_char,
    timeout_ms: i64,
    view: *mut ViewHandle,
) -> Status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        dataset.view(view, |dataset| {
            Ok(dataset.wait_for_version(text(version)?.parse()?, timeout(timeout_ms))?)
        })
    }
}

/// Waits for a view that has every commit up to `lsn`, which is written like 0/16B3748.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_wait_for_lsn(
    dataset: DatasetHandle,
    lsn: *const c_char,
    timeout_ms: i64,
    view: *mut ViewHandle,
) -> Status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        dataset.view(view, |dataset| {
            Ok(dataset.wait_for_lsn(text(lsn)?.parse::<Lsn>()?, timeout(timeout_ms))?)
        })
    }
}

/// Waits until a count that moves with each change and heartbeat is not `*signal`, or time is up, and
/// stores it there. One thread can so wake many tasks, which then try their waits with a timeout of 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_wait_for_signal(
    dataset: DatasetHandle,
    signal: Option<&mut u32>,
    timeout_ms: i64,
) -> Status {
    guarded(|| {
        let signal = given(signal)?;
        *signal = DATASETS.get(dataset.id)?.wait_for_signal(*signal, timeout(timeout_ms));
        Ok(())
    })
}
