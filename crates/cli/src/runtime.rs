//! What every command that uses the network needs around it.

use std::{
    env,
    io::{IsTerminal, stderr},
};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

const LOG_FILTER: &str = "TABLECAST_LOG";
/// The AWS SDK warns of every credential source that it tries in vain.
const DEFAULT_LOG_FILTER: &str = "warn,aws_config=error,aws_smithy_runtime=error,tablecast=info";

/// Runs a command with logging, TLS and an async runtime.
pub fn run<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    share_one_heap();
    let filter = EnvFilter::new(env::var(LOG_FILTER).as_deref().unwrap_or(DEFAULT_LOG_FILTER));
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    match env::var(tablecast_spec::env::LOG_FORMAT).as_deref() {
        Ok("json") => logs.json().flatten_event(true).init(),
        _ => logs.with_ansi(stderr().is_terminal()).init(),
    }
    tablecast_protocol::crypto_provider();
    // A relay has two connections for each pod, and a container often starts with room for 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    // macOS refuses its own "unlimited", and serves no fleet.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command);
    // Every role survives being killed, so its threads simply end with the process.
    std::mem::forget(runtime);
    outcome
}

/// With a heap for each thread, memory grows with the node's cores. And buffers of a few MiB come and go
/// with every shard, so they are reused rather than faulted in anew. Larger ones would leave holes.
fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no other thread has started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
    }
}

/// Ends at SIGTERM or Ctrl-C. As a container's first process we must catch them to end at all.
pub fn stop_requested() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
