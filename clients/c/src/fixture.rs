//! Copies for an application's tests.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use crate::arguments::bytes;
use crate::error::{Failure, Status, TABLECAST_INVALID, guarded};

/// Writes the tables that a fixture file describes to a directory, which tablecast_open reads. A copy
/// that is there is replaced by a later version, which its readers and watches see.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_build_fixture(
    file: *const c_char,
    directory: *const c_char,
) -> Status {
    guarded(|| {
        // SAFETY: the header's rule for pointers.
        let [file, directory] = unsafe { [bytes(file)?, bytes(directory)?] }.map(OsStr::from_bytes);
        tablecast_fixture::build(file, directory)
            .map_err(|error| Failure::new(TABLECAST_INVALID, format_args!("{error:#}")))?;
        Ok(())
    })
}
