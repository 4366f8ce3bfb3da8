//! Child processes that never outlive their test.

use std::{
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::wait::{poll, wait_for};

const PATIENCE: Duration = Duration::from_secs(120);
const LINES_SHOWN: usize = 60;

/// A running program. It is killed on drop and, on Linux, when this process dies. Its output goes
/// to a log, whose end is printed if the test panics.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
    last_signal: Signal,
    _parent_thread: mpsc::Sender<()>,
}

impl Process {
    /// Starts `command`. `name` heads its log.
    #[track_caller]
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        Self::start(name, command, Signal::KILL).unwrap()
    }

    /// Starts a program that `last_signal` ends at once.
    pub(crate) fn start(name: &str, command: &mut Command, last_signal: Signal) -> Result<Self> {
        let log = NamedTempFile::with_prefix("tablecast-log-")?;
        let mut owned = std::mem::replace(command, Command::new(""));
        owned.stdin(Stdio::null());
        owned.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
        #[cfg(target_os = "linux")]
        // SAFETY: between fork and exec the closure makes one system call and allocates nothing.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut owned, move || {
                Ok(rustix::process::set_parent_process_death_signal(Some(last_signal))?)
            });
        }
        // Linux sends the death signal when the spawning thread ends, so that thread must live
        // as long as the guard.
        let (parent_thread, dropped) = mpsc::channel();
        let (report, spawned) = mpsc::channel();
        thread::spawn(move || {
            let _ = report.send((owned.spawn(), owned));
            let _ = dropped.recv();
        });
        let child;
        (child, *command) = spawned.recv()?;
        Ok(Self {
            name: name.to_owned(),
            child: child.with_context(|| format!("cannot start {name}"))?,
            log,
            last_signal,
            _parent_thread: parent_thread,
        })
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// The file that holds [`log`](Self::log).
    pub fn log_path(&self) -> &Path {
        self.log.path()
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the status of a child")
    }

    /// Whether it has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Sends a signal, unless it has ended and its id may be another's.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("a signal to a child");
        }
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self, deadline: Duration) -> ExitStatus {
        wait_for(&format!("the end of {}", self.name), deadline, || self.status())
    }

    /// Sends a signal, such as `Signal::KILL` or `Signal::TERM`, and waits for it to end.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait(PATIENCE)
    }

    /// Waits until a server answers, and fails at once if it exits instead.
    pub(crate) fn await_ready(&mut self, mut ready: impl FnMut() -> bool) -> Result<()> {
        let outcome = poll(PATIENCE, || match self.status() {
            Some(status) => Some(Err(status)),
            None => ready().then_some(Ok(())),
        });
        match outcome {
            Some(Ok(())) => Ok(()),
            Some(Err(status)) => bail!("{} ended with {status}:\n{}", self.name, self.log_end()),
            None => bail!("{} was not ready in {PATIENCE:?}:\n{}", self.name, self.log_end()),
        }
    }

    fn log_end(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- end of the log of {} ----\n{}", self.name, self.log_end());
        }
        self.signal(self.last_signal);
        self.signal(Signal::CONT);
        let _ = self.child.wait();
    }
}

/// Runs a command to its end and returns its stdout. The error holds its stderr.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} ended with {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Like [`output_of`], with `input` on stdin.
pub(crate) fn output_with_input(command: &mut Command, input: &str) -> Result<String> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, input)?;
    output_of(command.stdin(file.reopen()?))
}
