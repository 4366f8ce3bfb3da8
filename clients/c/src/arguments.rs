//! C's pointers as Rust's types.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::time::Duration;

use crate::error::{Failure, Result, TABLECAST_INVALID};

#[inline(always)]
pub(crate) fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| Failure::new(TABLECAST_INVALID, "an argument is null"))
}

/// Where a result goes.
///
/// # Safety
/// The pointer is null, or may be written to.
#[inline(always)]
pub(crate) unsafe fn place<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller's promise.
    given(unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() })
}

/// # Safety
/// The pointer is null, or leads to `count` items.
#[inline(always)]
pub(crate) unsafe fn slice<'a, T>(pointer: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    given((!pointer.is_null()).then_some(()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// The pointer is null, or leads to a C string.
pub(crate) unsafe fn bytes<'a>(pointer: *const c_char) -> Result<&'a [u8]> {
    given((!pointer.is_null()).then_some(()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// # Safety
/// As for [`bytes`].
pub(crate) unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    str::from_utf8(unsafe { bytes(pointer) }?)
        .map_err(|_| Failure::new(TABLECAST_INVALID, "an argument is not UTF-8"))
}

/// # Safety
/// The pointer is null, or leads to `count` C strings.
pub(crate) unsafe fn texts<'a>(list: *const *const c_char, count: usize) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's promise.
    unsafe { slice(list, count)?.iter().map(|&pointer| text(pointer)).collect() }
}

pub(crate) fn timeout(milliseconds: i64) -> Duration {
    u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis)
}
