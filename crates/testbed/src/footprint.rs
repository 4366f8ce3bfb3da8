//! What a running process holds, from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// One process's resources at one time.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Resident memory that is its alone: no mapped file, and so neither the volume nor the program.
    pub own_bytes: u64,
    /// The most that was ever resident, mapped files included.
    pub peak_bytes: u64,
    /// Open files and sockets.
    pub descriptors: u64,
    /// Memory mappings.
    pub mappings: u64,
}

impl Footprint {
    /// Measures a process.
    pub fn of(pid: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let bytes = |field: &str| -> Result<u64> {
            let value = status.lines().find_map(|line| line.strip_prefix(field));
            let value = value.with_context(|| format!("the process {pid} has ended"))?;
            Ok(value.trim_end_matches("kB").trim().parse::<u64>()? << 10)
        };
        Ok(Self {
            own_bytes: bytes("RssAnon:")?,
            peak_bytes: bytes("VmHWM:")?,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64,
            mappings: fs::read_to_string(format!("/proc/{pid}/maps"))?.lines().count() as u64,
        })
    }
}
