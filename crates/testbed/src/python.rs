//! The Python client, installed as a user installs it, beside the tools that check it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::output_of;

/// What the client is built from.
const SOURCES: [&str; 6] = [
    "Cargo.lock",
    "Cargo.toml",
    "clients/python",
    "crates/fixture",
    "crates/reader",
    "crates/volume",
];

/// A virtual environment under `target/python`.
pub struct Python {
    environment: PathBuf,
}

impl Python {
    /// Runs `pip install git+file://...` on a repository that holds the checkout as it is now,
    /// unless that has been done for the same sources.
    pub fn install(release: bool) -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
        let (home, profile) = (root.join("target/python"), if release { "release" } else { "dev" });
        fs::create_dir_all(&home)?;
        let lock = File::create(home.join("install.lock"))?;
        lock.lock()?;

        let repository = tempfile::tempdir()?;
        let git = |arguments: &[&str]| {
            let mut git = Command::new("git");
            git.current_dir(&root).arg("--git-dir").arg(repository.path()).arg("--work-tree=.");
            git.args(["-c", "user.name=test", "-c", "user.email=test@tablecast.invalid"]);
            output_of(git.args(arguments))
        };
        git(&["init", "--quiet"])?;
        git(&["add", "--all"])?;
        let sources = git(&[&["ls-files", "--stage"][..], &SOURCES].concat())?;
        let python = Self { environment: home.join(format!("environment-{profile}")) };
        let marker = python.environment.join("sources");
        if fs::read_to_string(&marker).is_ok_and(|installed| installed == sources) {
            return Ok(python);
        }

        eprintln!("Building and installing the Python client");
        git(&["commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message=The checkout"])?;
        if !python.environment.join("bin/pip").exists() {
            output_of(Command::new("python3").args(["-m", "venv"]).arg(&python.environment))
                .context("the Python client needs Python 3.10 or later, with venv")?;
        }
        let pip = || {
            let mut pip = python.module("pip");
            pip.current_dir(&repository).args(["install", "--quiet", "--no-compile"]);
            pip
        };
        output_of(
            pip().arg("--requirement").arg(root.join("clients/python/requirements-dev.txt")),
        )?;
        let url = format!("git+file://{}#subdirectory=clients/python", repository.path().display());
        // pip builds in a new clone each time, but the dependencies' artifacts can stay.
        output_of(
            pip()
                .args(["--force-reinstall", "--no-deps", &url])
                .env("CARGO_TARGET_DIR", home.join("build"))
                .env("MATURIN_PEP517_ARGS", format!("--profile={profile}")),
        )?;
        fs::write(marker, sources)?;
        Ok(python)
    }

    /// The interpreter.
    pub fn command(&self) -> Command {
        Command::new(self.environment.join("bin/python"))
    }

    /// `python -m name`.
    pub fn module(&self, name: &str) -> Command {
        let mut command = self.command();
        command.args(["-m", name]);
        command
    }
}
