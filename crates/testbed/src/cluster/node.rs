//! The namespaces that keep a node apart from its machine. Nothing on the node changes the
//! machine's network, mounts or kernel settings, and all of it ends with its first process.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::Write,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Network, cgroups::Cgroups, leftovers};
use crate::{Process, output_of, tools};

pub(super) const NAMESPACES: [&str; 6] =
    ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"];
pub(super) const BRIDGE: &str = "pods";
/// Otherwise the bridge takes one of its pods', and cuts the others off for a while when that goes.
const BRIDGE_MAC: &str = "02:00:00:00:00:01";

/// The kubelet would write these to the whole machine, so it is shown files that already hold them.
const KERNEL_SETTINGS: [(&str, &str); 6] = [
    ("kernel/keys/root_maxbytes", "25000000"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
];

/// Where the node's programs are.
pub(super) struct Programs {
    pub(super) cni_plugins: PathBuf,
    pub(super) busybox: PathBuf,
    path: OsString,
}

impl Programs {
    pub(super) fn install() -> Result<Self> {
        let conda =
            tools::conda(&["kubernetes=1.34", "coredns", "cni-plugins", "runc", "openssl"])?;
        let debian = tools::debian(&["containerd", "etcd-server", "busybox"])?;
        let system = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
        let present = |program| system.iter().any(|directory| directory.join(program).exists());
        if !["ip", "iptables", "conntrack"].into_iter().all(present) {
            tools::apt_install(&["iproute2", "iptables", "conntrack"])?;
        }
        let own = [conda.clone(), tools::helm()?.with_file_name(""), debian.join("usr/bin")];
        let busybox = ["bin/busybox", "usr/bin/busybox"].map(|file| debian.join(file));
        Ok(Self {
            cni_plugins: conda.with_file_name("lib/cni"),
            busybox: busybox.into_iter().find(|file| file.exists()).context("no busybox")?,
            path: env::join_paths(own.iter().chain(&system))?,
        })
    }
}

/// Fields drop in order: the processes end, then their groups go, then their files.
pub(super) struct Node {
    _unshare: Process,
    cgroups: Cgroups,
    state: TempDir,
    first_process: String,
    cgroup_entrances: Arc<[File]>,
    pub(super) programs: Programs,
    pub(super) network: Network,
}

impl Node {
    pub(super) fn start(network: Network) -> Result<Self> {
        let programs = Programs::install()?;
        // Container layers are too large for a /tmp that is in memory.
        let states = tools::directory()?.join("nodes");
        fs::create_dir_all(&states)?;
        for state in leftovers::abandoned_in(&states) {
            let _ = fs::remove_dir_all(state);
        }
        let mut state = tempfile::Builder::new();
        let private = state.permissions(fs::Permissions::from_mode(0o700));
        let state = private.prefix(&leftovers::new_name()).tempdir_in(states)?;
        let cgroups = Cgroups::create()?;

        let mut command = Command::new("unshare");
        command.args(NAMESPACES).args(["--kill-child", "--mount-proc"]);
        // With SIGCHLD ignored, the kernel reaps the orphans that fall to the first process.
        command.args(["env", "--ignore-signal=CHLD", "sleep", "infinity"]);
        join_cgroups(&mut command, open_all(cgroups.entrances())?);
        let mut unshare = Process::start("the node", &mut command, Signal::KILL)?;
        let children = format!("/proc/{0}/task/{0}/children", unshare.pid());
        let mut first_process = String::new();
        unshare.await_ready(|| {
            first_process = fs::read_to_string(&children).unwrap_or_default().trim().to_owned();
            fs::read(format!("/proc/{first_process}/comm")).is_ok_and(|name| name == b"sleep\n")
        })?;

        let cgroup_entrances = open_all(cgroups.vacate_root()?)?;
        let node = Self {
            _unshare: unshare,
            cgroups,
            state,
            first_process,
            cgroup_entrances,
            programs,
            network,
        };
        node.run("hostname", &["node"])?;
        node.mount_own_files()?;
        node.build_network()?;
        Ok(node)
    }

    /// The directory of the node's files, and the working directory of its commands.
    pub(super) fn state(&self) -> &Path {
        self.state.path()
    }

    pub(super) fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.first_process]).args(NAMESPACES);
        // `nsenter --wd` would open the directory among the machine's mounts.
        command.args(["env", "--chdir"]).arg(self.state()).arg(program);
        command.env_clear().env("PATH", &self.programs.path).env("HOME", self.state());
        command.env("KUBECONFIG", self.state().join("kubeconfig"));
        join_cgroups(&mut command, self.cgroup_entrances.clone());
        command
    }

    pub(super) fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        output_of(self.command(program).args(args)).with_context(|| format!("{program} {args:?}"))
    }

    /// Moves the calling thread into the node's network.
    pub(super) fn join_network(&self) -> Result<()> {
        #[cfg(target_os = "linux")]
        rustix::thread::move_into_link_name_space(
            std::os::fd::AsFd::as_fd(&File::open(format!("/proc/{}/ns/net", self.first_process))?),
            Some(rustix::thread::LinkNameSpaceType::Network),
        )?;
        Ok(())
    }

    fn mount_own_files(&self) -> Result<()> {
        // The mounts are already cut off from the machine's. Volumes need them shared on the node.
        self.run("mount", &["--make-rshared", "/"])?;
        for directory in ["/run", "/var/lib", "/var/log"] {
            let own = format!("root{directory}");
            fs::create_dir_all(self.state().join(&own))?;
            self.run("mount", &["--bind", &own, directory])?;
        }
        for (setting, value) in KERNEL_SETTINGS {
            let (own, real) = (setting.replace('/', "."), format!("/proc/sys/{setting}"));
            if Path::new(&real).exists() {
                fs::write(self.state().join(&own), value)?;
                self.run("mount", &["--bind", &own, &real])?;
            }
        }
        // A mount made inside the cgroup namespace starts at the node's own group.
        for hierarchy in &self.cgroups.hierarchies {
            let (kind, target) = (&hierarchy.file_system, &hierarchy.mount_point);
            self.run("umount", &[target])?;
            self.run("mount", &["--types", kind, "--options", &hierarchy.options, kind, target])?;
        }
        Ok(())
    }

    fn build_network(&self) -> Result<()> {
        let Network { node, pods, everywhere, .. } = self.network;
        let (_, prefix) = pods.split_once('/').context("a network")?;
        // Otherwise an IPv6 address cannot be used in its first seconds.
        let at_once = if node.is_ipv6() { "nodad" } else { "" };
        let script = format!(
            "link set lo up
             link add {BRIDGE} address {BRIDGE_MAC} type bridge
             address add {node}/{prefix} dev {BRIDGE} {at_once}
             link set {BRIDGE} up
             route add {everywhere} dev {BRIDGE}\n"
        );
        fs::write(self.state().join("network"), script)?;
        self.run("ip", &["-batch", "network"]).map(drop)
    }
}

fn open_all(files: impl IntoIterator<Item = PathBuf>) -> std::io::Result<Arc<[File]>> {
    files.into_iter().map(|file| File::options().write(true).open(file)).collect()
}

fn join_cgroups(command: &mut Command, entrances: Arc<[File]>) {
    // SAFETY: between fork and exec the closure only writes to open files, and allocates nothing.
    unsafe {
        command.pre_exec(move || entrances.iter().try_for_each(|mut file| file.write_all(b"0")));
    }
}
