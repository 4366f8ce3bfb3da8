//! A database, a relay, and pods that are directories on this machine.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tablecast_testbed::{Postgres, Process, free_port, output_of, wait_until};
use tempfile::TempDir;

use crate::{built, workspace_root};

pub const DEADLINE: Duration = Duration::from_secs(120);

pub struct Live {
    _relay: Process,
    relay_address: String,
    pub postgres: Postgres,
    scratch: TempDir,
}

pub struct Pod {
    _app: Process,
    pub sidecar: Process,
    pub address: SocketAddr,
}

impl Live {
    /// Takes the names of two files under `examples`.
    pub fn start(schema: &str, dataset: &str) -> Result<Self> {
        let read = |name| fs::read_to_string(workspace_root().join("examples").join(name));
        let (postgres, scratch) = (Postgres::builder().try_start()?, TempDir::new()?);
        postgres.try_psql(&read(schema)?)?;
        let bucket = format!("file://{}/bucket/", scratch.path().display());
        let dataset = read(dataset)?.replace("s3://replicas/", &bucket);
        ensure!(dataset.contains(&bucket), "the example's bucket has changed");
        fs::write(scratch.path().join("dataset.yaml"), dataset)?;

        let relay_address = format!("127.0.0.1:{}", free_port());
        let mut relay = role("relay", &scratch, &postgres)?;
        let relay = Process::spawn("relay", relay.args(["--listen", &relay_address]));
        wait_until("the relay", DEADLINE, || relay.log().contains("capturing"));
        output_of(role("snapshot", &scratch, &postgres)?.arg("--full"))?;
        Ok(Self { _relay: relay, relay_address, postgres, scratch })
    }

    /// Starts a sidecar and then an application, and waits until that listens.
    pub fn pod(&self, dataset: &str, app: &mut Command) -> Result<Pod> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let root = self.scratch.path().join(address.port().to_string());
        let mut sidecar = role("sidecar", &self.scratch, &self.postgres)?;
        sidecar.arg(format!("--relay=http://{}", self.relay_address));
        let sidecar = Process::spawn("sidecar", sidecar.arg("--dir").arg(root.join(dataset)));
        wait_until("the copy", DEADLINE, || sidecar.log().contains("serving"));
        let app = app.env("TABLECAST_DIR", root).env("LISTEN", address.to_string());
        let mut app = Process::spawn("application", app);
        wait_until("the application", DEADLINE, || {
            assert!(app.is_running());
            TcpStream::connect(address).is_ok()
        });
        Ok(Pod { _app: app, sidecar, address })
    }
}

fn role(name: &str, scratch: &TempDir, postgres: &Postgres) -> Result<Command> {
    let mut command = Command::new(built("debug")?.join("tablecast"));
    command.args([name, "-f", "dataset.yaml"]).current_dir(scratch);
    command.env("TABLECAST_DATABASE_URL", postgres.url()).env("AWS_EC2_METADATA_DISABLED", "true");
    Ok(command)
}
