use std::fs;
use std::process::Command;

use tablecast_testbed::output_of;

use crate::copy::Copy;

#[test]
fn a_scan_of_a_copy_serves_as_the_rows_of_a_fixture() {
    let (folder, scan) = (tempfile::tempdir().unwrap(), ["stock", "--format=csv"]);
    let rows = Copy::stock().succeeds("scan", &scan);
    fs::write(folder.path().join("stock.csv"), &rows).unwrap();
    let table =
        "name: stock, columns: 'shop int4, item text, shelf text', keyColumns: [shop, item]";
    let file = folder.path().join("fixture.yaml");
    fs::write(&file, format!("tables: [{{{table}, file: stock.csv}}]")).unwrap();

    let copy = Copy::unready();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tablecast"));
    output_of(command.arg("fixture").arg("-f").arg(file).arg("--dir").arg(copy.directory()))
        .unwrap();
    assert_eq!(copy.succeeds("scan", &scan), rows);
}
