//! A pod's start: what it downloads, and what it does about damage.

use std::{fs, os::unix::fs::FileExt, process::Command};

use jiff::{SignedDuration, Timestamp};
use tablecast_history::Shard;
use tablecast_testbed::{Signal, output_of, wait_until};

use crate::rig::{DEADLINE, Rig, T, block_on};

const SPEC: &str = "tables: [{name: t}]";

impl Rig {
    fn object(&self, shard: &Shard) -> std::path::PathBuf {
        self.path("bucket").join(&shard.key)
    }
}

#[test]
fn a_restarted_sidecar_needs_no_shard_that_it_has_even_from_half_a_load() {
    let rig = Rig::new(T, SPEC);
    let _relay = rig.relay();
    rig.take_awaited_snapshot();
    let uncut = rig.newest_manifest();
    let manifest = rig.cut_shards(|| 4);
    fs::remove_file(rig.object(&uncut.maps[0][0])).unwrap();
    let (last, others) = manifest.maps[0].split_last().unwrap();

    // Reading a pipe that has no writer never ends.
    fs::rename(rig.object(last), rig.path("spare")).unwrap();
    output_of(Command::new("mkfifo").arg(rig.object(last))).unwrap();
    let mut sidecar = rig.sidecar("copy");
    wait_until("the other shards", DEADLINE, || {
        let notes = fs::read_to_string(rig.path("copy/loading")).unwrap_or_default();
        notes.lines().count() == others.len()
    });
    sidecar.stop(Signal::KILL);

    fs::rename(rig.path("spare"), rig.object(last)).unwrap();
    others.iter().for_each(|shard| fs::remove_file(rig.object(shard)).unwrap());
    rig.sql("UPDATE t SET n = -n");
    let mut sidecar = rig.sidecar("copy");
    rig.await_equal("t");
    sidecar.stop(Signal::KILL);

    fs::remove_file(rig.object(last)).unwrap();
    rig.sql("DELETE FROM t WHERE id = 7");
    let sidecar = rig.sidecar("copy");
    rig.await_equal("t");
    assert!(!sidecar.log().contains("loading a snapshot"), "{}", sidecar.log());
}

#[test]
fn a_row_altered_in_an_overlay_while_the_sidecar_was_down_is_repaired() {
    for circumstance in ["following", "pinned", "no relay"] {
        let rig = Rig::new(T, &format!("{SPEC}\nlocalCopy: {{startup: {{relayTimeout: 1s}}}}"));
        let (mut relay, mut sidecar) = rig.start_roles();
        let version = rig.store("UPDATE t SET body = 'updated' WHERE id = 3");
        sidecar.stop(Signal::KILL);
        if circumstance == "pinned" {
            rig.succeed(&["pin", &version.to_string()]);
        } else if circumstance == "no relay" {
            // The bucket must get ahead of the copy, which never goes back in time.
            rig.sql("UPDATE t SET n = 0 WHERE id = 4");
            wait_until("a later segment", DEADLINE, || {
                let segments = block_on(rig.history().segments(version.epoch, version.position));
                segments.unwrap().iter().any(|later| later.has_commit_after(version.position))
            });
            relay.stop(Signal::KILL);
        }
        let mut files = fs::read_dir(rig.path("copy")).unwrap().map(|entry| entry.unwrap().path());
        let overlay =
            files.find(|path| path.extension().is_some_and(|end| end == "overlay")).unwrap();
        let at =
            fs::read(&overlay).unwrap().windows(7).position(|text| text == b"updated").unwrap();
        fs::File::options()
            .write(true)
            .open(overlay)
            .unwrap()
            .write_all_at(b"U", at as u64)
            .unwrap();

        let sidecar = rig.sidecar("copy");
        wait_until(circumstance, DEADLINE, || rig.open("copy").view().unwrap().verify().is_ok());
        rig.await_equal("t");
        assert_eq!(sidecar.log().matches("the copy is wrong").count(), 1, "{}", sidecar.log());
    }
}

#[test]
fn a_flipped_bit_in_a_shard_that_every_snapshot_shares_brings_a_full_snapshot() {
    let rig = Rig::new(T, SPEC);
    let relay = rig.relay();
    rig.take_awaited_snapshot();
    drop(relay);
    let mut manifest = rig.newest_manifest();
    let manifests = rig.path("bucket").join(format!("epochs/{}/manifests", manifest.version.epoch));
    fs::remove_dir_all(manifests).unwrap();
    manifest.finished = Timestamp::now() - SignedDuration::from_hours(1);
    block_on(rig.history().put_manifest(&manifest)).unwrap();
    let object = rig.object(&manifest.maps[0][0]);
    let mut bytes = fs::read(&object).unwrap();
    bytes[40] ^= 1;
    fs::write(object, bytes).unwrap();

    let run = rig.run();
    rig.await_equal("t");
    assert!(run.log().contains("DamagedObject"), "{}", run.log());
    assert_eq!(rig.epoch(), manifest.version.epoch, "running pods need not reload");
}
