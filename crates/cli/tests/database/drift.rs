//! Copies that went wrong in silence are found, counted and repaired.

use std::{fs, os::unix::fs::FileExt, path::PathBuf};

use tablecast_testbed::{Signal, wait_until};

use crate::rig::{DEADLINE, Rig, T, copy_rows, query_rows};

const SPEC: &str = "tables: [{name: t}]";
/// Removes the row with id 1 and logs nothing that logical decoding sees.
const HIDDEN_DELETE: &str =
    "CREATE EXTENSION pg_surgery; SELECT heap_force_kill('t', ARRAY['(0,1)']::tid[])";

fn files(directory: PathBuf, ending: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(path, ending));
        } else if path.extension().is_some_and(|extension| extension == ending) {
            found.push(path);
        }
    }
    found.sort();
    found
}

fn alter_row_in_files(rig: &Rig) {
    let base = &files(rig.path("copy"), "base")[0];
    let at = fs::read(base).unwrap().windows(6).position(|bytes| bytes == b"row 13").unwrap();
    fs::File::options().write(true).open(base).unwrap().write_all_at(b"R", at as u64).unwrap();
    assert_ne!(copy_rows(&rig.sync(), "t"), Some(query_rows(&mut rig.client(), "TABLE t")));
}

#[test]
fn a_row_altered_in_a_pods_files_is_repaired_after_the_next_full_snapshot() {
    // An update takes the altered bytes out of the files, and leaves only the digest wrong.
    for later in ["", "UPDATE t SET n = 0"] {
        let rig = Rig::new(T, SPEC);
        let _roles = rig.start_roles();
        let epoch = rig.epoch();
        alter_row_in_files(&rig);
        rig.sql(later);
        rig.succeed(&["snapshot", "--full"]);
        rig.await_status("a repair", |status| (status.pods.repairs == 1).then_some(()));
        wait_until("a sound copy", DEADLINE, || rig.sync().verify().is_ok());
        rig.await_equal("t");
        assert_eq!(rig.epoch(), epoch, "one pod's damage costs the database nothing");
    }
}

#[test]
fn a_change_hidden_from_the_stream_is_found_by_the_next_full_snapshot() {
    let rig = Rig::new(T, SPEC);
    let _roles = rig.start_roles();
    rig.sql(HIDDEN_DELETE);
    assert_eq!(rig.sync().table("t").unwrap().row_count().unwrap(), 20);
    assert!(
        rig.succeed(&["snapshot", "--full"]).contains("the replicated rows of public.t differ")
    );
    assert_eq!(rig.take_awaited_snapshot().reason, "Drift");
    rig.await_equal("t");
    assert_eq!(rig.await_status("the count", Some).drifts, 1);
}

#[test]
fn a_change_that_does_not_fit_the_copy_is_never_shown_and_the_next_snapshot_rebuilds() {
    let rig = Rig::new(T, SPEC);
    let _roles = rig.start_roles();
    let before = rig.version();
    rig.sql(&format!("{HIDDEN_DELETE}; INSERT INTO t VALUES (1, 0, 'again')"));
    rig.await_status("a stuck pod", |status| {
        let waits = |pod: &tablecast_protocol::PodReport| {
            pod.problem.as_ref().is_some_and(|p| p.reason == "WaitingForSnapshot")
        };
        (status.changed_since_snapshot && status.pods.laggards.iter().any(waits)).then_some(())
    });
    assert_eq!(rig.version(), before);
    assert!(rig.succeed(&["snapshot"]).contains("asked for a rebuild"));
    nudge_relay(&rig);
    assert_eq!(rig.take_awaited_snapshot().reason, "Drift");
    rig.await_equal("t");
}

/// The relay looks at the bucket by itself only while a snapshot is due.
fn nudge_relay(rig: &Rig) {
    rig.sql(&format!("SELECT pg_logical_emit_message(true, '{}', '')", rig.slot()));
}

#[test]
fn a_damaged_snapshot_is_never_served_and_an_older_one_takes_its_place() {
    let rig = Rig::new(T, SPEC);
    let _roles = rig.start_roles();
    let flip = |path: &PathBuf| {
        let mut bytes = fs::read(path).unwrap();
        bytes[40] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let cut = |path: &PathBuf| fs::write(path, &fs::read(path).unwrap()[..50]).unwrap();
    let delete = |path: &PathBuf| fs::remove_file(path).unwrap();
    for (directory, damage) in
        [("flipped", &flip as &dyn Fn(&PathBuf)), ("cut", &cut), ("deleted", &delete)]
    {
        rig.sql("UPDATE t SET n = n + 1");
        rig.succeed(&["snapshot", "--full"]);
        damage(files(rig.path("bucket"), "parquet").last().unwrap());
        let pod = rig.sidecar(directory);
        rig.await_equal_to(directory, "t", "TABLE t");
        assert!(pod.log().contains("in the bucket is damaged"));
    }
}

#[test]
fn a_damaged_segment_is_never_applied_and_a_later_snapshot_gets_past_it() {
    let rig = Rig::new(T, SPEC);
    let (mut relay, _sidecar) = rig.start_roles();
    rig.sql("UPDATE t SET n = 0");
    rig.await_status("a stored change", |status| status.changed_since_snapshot.then_some(()));
    relay.stop(Signal::TERM);
    let size = |path: &PathBuf| fs::metadata(path).unwrap().len();
    let segment = files(rig.path("bucket"), "zst").into_iter().max_by_key(size).unwrap();
    fs::File::options()
        .write(true)
        .open(&segment)
        .unwrap()
        .write_all_at(b"\xff\xff", size(&segment) / 2)
        .unwrap();

    let _relay = rig.relay();
    let pod = rig.sidecar("new");
    wait_until("the pod to notice", DEADLINE, || pod.log().contains("is damaged"));
    assert!(tablecast::open(rig.path("new")).and_then(|copy| copy.view()).is_err());
    rig.succeed(&["snapshot", "--full"]);
    rig.await_equal_to("new", "t", "TABLE t");
}
