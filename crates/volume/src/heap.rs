//! The process's own memory.

/// Gives free memory back to the kernel, or a sidecar would keep for life what a load or a
/// compaction needed.
pub(crate) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's locks, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
