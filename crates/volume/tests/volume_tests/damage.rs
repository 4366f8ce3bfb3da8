//! Files that are damaged, foreign or stale.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use fastrand::Rng;
use tablecast::format::{base, layout, overlay};
use tablecast::{Array, Dataset, ErrorKind, Result, Row, View};
use tablecast_volume::{Options, Volume};
use xxhash_rust::xxh3::xxh3_64;
use zerocopy::FromBytes;

use crate::fixture::{self, Fixture, all_texts, encode_row, files, simple_row, specimen, version};

fn overwrite(path: impl AsRef<Path>, offset: usize, bytes: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(bytes, offset as u64).unwrap();
}

fn open_error(directory: &Path) -> tablecast::Error {
    Dataset::open(directory).and_then(|dataset| dataset.view()).unwrap_err()
}

#[test]
fn a_row_altered_in_any_file_is_found_and_one_in_a_base_at_a_restart() {
    let holds = |path: &Path, text: &[u8]| {
        fs::read(path).unwrap().windows(text.len()).position(|window| window == text)
    };
    for (text, is_in_base) in [(&b"loaded 12"[..], true), (b"again 6", false)] {
        // Once in the table, and once in its index.
        for nth in 0..2 {
            let fixture = specimen();
            fixture.view().verify().unwrap();
            let (path, offset) = files(&fixture.directory)
                .into_iter()
                .filter_map(|path| Some((path.clone(), holds(&path, text)?)))
                .nth(nth)
                .unwrap();
            overwrite(path, offset + 1, b"Z");
            assert_eq!(fixture.view().verify().unwrap_err().kind(), ErrorKind::Damaged);
            let fixture = fixture.restart(|_| {});
            assert_eq!(fixture.volume.published().is_none(), is_in_base);
            let error = fixture.dataset.view().and_then(|view| view.verify()).unwrap_err();
            assert_eq!(
                error.kind(),
                if is_in_base { ErrorKind::NotReady } else { ErrorKind::Damaged }
            );
        }
    }
}

#[test]
fn an_unknown_version_or_a_missing_file_is_an_error_and_a_new_load_repairs_it() {
    for extension in ["control", "layout", "base", "overlay", "schema"] {
        let mut fixture = specimen().restart(|directory| {
            let path = files(directory)
                .into_iter()
                .rfind(|path| path.to_str().unwrap().ends_with(extension))
                .unwrap();
            if extension == "schema" {
                fs::remove_file(path).unwrap();
                assert_eq!(open_error(directory).kind(), ErrorKind::Damaged);
            } else {
                overwrite(path, 4, &[99]);
                let error = open_error(directory);
                assert!(
                    error.kind() == ErrorKind::UnknownFormat
                        && error.to_string().contains("version 99"),
                    "{error}"
                );
            }
        });
        assert_eq!(fixture.volume.published(), None);
        assert_eq!(files(&fixture.directory).len(), 2, "only the control file and the lock remain");
        let schema = tablecast::model::Schema { tables: vec![fixture::simple()] };
        fixture::load(&mut fixture.volume, &schema, &[vec![simple_row(1, "new")]], 1).unwrap();
        fixture.publish();
        assert_eq!(all_texts(fixture.view().table("t").unwrap().scan()), [["1", "new"]]);
    }
}

#[test]
fn a_copy_from_another_boot_is_refused_unless_sealed() {
    let fixture = Fixture::simple(3, 3).restart(|directory| {
        overwrite(directory.join("control"), 8, b"old boot");
        assert!(open_error(directory).to_string().contains("reboot"));
    });
    assert_eq!(fixture.volume.published(), None);

    let mut fixture = Fixture::simple(3, 3);
    fixture.volume.insert(0, &simple_row(9, "unpublished")).unwrap();
    fixture.volume.seal().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    for path in files(&fixture.directory) {
        fs::copy(&path, elsewhere.path().join(path.file_name().unwrap())).unwrap();
    }
    let boot = || fs::read(elsewhere.path().join("control")).unwrap()[8..16].to_vec();
    assert_eq!(boot(), [0; 8]);
    assert_eq!(
        Dataset::open(&elsewhere).unwrap().view().unwrap().table("t").unwrap().scan().count(),
        3
    );
    assert_eq!(
        Volume::open(&elsewhere, Options::default()).unwrap().published().unwrap().version,
        version(1)
    );
    assert_ne!(boot(), [0; 8], "a writer breaks the seal");
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    if used < 8 {
        return;
    }
    // Most of an overlay is empty slots, so prefer places near something.
    let at = std::iter::repeat_with(|| rng.usize(..used - 4))
        .take(40)
        .find(|&at| bytes[at] != 0)
        .unwrap_or(0);
    let (word, other) = (at / 4 * 4, rng.usize(..used - 4) / 4 * 4);
    match rng.u8(..20) {
        0 => bytes.truncate(at),
        1..6 => bytes[at] ^= 1 << rng.u8(..8),
        6..10 => bytes[at + rng.usize(..4)] = rng.u8(..),
        10..13 => bytes.copy_within(other..other + 4, word),
        _ => {
            let values = [
                0,
                1,
                u32::MAX,
                1 << 31,
                used as u32,
                word as u32,
                (word as u32).saturating_sub(12),
                other as u32,
            ];
            bytes[word..word + 4].copy_from_slice(&rng.choice(values).unwrap().to_le_bytes());
        }
    }
}

/// Makes a header's checksum right again, so that the damage gets past it.
fn forge_checksum(bytes: &mut [u8]) -> Option<()> {
    let end = match bytes.get(..4)? {
        b"TCbs" => base::Header::read_from_prefix(bytes)
            .ok()
            .map(|(header, _)| header.sections().prefix + usize::from(header.prefix))?,
        b"TCly" => layout::Header::read_from_prefix(bytes).ok()?.0.entry_at(0),
        b"TCov" => size_of::<overlay::Header>(),
        _ => return None,
    };
    let checksum = xxh3_64(bytes.get(16..end)?);
    bytes[8..16].copy_from_slice(&checksum.to_le_bytes());
    Some(())
}

fn read_everything(view: &View, sound: &View) {
    let touch = |row: Result<Row<'_>>| {
        if let Ok(row) = row {
            let _ = (
                format!("{row:?}"),
                row.get_by_name::<&[i32]>("list"),
                row.get_by_name::<&str>("name"),
            );
            let _ = (
                row.get_by_name::<Array<i32>>("list").map(Iterator::count),
                row.deserialize::<serde_json::Value>(),
            );
        }
    };
    let Ok(table) = view.table("t") else { return };
    let _ = (table.row_count(), view.digests(), view.bytes());
    table.scan().take(100).for_each(touch);
    table.scan().rev().take(100).for_each(touch);
    let keys = [0, 4, 5, 6, 9, 54, 55, 69, 100, 101];
    let _ = (keys.map(|key| table.get(key)), table.get_many(&keys));
    let _ = table.range(4..=100).map(|rows| (rows.clone().count(), rows.rev().count()));
    let _ = table
        .index("by_name")
        .and_then(|index| index.starts_with("in"))
        .map(|rows| (rows.clone().count(), rows.rev().count()));
    let _ = view.changes_since(sound).count();
}

/// Set `FUZZ_ROUNDS` for a longer run.
#[test]
fn no_damage_crashes_or_hangs_a_reader_or_gets_past_verify() {
    let fixture = specimen();
    fixture.volume.seal().unwrap();
    let sound = fixture.dataset.view().unwrap();
    let expected = all_texts(sound.table("t").unwrap().scan());
    let read = |path: std::path::PathBuf| {
        let mut bytes = fs::read(&path).unwrap();
        let (size, used) = (bytes.len(), bytes.iter().rposition(|&byte| byte != 0).unwrap() + 64);
        bytes.truncate(used);
        (path.file_name().unwrap().to_owned(), bytes, size)
    };
    let originals: Vec<_> = files(&fixture.directory).into_iter().map(read).collect();
    let (rounds, mut refused) =
        (std::env::var("FUZZ_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap()), 0);
    for seed in 0..rounds {
        let (rng, directory) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let victim = rng.usize(..originals.len());
        for (number, (name, original, size)) in originals.iter().enumerate() {
            let mut bytes = original.clone();
            if number == victim {
                (0..rng.usize(1..4)).for_each(|_| mutate(rng, &mut bytes));
                rng.bool().then(|| forge_checksum(&mut bytes));
            }
            let file = File::create(directory.path().join(name)).unwrap();
            file.write_all_at(&bytes, 0).unwrap();
            file.set_len(if bytes.len() == original.len() { *size } else { bytes.len() } as u64)
                .unwrap();
        }
        let view = Dataset::open(&directory).and_then(|dataset| dataset.view());
        view.iter().for_each(|view| read_everything(view, &sound));
        match view.and_then(|view| view.verify().map(|()| view)) {
            // Damage to the stamp can name the version before, which is as sound as the last.
            Ok(view) if view.version() != sound.version() => {}
            Ok(view) => {
                assert_eq!(all_texts(view.table("t").unwrap().scan()), expected, "seed {seed}")
            }
            Err(_) => refused += 1,
        }
        if seed % 8 == 0 {
            let mut volume = Volume::open(&directory, Options::default()).unwrap();
            let row = encode_row(&sound.schema().tables[0], &["5", "back", "infinity", "{}"]);
            let _ = volume.insert(0, &row).and_then(|()| volume.publish(version(9), 0, 0));
        }
    }
    assert!(refused > rounds / 2, "only {refused} of {rounds} mutations mattered");
}
