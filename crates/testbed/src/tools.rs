//! Programs installed on first use, into one directory per user.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;

use crate::output_of;

/// Where programs are installed: `TABLECAST_TEST_TOOLS`, or a directory under `/var/tmp`.
///
/// It is not under the home directory, because root runs PostgreSQL as another user.
pub fn directory() -> Result<PathBuf> {
    let user = geteuid().as_raw();
    let default = || format!("/var/tmp/tablecast-tools-{user}").into();
    let directory = env::var_os("TABLECAST_TEST_TOOLS").map_or_else(default, PathBuf::from);
    fs::create_dir_all(&directory)
        .with_context(|| format!("cannot make {}", directory.display()))?;
    ensure!(
        fs::symlink_metadata(&directory)?.uid() == user,
        "{} belongs to another user; set TABLECAST_TEST_TOOLS to a directory of yours",
        directory.display()
    );
    fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
    Ok(directory)
}

/// Installs packages from conda-forge, once, and returns the `bin` directory that holds them.
pub fn conda(packages: &[&str]) -> Result<PathBuf> {
    let prefix = install_once(packages, |prefix| {
        let installer = conda_installer().context(
            "micromamba, mamba or conda must be on PATH; micromamba is a single file, and its \
             manual says how to get it",
        )?;
        let mut create = Command::new(installer);
        create.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]);
        output_of(create.arg("--prefix").arg(prefix).args(packages)).map(drop)
    })?;
    Ok(prefix.join("bin"))
}

/// The `helm` program.
pub fn helm() -> Result<PathBuf> {
    Ok(conda(&["kubernetes-helm"])?.join("helm"))
}

/// The `promtool` on PATH, or else Debian's. conda-forge's Prometheus lacks it.
pub fn promtool() -> Result<PathBuf> {
    if let Some(installed) = on_path("promtool") {
        return Ok(installed);
    }
    // Newer releases have it in a package of its own.
    let root =
        debian(&["prometheus"]).and_then(|root| match root.join("usr/bin/promtool").exists() {
            true => Ok(root),
            false => debian(&["promtool"]),
        });
    Ok(root.context("put Prometheus's promtool on PATH")?.join("usr/bin/promtool"))
}

pub(crate) fn conda_installer() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|directory| directory.join(program)).find(|file| file.is_file())
}

/// Installs Debian packages on the machine itself, which takes root.
pub(crate) fn apt_install(packages: &[&str]) -> Result<()> {
    eprintln!("Installing {} with apt-get", packages.join(", "));
    output_of(apt_get().arg("update"))?;
    output_of(apt_get().args(["install", "--no-install-recommends"]).args(packages)).map(drop)
}

/// Unpacks Debian packages and the libraries that the machine lacks for them, once, and returns
/// their root. No service is started.
pub fn debian(packages: &[&str]) -> Result<PathBuf> {
    install_once(packages, |root| {
        let downloads = tempfile::tempdir()?;
        output_of(apt_get().arg("update"))?;
        output_of(
            apt_get()
                .arg("download")
                .args(packages)
                .args(missing_libraries(packages)?)
                .current_dir(&downloads),
        )?;
        for package in fs::read_dir(&downloads)? {
            output_of(Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(root))?;
        }
        Ok(())
    })
}

/// Their names differ from one release to the next.
fn missing_libraries(packages: &[&str]) -> Result<BTreeSet<String>> {
    let mut depends = Command::new("apt-cache");
    let listed = output_of(depends.env("LC_ALL", "C").arg("depends").args(packages))?;
    let is_installed = |name: &str| {
        let query = ["--show", "--showformat=${db:Status-Status}", name];
        output_of(Command::new("dpkg-query").args(query))
            .is_ok_and(|status| status.starts_with("installed"))
    };
    Ok(listed
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .filter(|name| name.starts_with("lib") && !is_installed(name))
        .map(String::from)
        .collect())
}

fn apt_get() -> Command {
    let mut command = Command::new("apt-get");
    command.env("DEBIAN_FRONTEND", "noninteractive").arg("-qq");
    command
}

/// A marker is written last, so an interrupted installation is done again.
fn install_once(packages: &[&str], install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let tools = directory()?;
    let prefix = tools.join(packages.join("_").replace('=', "-"));
    let marker = prefix.join(".installed");
    if marker.exists() {
        return Ok(prefix);
    }
    let lock = File::create(tools.join("install.lock"))?;
    lock.lock()?;
    if !marker.exists() {
        let names = packages.join(", ");
        eprintln!("Installing {names} into {}", tools.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        install(&prefix).with_context(|| format!("cannot install {names}"))?;
        File::create(marker)?;
    }
    Ok(prefix)
}
