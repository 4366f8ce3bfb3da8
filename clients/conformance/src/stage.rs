//! A database, a writer, and the drivers that read its copy.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tablecast_testbed::{Postgres, Process, output_of, wait_until};
use tempfile::TempDir;

use crate::driver::{Client, Driver};
use crate::oracle;

pub const DEADLINE: Duration = Duration::from_secs(120);
/// For a driver's wait that should succeed, in milliseconds.
pub const PATIENCE: &str = "90000";

pub struct Stage {
    drivers: Vec<Driver>,
    pub writer: Process,
    pub postgres: Postgres,
    root: TempDir,
    checks: usize,
    failures: usize,
}

impl Stage {
    /// Leaves the dataset open in every driver, with a view in slot 0.
    pub fn start(program: &Path, drivers: Vec<(Client, Command)>) -> Self {
        let postgres = Postgres::builder().setting("timezone", "UTC").start();
        postgres.psql(include_str!("../schema.sql"));
        let root = TempDir::new().unwrap();
        let bucket = format!("file://{}/bucket", root.path().display());
        let dataset = include_str!("../dataset.yaml").replace("BUCKET", &bucket);
        fs::write(root.path().join("dataset.yaml"), dataset).unwrap();
        let tablecast = |arguments: &[&str]| {
            let mut command = Command::new(program);
            command.args(arguments).current_dir(&root).env("AWS_EC2_METADATA_DISABLED", "true");
            command.env("TABLECAST_DATABASE_URL", postgres.url());
            command
        };
        let mut run = tablecast(&["run", "-f", "dataset.yaml", "--dir", "./live"]);
        let writer = Process::spawn("tablecast run", &mut run);
        let drivers = Vec::from_iter(drivers.into_iter().map(|(client, mut command)| {
            Driver::start(client, command.env("TABLECAST_DIR", root.path()))
        }));
        wait_until("the copy", DEADLINE, || {
            output_of(&mut tablecast(&["inspect", "./live"])).is_ok()
        });
        let mut stage = Self { drivers, writer, postgres, root, checks: 0, failures: 0 };
        stage.expect(&["open", "live"], "ok");
        stage.expect(&["view", "0"], "ok");
        stage
    }

    /// The copy's directory.
    pub fn directory(&self) -> PathBuf {
        self.root.path().join("live")
    }

    /// PostgreSQL's answer, for `SELECT columns FROM source`.
    pub fn rows(&self, columns: &str, source: &str) -> String {
        self.postgres.psql(&oracle::rows(columns, source))
    }

    /// Runs `sql`, and returns a token for reading what it wrote.
    pub fn commit(&self, sql: &str) -> String {
        self.postgres.psql(sql);
        self.postgres.psql("SELECT pg_logical_emit_message(true, 'tablecast', '')")
    }

    /// Runs `sql`, and has each driver put a view that shows it in a slot.
    #[track_caller]
    pub fn commit_and_view(&mut self, sql: &str, slot: &str) {
        let token = self.commit(sql);
        self.expect(&["wait_lsn", slot, &token, PATIENCE], "ok");
    }

    /// The answers of these clients. `meanwhile` runs once the request is on its way.
    pub fn ask(
        &mut self,
        clients: &[Client],
        request: &[&str],
        meanwhile: impl FnOnce(&Postgres),
    ) -> Vec<(Client, String)> {
        let request = request.join("\t");
        let mut asked = Vec::from_iter(self.drivers.iter_mut());
        asked.retain(|driver| clients.contains(&driver.client));
        asked.iter_mut().for_each(|driver| driver.send(&request));
        meanwhile(&self.postgres);
        asked.into_iter().map(|driver| (driver.client, driver.receive(&request))).collect()
    }

    /// Reports each answer that is not right, and goes on.
    #[track_caller]
    pub fn judge(
        &mut self,
        request: &[&str],
        answers: Vec<(Client, String)>,
        wanted: &str,
        is_right: impl Fn(&str) -> bool,
    ) {
        for (client, answer) in answers {
            self.checks += 1;
            if !is_right(&answer) {
                self.failures += 1;
                let (place, request) = (std::panic::Location::caller(), request.join(" "));
                eprintln!("{place}: {client:?}: {request:.300}");
                eprintln!("  answered {answer:.600}\n  expected {wanted:.600}");
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self, request: &[&str], wanted: &str) {
        self.expect_of(Client::ALL, request, wanted);
    }

    #[track_caller]
    pub fn expect_of(&mut self, clients: &[Client], request: &[&str], wanted: &str) {
        let answers = self.ask(clients, request, |_| {});
        self.judge(request, answers, wanted, |answer| answer == wanted);
    }

    #[track_caller]
    pub fn expect_that(&mut self, request: &[&str], wanted: &str, is_right: impl Fn(&str) -> bool) {
        let answers = self.ask(Client::ALL, request, |_| {});
        self.judge(request, answers, wanted, is_right);
    }

    /// The version of the view in a slot, on which all clients must agree.
    #[track_caller]
    pub fn version(&mut self, slot: &str) -> String {
        let (_, version) = self.ask(Client::ALL, &["version", slot], |_| {}).swap_remove(0);
        self.expect(&["version", slot], &version);
        version
    }

    pub fn finish(mut self) {
        let clients = Vec::from_iter(self.drivers.iter().map(|driver| driver.client));
        self.drivers.drain(..).for_each(Driver::finish);
        assert!(self.failures == 0, "{} of {} answers were wrong", self.failures, self.checks);
        eprintln!("conformance: all {} answers of {clients:?} were right", self.checks);
    }
}
