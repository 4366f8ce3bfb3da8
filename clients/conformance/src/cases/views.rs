//! A view stays as it was, whatever the writer does.

use std::collections::BTreeSet;
use std::ffi::OsString;

use crate::Client::*;
use crate::stage::Stage;

const COLUMNS: &str = "id:int,n:int,body:str";

fn scan<'a>(slot: &'a str, columns: &'a str) -> [&'a str; 7] {
    ["scan", slot, "churn", columns, "-", "asc", "all"]
}

fn bases(stage: &Stage) -> BTreeSet<OsString> {
    let names = std::fs::read_dir(stage.directory()).unwrap().map(|file| file.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().ends_with(".base")).collect()
}

pub fn held(stage: &mut Stage) {
    let all_columns = &format!("{COLUMNS},doomed:int,retyped:int");
    let (version, rows) = (stage.version("0"), stage.rows(all_columns, "churn ORDER BY id"));
    let check = |stage: &mut Stage| {
        stage.expect(&scan("1", COLUMNS), &stage.rows(COLUMNS, "churn ORDER BY id"));
        stage.expect(&scan("0", all_columns), &rows);
        stage.expect(&["count", "0", "churn"], "500");
        stage.expect(&["version", "0"], &version);
    };

    let changes = "UPDATE churn SET n = n + 1 WHERE id < 9; DELETE FROM churn WHERE id = 9;
        INSERT INTO churn VALUES (0, 0, 0, 0, 'new')";
    stage.commit_and_view(changes, "1");
    check(stage);

    let before = bases(stage);
    let compacted = (0..100).any(|_| {
        stage.commit_and_view("UPDATE churn SET n = n + 1, body = repeat(md5(body), 8)", "1");
        bases(stage) != before
    });
    assert!(compacted, "the writer compacts a table that is rewritten again and again");
    check(stage);

    // The columns move, so a handle that kept its position would read another one.
    let change = "ALTER TABLE churn DROP doomed, ALTER retyped TYPE text, ADD added int DEFAULT 7";
    stage.commit_and_view(change, "1");
    check(stage);
    stage.expect(&["get", "1", "churn", "added:int,retyped:str", "int:1"], "7,x31");
    stage.expect(&["get", "1", "churn", "doomed:int", "int:1"], "error UnknownName");
    stage.expect(&["get", "0", "churn", "added:int", "int:1"], "error UnknownName");
    let retyped = ["get", "1", "churn", "retyped:int", "int:1"];
    stage.expect_of(&[Rust, C, Go, Java], &retyped, "error WrongType");
    check(stage);
}
