//! A private S3 server of a second make.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use crate::{Minio, Process, free_port, process::output_with_input, tools};

/// SeaweedFS on loopback over plain HTTP, with the same empty bucket and keys as [`Minio`].
pub struct Seaweed {
    _server: Process,
    port: u16,
    /// It makes these in `/tmp`, whatever it is told.
    sockets: Vec<String>,
    _directory: TempDir,
}

impl Seaweed {
    /// Installs SeaweedFS if need be, and returns the program.
    pub fn install() -> Result<PathBuf> {
        Ok(tools::conda(&["seaweedfs"])?.join("weed"))
    }

    /// Starts a server, and waits until it has the bucket.
    #[track_caller]
    pub fn start() -> Self {
        let directory = TempDir::with_prefix("tablecast-seaweed-").unwrap();
        let weed = |role: &str| {
            let mut command = Command::new(Self::install().unwrap());
            command.current_dir(&directory).env_clear().arg(role);
            command.env("HOME", directory.path()).env("TMPDIR", directory.path());
            command.env("AWS_EC2_METADATA_DISABLED", "true");
            command
        };
        let identities = json!({"identities": [{
            "name": "testbed",
            "credentials": [{"accessKey": Minio::ACCESS_KEY, "secretKey": Minio::SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }]});
        fs::write(directory.path().join("identities.json"), identities.to_string()).unwrap();

        let mut command = weed("server");
        command.args(
            "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.raftHashicorp \
             -master.heartbeatInterval=200ms -master.electionTimeout=300ms \
             -master.volumeSizeLimitMB=256 -volume.max=32 \
             -volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3 -s3.localSocket=s3.sock \
             -s3.config=identities.json -s3.port.iceberg=0"
                .split(' '),
        );
        let mut sockets = Vec::new();
        let [master, _, _, (port, _)] = ["master", "volume", "filer", "s3"].map(|part| {
            let (http, grpc) = (free_port(), free_port());
            command.args([format!("-{part}.port={http}"), format!("-{part}.port.grpc={grpc}")]);
            sockets.push(format!("/tmp/seaweedfs-{part}-grpc-{grpc}.sock"));
            (http, grpc)
        });
        let mut server = Process::spawn("seaweedfs", &mut command);
        let address = ([127, 0, 0, 1], port).into();
        server.await_ready(|| crate::http_get(address, "/status").is_ok()).unwrap();
        let mut shell = weed("shell");
        shell.arg(format!("-master=127.0.0.1:{}.{}", master.0, master.1));
        let create = format!("s3.bucket.create -name {}\n", Minio::BUCKET);
        let answer = output_with_input(&mut shell, &create).unwrap();
        assert!(answer.contains("created bucket"), "{answer}");
        Self { _server: server, port, sockets, _directory: directory }
    }

    /// The URL for `bucket.endpoint`.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|socket| drop(fs::remove_file(socket)));
    }
}
