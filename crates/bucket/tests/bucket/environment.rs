//! Credentials come from the environment, which one process cannot vary safely between threads.

use std::process::Command;
use std::{env, thread};

use tablecast_bucket::{Bucket, Location};

const MARKER: &str = "TABLECAST_TEST_HAS_OWN_PROCESS";

pub const SECRET: &str = "a-secret-that-no-message-holds";
pub const SOME_KEYS: &[(&str, &str)] =
    &[("AWS_ACCESS_KEY_ID", "some-key"), ("AWS_SECRET_ACCESS_KEY", SECRET)];

/// Runs the calling test again in a process whose only AWS settings are `variables`.
pub fn with_aws_variables(variables: &[(&str, &str)], test: impl AsyncFnOnce()) {
    if env::var_os(MARKER).is_some() {
        return tokio::runtime::Runtime::new().unwrap().block_on(test());
    }
    let is_aws = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"AWS_");
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| !is_aws(name)))
        .env(MARKER, "1")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_CONFIG_FILE", "/dev/null")
        .env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
}

pub fn location(url: &str, endpoint: &str) -> Location {
    Location {
        url: url.to_owned(),
        endpoint: Some(endpoint.to_owned()),
        allow_http: true,
        ..Location::default()
    }
}

pub async fn open(url: &str, endpoint: &str) -> Bucket {
    Bucket::open(location(url, endpoint)).await.unwrap()
}
