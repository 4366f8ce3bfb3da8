use std::io::Read;
use std::process::Stdio;

use tablecast::model::Kind;

use crate::copy::{self, Copy};

fn csv(arguments: &[&str]) -> String {
    let arguments = [&["stock", "--format", "csv"], arguments].concat();
    let text = Copy::stock().succeeds("scan", &arguments);
    text.strip_prefix("shop,item,shelf\n").unwrap().replace('\n', " ")
}

/// More rows than a pipe holds.
fn long_copy() -> Copy {
    let rows: Vec<_> = (0..30_000).map(|id| vec![Some(id.to_string())]).collect();
    Copy::of(copy::table(&[("id", Kind::Int4.into())]), &rows)
}

#[test]
fn rows_come_in_key_order_and_each_prefix_narrows_them() {
    assert_eq!(csv(&[]), "-5,\"\", -5,--json,a 1,pan,b 1,pot,a ");
    assert_eq!(csv(&["--prefix", "-5"]), "-5,\"\", -5,--json,a ");
    assert_eq!(csv(&["--prefix", "-5", "--prefix", ""]), "-5,\"\", ");
    assert_eq!(csv(&["--prefix", "7"]), "");
}

#[test]
fn an_index_gives_its_own_order_with_nulls_last() {
    let by_shelf = ["--index", "by_shelf", "--prefix", "a"];
    assert_eq!(csv(&by_shelf[..2]), "-5,--json,a 1,pot,a 1,pan,b -5,\"\", ");
    assert_eq!(csv(&by_shelf), "-5,--json,a 1,pot,a ");
}

#[test]
fn a_wrong_index_or_prefix_exits_with_2_before_the_header() {
    let copy = Copy::stock();
    copy.fails(2, "by_shelf", "scan", &["stock", "--format=csv", "--index=shelf"]);
    copy.fails(2, "shop int4", "scan", &["stock", "--format=csv", "--prefix=x"]);
}

#[test]
fn a_long_scan_prints_every_row_once() {
    let expected: String = (0..30_000).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    assert!(long_copy().succeeds("scan", &["stock"]) == expected);
}

#[test]
fn a_reader_that_leaves_early_ends_the_scan_quietly() {
    let copy = long_copy();
    let mut scan = copy.command("scan", &["stock"]);
    let mut scan = scan.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    scan.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = scan.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = Copy::stock().command("scan", &["stock"]).stdout(full).output();
    assert_eq!(output.unwrap().status.code(), Some(2));
}
