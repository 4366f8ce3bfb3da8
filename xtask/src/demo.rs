//! `cargo xtask demo`: from a private PostgreSQL to the example service, on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tablecast_testbed::{Postgres, Process, free_port, http_get, output_of};
use tempfile::TempDir;

use crate::{built, cargo, execute};

const TABLES: &str = include_str!("../../examples/catalog.sql");
const DATASET: &str = include_str!("../../examples/dataset.yaml");
const EXAMPLE_BUCKET: &str = "s3://replicas/catalog";
const PATIENCE: Duration = Duration::from_secs(60);

/// A change, a request to the service, and what its answer must come to hold.
const CHANGES: [(&str, &str, &str); 5] = [
    ("UPDATE products SET price = 12.50 WHERE id = 42;", "/products/42", "12.50"),
    (
        "INSERT INTO products VALUES (10001, 'NEW-1', 'Copper pan', 64, 1);",
        "/skus/NEW-1",
        "Copper pan",
    ),
    (
        "BEGIN; INSERT INTO categories VALUES (4, 'Sale'); \
         UPDATE products SET category_id = 4 WHERE id = 42; COMMIT;",
        "/products/42",
        "Sale",
    ),
    ("DELETE FROM products WHERE sku = 'NEW-1';", "/skus/NEW-1", "no such product"),
    ("UPDATE products SET price = price * 2 WHERE id <= 1000;", "/products/42", "25.00"),
];

pub fn run(release: bool) -> Result<()> {
    let programs = build(release)?;
    let tablecast = || Command::new(programs.join("tablecast"));
    let scratch = TempDir::with_prefix("tablecast-demo-")?;
    let copy = scratch.path().join("catalog");

    println!("Starting a private PostgreSQL, with the tables of examples/catalog.sql");
    let postgres = Postgres::builder().prefer_installed().try_start()?;
    postgres.try_psql(TABLES)?;

    println!("Starting `tablecast run` on examples/dataset.yaml, with a directory as the bucket");
    let mut command = tablecast();
    command.args(["run", "-f"]).arg(write_dataset(scratch.path())?);
    command.arg("--dir").arg(&copy);
    let mut run =
        Process::spawn("tablecast", command.env("TABLECAST_DATABASE_URL", postgres.url()));
    let inspect = || output_of(tablecast().arg("inspect").arg(&copy));
    let summary = wait(&mut run, Duration::from_millis(50), inspect)?;
    println!("\n$ tablecast inspect DIR\n{summary}");

    println!("Starting examples/catalog-service, which reads only that directory");
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
    let mut command = Command::new(programs.join("catalog-service"));
    command.env("TABLECAST_DIR", scratch.path());
    let mut service = Process::spawn("catalog-service", command.env("LISTEN", address.to_string()));
    let path = "/products/42";
    let answer = wait(&mut service, Duration::from_millis(10), || http_get(address, path))?;
    println!("\n  GET {path}  {answer}");

    show_changes(&postgres, &mut run, address)?;
    println!("\nEach time runs from sending the SQL to the service's first answer that shows it.");
    if !release {
        println!("These are from an unoptimized build. For real ones: cargo xtask demo --release");
    }
    Ok(())
}

fn show_changes(postgres: &Postgres, run: &mut Process, service: SocketAddr) -> Result<()> {
    let mut session = Session::open(postgres)?;
    for (sql, path, expected) in CHANGES {
        let shows_change = || {
            let answer = http_get(service, path)?;
            ensure!(answer.contains(expected), "{path} still answers {answer}");
            Ok(answer)
        };
        ensure!(shows_change().is_err(), "{path} shows a change not yet made");
        println!("\n{sql}");
        let sent = Instant::now();
        session.execute(sql)?;
        let answer = wait(run, Duration::from_micros(200), shows_change)?;
        let milliseconds = sent.elapsed().as_secs_f64() * 1000.0;
        println!("  GET {path}  {answer}\n  seen after {milliseconds:.1} ms");
    }
    Ok(())
}

/// Returns the directory of the programs.
fn build(release: bool) -> Result<PathBuf> {
    println!("Building Tablecast and the example service; the first time takes some minutes");
    let mut build = cargo(&["build", "--bin", "tablecast", "--bin", "catalog-service"]);
    execute(build.args(release.then_some("--release")))?;
    built(if release { "release" } else { "debug" })
}

fn write_dataset(scratch: &Path) -> Result<PathBuf> {
    ensure!(DATASET.contains(EXAMPLE_BUCKET), "the example's bucket has changed");
    let bucket = format!("file://{}/bucket", scratch.display());
    let path = scratch.join("dataset.yaml");
    fs::write(&path, DATASET.replace(EXAMPLE_BUCKET, &bucket))?;
    Ok(path)
}

/// Repeats `attempt` until it works, or `process` ends or takes too long.
fn wait<T>(
    process: &mut Process,
    pause: Duration,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if process.is_running() && start.elapsed() < PATIENCE => thread::sleep(pause),
            outcome => return outcome.with_context(|| format!("the log says:\n{}", process.log())),
        }
    }
}

/// One `psql` for all changes, so that no time shown includes starting a program or logging in.
struct Session(Child);

impl Session {
    fn open(postgres: &Postgres) -> Result<Self> {
        let mut psql = postgres.command("psql");
        psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]);
        let mut session = Self(psql.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        session.execute("")?;
        Ok(session)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        let (stdin, stdout) =
            (self.0.stdin.as_mut().zip(self.0.stdout.as_mut())).context("no pipes")?;
        stdin.write_all(format!("{sql}\n\\echo done\n").as_bytes())?;
        let mut line = String::new();
        BufReader::new(stdout).read_line(&mut line)?;
        ensure!(line == "done\n", "psql failed at: {sql}");
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}
