//! Statuses, their messages, and the wall that no panic passes.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tablecast::ErrorKind;

/// TABLECAST_OK, or the kind of an error.
pub type Status = i32;

/// The call did its work.
pub const TABLECAST_OK: Status = 0;
/// The directory has no copy yet, or one from before a reboot.
pub const TABLECAST_NOT_READY: Status = 1;
/// The sidecar writes another version of the format.
pub const TABLECAST_UNKNOWN_FORMAT: Status = 2;
/// A file is not what the sidecar wrote.
pub const TABLECAST_DAMAGED: Status = 3;
/// The operating system refused, or too many handles are open.
pub const TABLECAST_IO: Status = 4;
/// The copy has no table, column or index of that name.
pub const TABLECAST_UNKNOWN_NAME: Status = 5;
/// A key has the wrong number of parts, or a part does not suit its column.
pub const TABLECAST_BAD_KEY: Status = 6;
/// A wait ran out of time.
pub const TABLECAST_TIMEOUT: Status = 7;
/// The handle is not open.
pub const TABLECAST_CLOSED: Status = 8;
/// An argument is null or malformed.
pub const TABLECAST_INVALID: Status = 9;
/// The result does not fit fixed memory. Call again with at least `size` bytes.
pub const TABLECAST_TOO_SMALL: Status = 10;
/// The table was selected in a view with another schema. Select it again.
pub const TABLECAST_SCHEMA_CHANGED: Status = 11;
/// A bug in the library.
pub const TABLECAST_INTERNAL: Status = 12;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

/// Boxed, so that a result fits in registers.
#[derive(Debug)]
pub(crate) struct Failure(Box<(Status, String)>);

impl Failure {
    #[cold]
    pub(crate) fn new(status: Status, message: impl Display) -> Self {
        Self(Box::new((status, message.to_string())))
    }

    pub(crate) fn status(&self) -> Status {
        self.0.0
    }
}

impl From<tablecast::Error> for Failure {
    #[cold]
    fn from(error: tablecast::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NotReady => TABLECAST_NOT_READY,
            ErrorKind::UnknownFormat => TABLECAST_UNKNOWN_FORMAT,
            ErrorKind::Damaged => TABLECAST_DAMAGED,
            ErrorKind::Io => TABLECAST_IO,
            ErrorKind::UnknownName => TABLECAST_UNKNOWN_NAME,
            ErrorKind::BadKey => TABLECAST_BAD_KEY,
            ErrorKind::Timeout => TABLECAST_TIMEOUT,
            _ => TABLECAST_INTERNAL,
        };
        Self::new(status, error)
    }
}

impl From<tablecast::model::ParseError> for Failure {
    fn from(error: tablecast::model::ParseError) -> Self {
        Self::new(TABLECAST_INVALID, error)
    }
}

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

/// Runs the body of an exported function.
#[inline(always)]
pub(crate) fn guarded(body: impl FnOnce() -> Result) -> Status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => TABLECAST_OK,
        Ok(Err(failure)) => record(failure),
        Err(_) => record(Failure::new(
            TABLECAST_INTERNAL,
            "the reader has a bug, and has written where to standard error",
        )),
    }
}

#[cold]
fn record(failure: Failure) -> Status {
    let text = CString::new(failure.0.1.replace('\0', "\\0")).unwrap_or_default();
    // A thread that is ending has no storage left, and gets only the status.
    let _ = MESSAGE.try_with(|message| message.replace(text));
    failure.status()
}

/// The message of this thread's last error, good until its next. It never holds a row's values.
#[unsafe(no_mangle)]
pub extern "C" fn tablecast_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guarded(|| panic!("on purpose")), TABLECAST_INTERNAL);
        MESSAGE.with_borrow(|message| assert!(message.to_str().unwrap().contains("bug")));
    }
}
