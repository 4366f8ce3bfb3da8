//! A compaction keeps a base's format for as long as the changed rows fit it.

use std::collections::BTreeMap;

use fastrand::Rng;
use tablecast::format::base::Header;
use tablecast::format::fields::Field;
use tablecast::model::TableSchema;

use crate::fixture::{self, Fixture, INT, NULL, TEXT, all_texts, encode, encode_row, files};

const IDS: i64 = 1000;
const COLUMNS: [&str; 7] = ["title", "id", "empty", "n", "code", "status", "note"];

type Rows = BTreeMap<i64, Vec<String>>;

fn table() -> TableSchema {
    let columns = COLUMNS.map(|name| (name, if ["id", "n"].contains(&name) { INT } else { TEXT }));
    fixture::table("t", &columns, &[1], &[])
}

fn random_row(rng: &mut Rng, id: i64) -> Vec<String> {
    let mut text = |least, most| {
        let length = rng.usize(least..=most);
        String::from_iter((0..length).map(|_| rng.alphanumeric()))
    };
    let (title, code, note, n) = (text(9, 12), text(5, 5), text(7, 8), text(0, 3).len());
    let or_null = |text: &str| if text.starts_with(['0', 'a']) { NULL } else { text }.to_owned();
    let status = rng.choice(["waiting", "shipped", "returned", NULL]).unwrap();
    let n = or_null(&n.to_string());
    vec![title, id.to_string(), String::new(), n, code, status.into(), or_null(&note)]
}

/// The name and the fields of the only base.
fn base(fixture: &Fixture) -> (std::path::PathBuf, Vec<u8>) {
    let mut paths = files(&fixture.directory);
    paths.retain(|path| path.extension().is_some_and(|end| end == "base"));
    let [path] = paths.try_into().unwrap();
    let bytes = std::fs::read(&path).unwrap();
    let fields = &bytes[size_of::<Header>()..][..COLUMNS.len() * size_of::<Field>()];
    (path, fields.to_vec())
}

/// Sets one cell of the first row, changes other rows until the shard has been compacted, checks
/// them all, and returns whether the format has stayed.
fn keeps_format(column: &str, value: &str) -> bool {
    let (rng, table) = (&mut Rng::with_seed(1), table());
    let mut rows: Rows = (0..IDS).map(|id| (id, random_row(rng, id))).collect();
    let encoded = rows.values().map(|row| encode_row(&table, row)).collect();
    let mut fixture = Fixture::encoded(table.clone(), encoded, IDS as usize);
    let (before, volume) = (base(&fixture), &mut fixture.volume);

    // A new format would count ids from 1.
    volume.delete(0, &encode([INT], &["0"])).unwrap();
    rows.remove(&0);
    let first = rows.get_mut(&1).unwrap();
    first[COLUMNS.iter().position(|name| *name == column).unwrap()] = value.into();
    volume.update(0, None, &encode_row(&table, first)).unwrap();
    for _ in 0..4 * IDS {
        let id = rng.i64(2..IDS);
        let row = random_row(rng, id);
        let sent = encode_row(&table, &row);
        volume.prefetch([(0, &sent[..]), (0, &sent[..3]), (0, &[7; 40]), (1, &sent)]);
        match rows.insert(id, row) {
            None => volume.insert(0, &sent).unwrap(),
            Some(_) if rng.u8(..4) > 0 => volume.update(0, None, &sent).unwrap(),
            Some(_) => {
                rows.remove(&id);
                volume.delete(0, &encode([INT], &[id.to_string()])).unwrap();
            }
        }
    }
    fixture.publish();
    let after = base(&fixture);
    assert_ne!(after.0, before.0);
    let view = fixture.view();
    view.verify().unwrap();
    let found = view.table("t").unwrap();
    assert_eq!(all_texts(found.scan()), Vec::from_iter(rows.values().cloned()));
    for id in 0..IDS {
        assert_eq!(found.get(id).unwrap().map(fixture::texts).as_ref(), rows.get(&id));
    }
    after.1 == before.1
}

#[test]
fn rows_that_fit_keep_the_format() {
    assert!(keeps_format("status", "returned"));
}

#[test]
fn a_row_that_does_not_fit_gets_a_new_format() {
    for (column, value) in [
        ("n", "5"),
        ("n", "0"),
        ("title", "far longer than any other title"),
        ("title", NULL),
        ("code", "four"),
        ("empty", "x"),
        ("status", "lost"),
    ] {
        assert!(!keeps_format(column, value), "{column} = {value}");
    }
}
