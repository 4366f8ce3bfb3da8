//! A private PostgreSQL server.

use std::{
    fs,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::{Process, free_port, output_of, process::output_with_input, tools};

const OLDEST_VERSION: u32 = 14;
const DEFAULT_VERSION: u32 = 18;
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

const SETTINGS: [(&str, &str); 8] = [
    ("listen_addresses", "127.0.0.1"),
    ("unix_socket_directories", ""),
    ("wal_level", "logical"),
    ("max_wal_senders", "32"),
    ("max_replication_slots", "32"),
    ("fsync", "off"),
    ("timezone", "UTC"),
    // Unlike POSIX shared memory, this goes away with the data directory.
    ("dynamic_shared_memory_type", "mmap"),
];

/// A server on a loopback port, with `wal_level=logical`. It trusts the superuser `postgres`.
pub struct Postgres {
    server: Option<Process>,
    programs: PathBuf,
    port: u16,
    data_dir: PathBuf,
    _scratch: TempDir,
}

/// How a server stops.
#[derive(Clone, Copy, Debug)]
pub enum Shutdown {
    /// With a checkpoint, once its WAL senders are done.
    Fast,
    /// As in a crash.
    Immediate,
}

/// The choices for a new [`Postgres`].
#[derive(Default)]
pub struct PostgresBuilder {
    version: Option<u32>,
    prefer_installed: bool,
    programs: Option<PathBuf>,
    settings: Vec<(String, String)>,
    initdb_args: Vec<String>,
    hba: Option<String>,
    port: Option<u16>,
    data_dir: Option<PathBuf>,
    scratch: Option<TempDir>,
}

impl PostgresBuilder {
    /// The major version. By default `TABLECAST_TEST_POSTGRES`, or 18.
    pub fn version(mut self, major: u32) -> Self {
        self.version = Some(major);
        self
    }

    /// Uses the machine's own PostgreSQL, if it has 14 or later.
    pub fn prefer_installed(mut self) -> Self {
        self.prefer_installed = true;
        self
    }

    /// A line of `postgresql.conf`, which `ALTER SYSTEM` can override later.
    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.to_owned(), value.to_string()));
        self
    }

    /// One more argument for `initdb`, such as `--encoding=WIN1251`.
    pub fn initdb_arg(mut self, argument: &str) -> Self {
        self.initdb_args.push(argument.to_owned());
        self
    }

    /// Lines of `pg_hba.conf`, put before those that trust every loopback client.
    pub fn hba(mut self, lines: &str) -> Self {
        self.hba = Some(lines.to_owned());
        self
    }

    /// The port, to take the place of a server that has stopped.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// An existing data directory, which stays the caller's to remove.
    pub fn data_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(directory.into());
        self
    }

    /// Installs PostgreSQL if need be, starts it, and waits until it takes connections.
    #[track_caller]
    pub fn start(self) -> Postgres {
        self.try_start().unwrap()
    }

    /// Like [`start`](Self::start), for a caller that is not a test.
    pub fn try_start(mut self) -> Result<Postgres> {
        let scratch = self.scratch.take().map_or_else(scratch_directory, Ok)?;
        let mut postgres = Postgres {
            server: None,
            programs: self.install()?,
            port: self.port.unwrap_or_else(free_port),
            data_dir: self.data_dir.take().unwrap_or_else(|| scratch.path().join("data")),
            _scratch: scratch,
        };
        if postgres.data_dir.exists() {
            give_to_server(&postgres.data_dir)?;
        } else {
            let mut initdb = postgres.server_command("initdb");
            initdb.args(["--no-sync", "--auth=trust", "--username=postgres"]);
            initdb.args(["--encoding=UTF8", "--locale=C"]).args(&self.initdb_args);
            output_of(initdb.arg(&postgres.data_dir))?;
            postgres.configure(SETTINGS)?;
        }
        postgres.configure(self.settings.iter().map(|(name, value)| (&**name, &**value)))?;
        if let Some(lines) = self.hba {
            let file = postgres.data_dir.join("pg_hba.conf");
            fs::write(&file, format!("{lines}\n{}", fs::read_to_string(&file)?))?;
        }
        postgres.launch()?;
        Ok(postgres)
    }

    /// Installs the chosen version if need be, and returns the directory of its programs.
    pub fn install(&self) -> Result<PathBuf> {
        if let Some(programs) = &self.programs {
            return Ok(programs.clone());
        }
        if self.prefer_installed {
            if installed().is_none() && tools::conda_installer().is_none() {
                tools::apt_install(&["postgresql"])
                    .context("install PostgreSQL 14 or later, or micromamba, and try again")?;
            }
            if let Some(programs) = installed() {
                return Ok(programs);
            }
        }
        let major = match (self.version, std::env::var("TABLECAST_TEST_POSTGRES")) {
            (Some(major), _) => major,
            (None, Ok(text)) => text.parse().context("TABLECAST_TEST_POSTGRES must be a number")?,
            (None, Err(_)) => DEFAULT_VERSION,
        };
        tools::conda(&[&format!("postgresql={major}")])
    }
}

impl Postgres {
    /// Chooses how a server differs from the default.
    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    /// Starts a default server.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// The superuser's connection string for the database `postgres`.
    pub fn url(&self) -> String {
        format!("postgresql://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The data directory.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        major_version(&self.programs).expect("the version of a server that has run")
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        self.server.as_ref().map(Process::log).unwrap_or_default()
    }

    /// The path of one of the server's programs, such as `psql` or `pgbench`.
    pub fn bin(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    /// One of the server's programs, set up to connect to this server and to no other.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin(name));
        for (variable, _) in std::env::vars_os() {
            if variable.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(variable);
            }
        }
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", "postgres").env("PGDATABASE", "postgres");
        command.env("PGCLIENTENCODING", "UTF8");
        command
    }

    /// Runs a script, each statement in its own transaction unless it says `BEGIN`. Returns the
    /// rows, with `|` between values and without the last line end.
    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        self.try_psql(sql).with_context(|| sql.chars().take(500).collect::<String>()).unwrap()
    }

    /// Like [`psql`](Self::psql), with the server's message as the error.
    pub fn try_psql(&self, sql: &str) -> Result<String> {
        let mut psql = self.command("psql");
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]);
        let mut rows = output_with_input(psql.arg("--set=ON_ERROR_STOP=1"), sql)?;
        if rows.ends_with('\n') {
            rows.pop();
        }
        Ok(rows)
    }

    /// Stops the server and waits for it to end.
    #[track_caller]
    pub fn stop(&mut self, shutdown: Shutdown) {
        self.server.take().expect("a running server").stop(match shutdown {
            Shutdown::Fast => Signal::INT,
            Shutdown::Immediate => Signal::QUIT,
        });
    }

    /// Starts a stopped server, on the same port.
    #[track_caller]
    pub fn start_again(&mut self) {
        assert!(self.server.is_none(), "the server is running");
        self.launch().unwrap();
    }

    /// Takes a base backup, from which the builder starts a server with the same settings.
    /// `options` go to `pg_basebackup`: with `--write-recovery-conf` that server is a standby.
    #[track_caller]
    pub fn backup(&self, options: &[&str]) -> PostgresBuilder {
        let scratch = scratch_directory().unwrap();
        let mut backup = self.server_command("pg_basebackup");
        backup.args(["--no-sync", "--checkpoint=fast"]).args(options);
        output_of(backup.arg("--pgdata").arg(scratch.path().join("data"))).unwrap();
        PostgresBuilder {
            programs: Some(self.programs.clone()),
            scratch: Some(scratch),
            ..PostgresBuilder::default()
        }
    }

    /// Makes a standby the primary, and waits until it takes writes.
    #[track_caller]
    pub fn promote(&self) {
        assert_eq!(self.psql("SELECT pg_promote()"), "t");
    }

    /// Writes a file, such as a TLS key, into the data directory for the server alone to read.
    #[track_caller]
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        let file = self.data_dir.join(name);
        fs::write(&file, contents).unwrap();
        give_to_server(&file).unwrap();
    }

    fn server_command(&self, name: &str) -> Command {
        let mut command = self.command(name);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY).env_remove("HOME");
        }
        command.env_remove("PGCLIENTENCODING").env("LC_ALL", "C").current_dir("/");
        command
    }

    fn configure<'a>(&self, settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
        let path = self.data_dir.join("postgresql.conf");
        let mut file = fs::File::options().append(true).open(path)?;
        for (name, value) in settings {
            writeln!(file, "{name} = '{}'", value.replace('\\', r"\\").replace('\'', "''"))?;
        }
        Ok(())
    }

    fn launch(&mut self) -> Result<()> {
        let mut command = self.server_command("postgres");
        command.arg("-D").arg(&self.data_dir).args(["-p", &self.port.to_string()]);
        let mut server = Process::start("postgres", &mut command, Signal::QUIT)?;
        // The lock file has the postmaster's id on its first line and its state on the last.
        let (lock_file, pid) = (self.data_dir.join("postmaster.pid"), server.pid());
        server.await_ready(|| {
            let text = fs::read_to_string(&lock_file).unwrap_or_default();
            text.starts_with(&format!("{pid}\n")) && text.trim_end().ends_with("ready")
        })?;
        self.server = Some(server);
        Ok(())
    }
}

fn scratch_directory() -> Result<TempDir> {
    let directory = TempDir::with_prefix("tablecast-postgres-")?;
    give_to_server(directory.path())?;
    Ok(directory)
}

fn give_to_server(path: &Path) -> Result<()> {
    if geteuid().is_root() {
        output_of(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(path))?;
    }
    output_of(Command::new("chmod").arg("go=").arg(path)).map(drop)
}

/// The newest server on `PATH`, or in the place where Debian keeps servers.
fn installed() -> Option<PathBuf> {
    let on_path = tools::on_path("initdb").and_then(|initdb| fs::canonicalize(initdb).ok());
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    (debian.map(|version| version.path().join("bin")))
        .chain(on_path.map(|initdb| initdb.with_file_name("")))
        .filter(|programs| major_version(programs) >= Some(OLDEST_VERSION))
        .max_by_key(|programs| major_version(programs))
}

fn major_version(programs: &Path) -> Option<u32> {
    let banner = output_of(Command::new(programs.join("postgres")).arg("--version")).ok()?;
    banner.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}
