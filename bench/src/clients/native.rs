//! Go and Java, beside Rust and beside their own maps of objects.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tablecast::Timestamp;
use tablecast_testbed::clients::{self, Native};
use tablecast_testbed::output_of;

use super::remote::Remote;
use super::{GETS, Stage};
use crate::measure::{Clock, race};
use crate::reader::REQUEST;
use crate::report::{self, peer};

fn sources(language: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(language)
}

pub fn go(stage: &Stage) -> Result<()> {
    let native = Native::build(true)?;
    let program = native.output("go-bench");
    output_of(native.go()?.args(["build", "-o"]).arg(&program).current_dir(sources("go")))?;
    let go = stage.remote(&mut Command::new(program))?;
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
        java.args(["-XX:+UseParallelGC", "-Xms5g", "-Xmx8g", "-XX:+AlwaysPreTouch", pages]);
        stage.remote(java.arg("-cp").arg(&class_path).arg("Bench"))
    };
    let java = start("-XX:-UseTransparentHugePages")?;
    gets(stage, "Java", &java)?;
    batches(stage, "Java: 200 keys, a key", &java)?;
    drop(java);
    batches(stage, "Java: the same, on huge pages", &start("-XX:+UseTransparentHugePages")?)
}

/// As [`Stage::rust`], but each get waits for the one before, so that the figure is one get's own time.
fn chained_rust(stage: &Stage, round: usize) -> Result<i64> {
    let view = stage.dataset.view()?;
    let price = view.table("products")?.column::<i64>("price")?;
    let updated_at = view.table("products")?.column::<Timestamp>("updated_at")?;
    let (zero, mut total) = (black_box(0), 0);
    for keys in stage.keys[round * GETS..][..GETS].chunks(REQUEST) {
        let view = stage.dataset.view()?;
        let products = view.table("products")?;
        for &key in keys {
            if let Some(row) = products.get(key + (total & zero))? {
                total += row.get(&price)? + row.get(&updated_at)?.micros % 1_000_000;
            }
        }
    }
    Ok(total)
}

fn gets(stage: &Stage, language: &str, program: &Remote) -> Result<()> {
    let [mut get, mut get_new] = ["get", "get_new"].map(|work| program.work(work, GETS));
    let (mut chained, mut free) = (|round| chained_rust(stage, round), |round| stage.rust(round));
    let [chained, ours, free, new] =
        race(Clock::Wall, stage.rounds, GETS, [&mut chained, &mut get, &mut free, &mut get_new])?;
    let rust = [peer("Rust, chained", chained), peer("Rust, overlapping", free)];
    let rust = rust.map(|peer| peer.target(1.0 / 1.5));
    report::row(&format!("{language}: get and two fields"), "ns", ours, &rust);
    let allocated = program.work("allocated", GETS)(0)? as f64 / GETS as f64;
    report::row(&format!("{language}: allocated by that get"), "B", allocated, &[]);
    report::row(&format!("{language}: get of a new object"), "ns", new, &[]);
    Ok(())
}

fn batches(stage: &Stage, work: &str, program: &Remote) -> Result<()> {
    let contenders = &mut ["batch", "map"].map(|work| program.work(work, GETS));
    let [batch, map] = contenders.each_mut();
    let [ours, map] = race(Clock::Wall, stage.rounds, GETS, [batch, map])?;
    report::row(work, "ns", ours, &[peer("its own map", map).target(1.0)]);
    Ok(())
}
