//! A client's driver, as a child process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use tablecast_testbed::wait_for;

use crate::stage::DEADLINE;

/// The clients, by their languages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Client {
    Rust,
    C,
    Go,
    Java,
    Python,
}

impl Client {
    /// Every client.
    pub const ALL: &[Self] = &[Self::Rust, Self::C, Self::Go, Self::Java, Self::Python];
}

pub struct Driver {
    pub client: Client,
    child: Child,
    answers: Receiver<String>,
}

impl Driver {
    pub fn start(client: Client, command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { client, child, answers }
    }

    pub fn send(&mut self, request: &str) {
        let sent = writeln!(self.child.stdin.as_ref().unwrap(), "{request}");
        sent.unwrap_or_else(|_| panic!("{:?} has ended before {request:?}", self.client));
    }

    pub fn receive(&mut self, request: &str) -> String {
        let answer = self.answers.recv_timeout(DEADLINE);
        answer.unwrap_or_else(|why| panic!("{:?} did not answer {request:?}: {why}", self.client))
    }

    /// Ends its input, and checks that it leaves cleanly with views still open.
    pub fn finish(mut self) {
        self.child.stdin = None;
        let status = wait_for("a driver's end", DEADLINE, || self.child.try_wait().unwrap());
        assert!(status.success(), "{:?} ended with {status}", self.client);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
