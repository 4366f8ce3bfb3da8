//! A private Valkey server.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{Process, free_port, tools};

/// Valkey on loopback, with nothing saved to disk.
pub struct Valkey {
    _server: Process,
    address: SocketAddr,
    _directory: TempDir,
}

impl Valkey {
    /// Installs Valkey if need be, starts it, and waits until it takes connections.
    pub fn start() -> Result<Self> {
        let directory = TempDir::with_prefix("tablecast-valkey-")?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let mut command = Command::new(tools::conda(&["valkey-server"])?.join("valkey-server"));
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        let mut server = Process::spawn("valkey", command.current_dir(&directory));
        server.await_ready(|| TcpStream::connect(address).is_ok())?;
        Ok(Self { _server: server, address, _directory: directory })
    }

    /// The URL for a client.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }
}
