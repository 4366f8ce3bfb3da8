//! A private S3 server.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
};

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use crate::{Process, free_port, http_get, output_of, tools};

/// MinIO over plain HTTP, with one empty bucket.
pub struct Minio {
    server: Option<Process>,
    address: SocketAddr,
    directory: TempDir,
}

impl Minio {
    /// The bucket that exists from the start.
    pub const BUCKET: &str = "tablecast";
    /// The administrator's access key.
    pub const ACCESS_KEY: &str = "testbed";
    /// The administrator's secret key.
    pub const SECRET_KEY: &str = "testbed-secret-key";
    /// The access key that [`add_reader`](Self::add_reader) makes.
    pub const READER_ACCESS_KEY: &str = "reader";
    /// Its secret key.
    pub const READER_SECRET_KEY: &str = "reader-secret-key";
    /// The server's region.
    pub const REGION: &str = "us-east-1";

    /// Installs MinIO if need be, and returns the program.
    pub fn install() -> Result<PathBuf> {
        Ok(tools::conda(&["minio-server"])?.join("minio"))
    }

    /// Installs MinIO's client if need be, and returns the program.
    pub fn install_client() -> Result<PathBuf> {
        Ok(tools::conda(&["minio-client"])?.join("mc"))
    }

    /// Starts a server on loopback, and waits until it answers.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into())
    }

    /// Starts a server on another address, such as that of a cluster's node.
    #[track_caller]
    pub fn start_on(ip: IpAddr) -> Self {
        let directory = TempDir::with_prefix("tablecast-minio-").unwrap();
        // On a single drive, each top-level directory is a bucket.
        std::fs::create_dir_all(directory.path().join("data").join(Self::BUCKET)).unwrap();
        let address = SocketAddr::new(ip, free_port());
        let mut minio = Self { server: None, address, directory };
        minio.start_again();
        minio
    }

    /// The URL for `bucket.endpoint`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Variables that give an AWS client this server's keys, and keep it from every other address.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        Self::env_for(&self.endpoint())
    }

    /// The same for a proxy, or for another server that has these keys.
    pub fn env_for(endpoint: &str) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ACCESS_KEY_ID", Self::ACCESS_KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET_KEY.into()),
            ("AWS_REGION", Self::REGION.into()),
            ("AWS_ENDPOINT_URL", endpoint.into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ]
    }

    /// Adds a user who can only list the bucket and get its objects.
    #[track_caller]
    pub fn add_reader(&self) {
        let (user, secret, bucket) =
            (Self::READER_ACCESS_KEY, Self::READER_SECRET_KEY, Self::BUCKET);
        let policy = json!({"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Action": ["s3:ListBucket", "s3:GetObject"],
            "Resource": [format!("arn:aws:s3:::{bucket}"), format!("arn:aws:s3:::{bucket}/*")],
        }]});
        std::fs::write(self.directory.path().join("policy.json"), policy.to_string()).unwrap();
        let client = |line: &str| self.client(line.split(' '));
        client(&format!("admin user add root {user} {secret}")).unwrap();
        client("admin policy create root read policy.json").unwrap();
        client(&format!("admin policy attach root read --user={user}")).unwrap();
        let refusal = client(&format!("cp policy.json reader/{bucket}/trial")).unwrap_err();
        assert!(refusal.to_string().contains("Insufficient permissions"), "{refusal}");
    }

    /// Gives that user another secret key.
    #[track_caller]
    pub fn set_reader_key(&self, secret: &str) {
        self.client(["admin", "user", "add", "root", Self::READER_ACCESS_KEY, secret]).unwrap();
    }

    /// Runs MinIO's client, which knows this server as `root` and as `reader`, and returns its output.
    pub fn client<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
        let url = |user, secret| format!("http://{user}:{secret}@{}", self.address);
        let mut command = Command::new(Self::install_client()?);
        command.current_dir(&self.directory).env_clear();
        command.args(["--config-dir", "client"]).args(arguments);
        command.env("HOME", self.directory.path()).env("MINIO_UPDATE", "off");
        command.env("MC_HOST_root", url(Self::ACCESS_KEY, Self::SECRET_KEY));
        command.env("MC_HOST_reader", url(Self::READER_ACCESS_KEY, Self::READER_SECRET_KEY));
        output_of(&mut command)
    }

    /// The server's process, to freeze with `Signal::STOP` and thaw with `Signal::CONT`.
    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.server.as_mut().expect("a running server")
    }

    /// Kills the server. Its objects stay.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Starts a stopped server, on the same port.
    #[track_caller]
    pub fn start_again(&mut self) {
        assert!(self.server.is_none(), "the server is running");
        let mut command = Command::new(Self::install().unwrap());
        command.current_dir(&self.directory).env_clear().env("HOME", self.directory.path());
        command.args(["server", "data", "--quiet", "--address", &self.address.to_string()]);
        command.envs([
            ("MINIO_ROOT_USER", Self::ACCESS_KEY),
            ("MINIO_ROOT_PASSWORD", Self::SECRET_KEY),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
            // Takes a drive on the root file system, and sets less memory aside.
            ("MINIO_CI_CD", "on"),
        ]);
        let mut server = Process::spawn("minio", &mut command);
        server.await_ready(|| self.takes_writes().unwrap_or(false)).unwrap();
        self.server = Some(server);
    }

    fn takes_writes(&self) -> Result<bool> {
        Ok(http_get(self.address, "/minio/health/cluster")?.starts_with("200"))
    }
}
