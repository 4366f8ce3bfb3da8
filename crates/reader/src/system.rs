//! What differs between Linux and macOS.

pub(crate) use platform::{boot_id, wait_while, wake_all};

#[cfg(target_os = "linux")]
mod platform {
    use std::sync::atomic::AtomicU32;
    use std::time::Duration;

    use rustix::thread::futex;

    pub(crate) fn boot_id() -> std::io::Result<Vec<u8>> {
        std::fs::read("/proc/sys/kernel/random/boot_id")
    }

    /// Sleeps while `word` holds `value`, for at most `timeout`. May return early.
    pub(crate) fn wait_while(word: &AtomicU32, value: u32, timeout: Duration) {
        let _ = futex::wait(word, futex::Flags::empty(), value, timeout.try_into().ok().as_ref());
    }

    pub(crate) fn wake_all(word: &AtomicU32) {
        let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
    }
}

#[cfg(target_os = "macos")]
mod platform {
    use std::sync::atomic::AtomicU32;
    use std::time::Duration;

    pub(crate) fn boot_id() -> std::io::Result<Vec<u8>> {
        let mut id = vec![0u8; 64];
        let mut len = id.len();
        // SAFETY: the name ends in a zero, and `len` is the buffer's size.
        match unsafe {
            libc::sysctlbyname(
                c"kern.bootsessionuuid".as_ptr(),
                id.as_mut_ptr().cast(),
                &mut len,
                std::ptr::null_mut(),
                0,
            )
        } {
            0 => Ok(id),
            _ => Err(std::io::Error::last_os_error()),
        }
    }

    /// Waiters poll here.
    pub(crate) fn wait_while(_: &AtomicU32, _: u32, timeout: Duration) {
        std::thread::sleep(timeout.min(Duration::from_millis(1)));
    }

    pub(crate) fn wake_all(_: &AtomicU32) {}
}

/// Has `handler` run in the child after every `fork`.
pub(crate) fn after_fork(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function, which lives as long as the code that registers it.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}
