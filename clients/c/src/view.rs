//! Open views.

use std::ffi::c_char;

use tablecast::model::Epoch;
use tablecast::{Version, View};

use crate::arguments::{given, place};
use crate::cursor::Cursors;
use crate::error::{Result, Status, guarded};
use crate::handles::{Handles, InUse};

/// The bytes of a version's text, with its zero.
pub const TABLECAST_VERSION_SIZE: usize = 35;

pub(crate) static VIEWS: Handles<OpenView> = Handles::new("view");

pub(crate) struct OpenView {
    /// They borrow from the view, so they come first and are dropped first.
    pub(crate) cursors: Cursors,
    pub(crate) view: View,
}

/// One version of every table. Take one for each request, and close it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ViewHandle {
    /// The handle itself.
    pub id: u64,
    /// The same in two views only if their tables, columns and indexes are.
    pub schema: u64,
    /// The more significant half of the version.
    pub epoch: u64,
    /// The other half.
    pub position: u64,
}

impl ViewHandle {
    pub(crate) fn new(view: View) -> Result<Self> {
        let Version { epoch, position } = view.version();
        let epoch = u64::from(epoch.number) << 32 | u64::from(epoch.nonce);
        let schema = view.table_at(0).map_or(0, |table| table.id());
        let id = VIEWS.insert(OpenView { cursors: Cursors::default(), view })?;
        Ok(Self { id, schema, epoch, position })
    }
}

#[inline(always)]
pub(crate) fn opened(view: Option<&ViewHandle>) -> Result<InUse<'static, OpenView>> {
    VIEWS.get(given(view)?.id)
}

/// Lets go of the view's files and its unfinished scans.
#[unsafe(no_mangle)]
pub extern "C" fn tablecast_view_close(view: Option<&ViewHandle>) {
    guarded(|| {
        VIEWS.close(given(view)?.id);
        Ok(())
    });
}

/// Writes the view's version, in TABLECAST_VERSION_SIZE bytes, also once the view is closed. It
/// names the same state in every pod, and the texts sort as the versions do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_view_version(
    view: Option<&ViewHandle>,
    text: *mut c_char,
) -> Status {
    guarded(|| {
        let view = given(view)?;
        let epoch = Epoch { number: (view.epoch >> 32) as u32, nonce: view.epoch as u32 };
        let version = Version { epoch, position: view.position }.to_string();
        // SAFETY: the header's rule for pointers.
        let text = unsafe { place(text.cast::<[u8; TABLECAST_VERSION_SIZE]>()) }?;
        text.write([0; _])[..version.len()].copy_from_slice(version.as_bytes());
        Ok(())
    })
}

/// Reads the whole copy, and compares it with its checksums.
#[unsafe(no_mangle)]
pub extern "C" fn tablecast_view_verify(view: Option<&ViewHandle>) -> Status {
    guarded(|| Ok(opened(view)?.view.verify().map(drop)?))
}
