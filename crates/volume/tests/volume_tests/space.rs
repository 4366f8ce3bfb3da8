//! What the files take, and what happens when there is no more room.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use tablecast::model::{ColumnType, Kind};
use tablecast_testbed::wait_until;
use tablecast_volume::Error;

use crate::fixture::{Fixture, INT, encode_row, files, in_own_process, simple_row, table};

const LIMIT: u64 = 2 << 20;

fn wait_for_release(fixture: &mut Fixture) {
    wait_until("readers to let go of old files", Duration::from_secs(60), || {
        fixture.volume.tidy();
        fixture.volume.held_bytes() == 0
    });
}

/// Inserts until the volume is full, and then shows that nothing was lost and that it can go on.
fn fill_and_recover(mut fixture: Fixture) {
    let (held, mut rows) = (fixture.view(), 2000);
    let error = loop {
        let batch = (rows..rows + 50)
            .try_for_each(|id| fixture.volume.insert(0, &simple_row(id, &format!("{id:0300}"))));
        match batch
            .and_then(|()| fixture.volume.publish(crate::fixture::version(rows as u64), 0, 0))
        {
            Ok(()) => rows += 50,
            Err(error) => break error,
        }
        let on_disk: u64 = files(&fixture.directory)
            .iter()
            .map(|path| path.metadata().unwrap().blocks() * 512)
            .sum();
        assert!(on_disk <= LIMIT, "{on_disk}");
    };
    assert!(
        matches!(error, Error::Full { held: 1.., .. }) && rows > 3000,
        "{error} after {rows} rows"
    );
    fixture.volume.discard().unwrap();
    let mut fixture = fixture.restart(|_| {});
    fixture.view().verify().unwrap();
    assert_eq!(fixture.view().table("t").unwrap().row_count().unwrap(), rows as u64);
    assert_eq!(held.table("t").unwrap().scan().count(), 2000);
    assert!(
        fixture.volume.held_bytes() > 0,
        "the held view's files are still counted after a restart"
    );
    drop(held);
    wait_for_release(&mut fixture);
    fixture.volume.truncate(0).unwrap();
    fixture.volume.insert(0, &simple_row(1, "room again")).unwrap();
    fixture.publish();
    assert_eq!(fixture.view().table("t").unwrap().scan().count(), 1);
}

#[test]
fn the_budget_is_never_passed() {
    let mut fixture = Fixture::simple(2000, 2000);
    fixture.volume.set_budget(Some(LIMIT));
    fill_and_recover(fixture);
}

#[cfg(target_os = "linux")]
#[test]
fn in_a_mount_namespace_a_full_file_system_is_an_error_and_not_a_signal() {
    let mount_point = tempfile::tempdir().unwrap();
    let script = format!(r#"mount -t tmpfs -o size={LIMIT} none "$0" && TMPDIR="$0" exec "$@""#);
    let wrapper = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        &script,
        mount_point.path().to_str().unwrap(),
    ];
    in_own_process(&wrapper, || fill_and_recover(Fixture::simple(2000, 2000)));
}

#[test]
fn idle_readers_let_go_of_old_files_also_after_a_fork() {
    in_own_process(&[], || {
        let mut fixture = Fixture::simple(100, 10);
        drop(fixture.view());
        let children = [false, true].map(|reads| {
            let (mut parent, mut child) = std::os::unix::net::UnixStream::pair().unwrap();
            // SAFETY: the child only reads the dataset and its socket, and then exits.
            if unsafe { libc::fork() } == 0 {
                drop(parent);
                let fine = !reads || fixture.dataset.view().is_ok_and(|view| view.verify().is_ok());
                let _ = std::io::Write::write(&mut child, &[fine.into()]);
                let _ = std::io::Read::read(&mut child, &mut [0]);
                // SAFETY: ends the child without the parent's clean-up.
                unsafe { libc::_exit(0) };
            }
            drop(child);
            let mut fine = [0];
            std::io::Read::read_exact(&mut parent, &mut fine).unwrap();
            assert_eq!(fine, [1]);
            parent
        });
        let held = fixture.view();
        fixture.volume.truncate(0).unwrap();
        fixture.publish();
        assert!(fixture.volume.held_bytes() > 0);
        drop(held);
        wait_for_release(&mut fixture);
        assert_eq!(
            files(&fixture.directory).len(),
            4,
            "the control file, the lock, the schema and the layout"
        );
        drop(children);
    });
}

#[test]
fn equal_values_are_stored_once_and_numbers_narrowly_also_after_compaction() {
    let table = table(
        "t",
        &[("id", INT), ("small", INT), ("set", ColumnType::array_of(Kind::Int8))],
        &[0],
        &[],
    );
    let set = |id: i64| {
        format!(
            "{{{}}}",
            (0..50).map(|element| (element + id % 10).to_string()).collect::<Vec<_>>().join(",")
        )
    };
    let row = |id: i64| {
        encode_row(&table, &[id.to_string(), (1_000_000_000_000 + id % 16).to_string(), set(id)])
    };
    let mut fixture = Fixture::encoded(table.clone(), (0..3000).map(row).collect(), 3000);
    let loaded = fixture.view().bytes();
    assert!(loaded < 3000 * 13, "{loaded}");
    for id in 3000..3900 {
        fixture.volume.insert(0, &row(id)).unwrap();
    }
    fixture.publish();
    let sizes = files(&fixture.directory)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|extension| extension == "base"));
    let newest = sizes.map(|path| path.metadata().unwrap().len()).next_back().unwrap();
    assert!((loaded + 1..3900 * 13).contains(&newest), "{newest}");
}
