//! Contenders that run in a program of another language.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};

/// A program that reads lines of `WORK FIRST COUNT`, does that work for so many of the keys from
/// that position on, and prints the checksum. It ends with its input.
pub struct Remote {
    child: Child,
    output: RefCell<BufReader<ChildStdout>>,
}

impl Remote {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {command:?}"))?;
        let output = BufReader::new(child.stdout.take().context("no output")?).into();
        Ok(Self { child, output })
    }

    /// A contender for a race by the wall clock, whose rounds take `count` keys each.
    pub fn work(&self, name: &str, count: usize) -> impl FnMut(usize) -> Result<i64> {
        move |round| {
            let request = format!("{name} {} {count}\n", round * count);
            self.child.stdin.as_ref().context("no input")?.write_all(request.as_bytes())?;
            let mut answer = String::new();
            self.output.borrow_mut().read_line(&mut answer)?;
            answer.trim().parse().with_context(|| format!("{name} answered {answer:?}"))
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
