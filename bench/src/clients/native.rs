//! Go and Java, beside Rust and beside their own maps of objects.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tablecast_testbed::clients::{self, Native};
use tablecast_testbed::output_of;

use super::remote::Remote;
use super::{GETS, Stage};
use crate::measure::{Clock, race};
use crate::report::{self, peer};

fn sources(language: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(language)
}

pub fn go(stage: &Stage) -> Result<()> {
    let native = Native::build(true)?;
    let program = native.output("go-bench");
    output_of(native.go()?.args(["build", "-o"]).arg(&program).current_dir(sources("go")))?;
    let go = stage.remote(&mut std::process::Command::new(program))?;
    gets(stage, "Go", &go)?;
    batches(stage, "Go: 200 keys, a key", &go)
}

pub fn java(stage: &Stage) -> Result<()> {
    let native = Native::build(true)?;
    let (jar, classes) = (native.jar()?, native.output("java-bench"));
    clients::javac(&[&sources("java")], &[&jar], &classes)?;
    let class_path = std::env::join_paths([jar, classes])?;
    let start = |pages: &str| {
        let mut java = clients::jdk("java")?;
        // The map's loop is quickest under this collector, which lays each entry beside its object.
        java.args(["-XX:+UseParallelGC", "-Xms5g", "-Xmx8g", pages]);
        stage.remote(java.arg("-cp").arg(&class_path).arg("Bench"))
    };
    let java = start("-XX:-UseTransparentHugePages")?;
    gets(stage, "Java", &java)?;
    batches(stage, "Java: 200 keys, a key", &java)?;
    drop(java);
    batches(stage, "Java: the same, on huge pages", &start("-XX:+UseTransparentHugePages")?)
}

fn gets(stage: &Stage, language: &str, program: &Remote) -> Result<()> {
    let [rust, ours, other] = race(
        Clock::Wall,
        stage.rounds,
        GETS,
        [
            &mut |round| stage.rust(round),
            &mut program.work("get", GETS),
            &mut program.work("get_new", GETS),
        ],
    )?;
    let beside = [peer("Rust", rust).target(1.0 / 1.5)];
    report::row(&format!("{language}: get and two fields"), "ns", ours, &beside);
    let allocated = program.work("allocated", GETS)(0)?;
    report::row(
        &format!("{language}: allocated by that get"),
        "B",
        allocated as f64 / GETS as f64,
        &[],
    );
    report::row(&format!("{language}: get of a new object"), "ns", other, &[peer("Rust", rust)]);
    Ok(())
}

fn batches(stage: &Stage, work: &str, program: &Remote) -> Result<()> {
    let contenders = &mut ["batch", "map"].map(|work| program.work(work, GETS));
    let [batch, map] = contenders.each_mut();
    let [ours, map] = race(Clock::Wall, stage.rounds, GETS, [batch, map])?;
    report::row(work, "ns", ours, &[peer("its own map", map).target(1.0)]);
    Ok(())
}
