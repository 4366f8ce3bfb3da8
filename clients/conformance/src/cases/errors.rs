//! Calls that must fail, and crash nothing.

use crate::Client::{self, *};
use crate::stage::Stage;

pub fn misfits(stage: &mut Stage) {
    for (request, kind) in [
        ("open absent", "NotReady"),
        ("count 0 absent", "UnknownName"),
        ("count 0 stock;", "UnknownName"),
        ("get 0 accounts absent:int int:1", "UnknownName"),
        ("get 0 accounts N:int int:1", "UnknownName"),
        ("scan 0 stock n:int absent asc all", "UnknownName"),
        ("watch accounts absent", "UnknownName"),
        ("get 0 stock n:int int:1", "BadKey"),
        ("get 0 accounts n:int int:1|int:2", "BadKey"),
        ("get 0 accounts n:int str:one", "BadKey"),
        ("get 0 accounts n:int bool:true", "BadKey"),
        ("get 0 accounts n:int date:1", "BadKey"),
        ("get 0 by_text n:int int:1", "BadKey"),
        ("get 0 by_decimal n:int decimal:1.505", "BadKey"),
        ("get_many 0 stock n:int int:1 int:2", "BadKey"),
        ("get_many 0 accounts n:int str:1 str:one", "BadKey"),
        ("scan 0 stock n:int - asc prefix int:1|int:2|int:3", "BadKey"),
        ("scan 0 stock n:int - asc starts_with int:1", "BadKey"),
    ] {
        stage.expect(&Vec::from_iter(request.split(' ')), &format!("error {kind}"));
    }
    // In Python the column decides the type.
    for column in ["body:int", "double:int", "big:timestamp", "bigs:int", "big:int[]"] {
        let request = ["get", "0", "kinds", column, "int:1"];
        stage.expect_of(&[Rust, C, Go, Java], &request, "error WrongType");
    }
    // Go and Java read any column as a string, and Go has one type for dates and timestamps.
    stage.expect_of(&[Rust, C], &["get", "0", "kinds", "big:str", "int:1"], "error WrongType");
    let day = ["get", "0", "kinds", "day:timestamp", "int:1"];
    stage.expect_of(&[Rust, C, Java], &day, "error WrongType");
    let path = stage.directory().display().to_string();
    stage.expect(&["open", &path], "ok");
    stage.expect(&["get", "0", "accounts", "n:int", "int:1"], "100");
}

pub fn closed(stage: &mut Stage) {
    // Rust's compiler refuses all of these.
    const CHECKED: &[Client] = &[C, Go, Java, Python];
    stage.expect(&["view", "1"], "ok");
    stage.expect_of(CHECKED, &["hold", "1", "accounts", "int:2"], "ok");
    stage.expect_of(CHECKED, &["held", "accounts", "id:int,n:int"], "2,100");
    stage.expect(&["close", "1"], "ok");
    // A new view may take the closed one's memory.
    stage.expect(&["view", "2"], "ok");
    // A row of Python's reads the view. The others are copies.
    for (columns, row) in [("id:int,n:int", "2,100"), ("n:text", "x313030")] {
        stage.expect_of(&[Python], &["held", "accounts", columns], "error Closed");
        stage.expect_of(&[C, Go, Java], &["held", "accounts", columns], row);
    }
    for request in [
        "count 1 accounts",
        "get 1 accounts n:int int:1",
        "get_many 1 accounts n:int int:1",
        "scan 1 stock n:int by_bin asc all",
    ] {
        stage.expect_of(CHECKED, &Vec::from_iter(request.split(' ')), "error Closed");
    }
    stage.expect(&["close", "1"], "ok");
    stage.expect(&["get", "2", "accounts", "n:int", "int:1"], "100");
    stage.expect(&["leak", "10000"], "ok");
    stage.expect(&["view", "1"], "ok");
    stage.expect(&["get", "1", "accounts", "n:int", "int:1"], "100");
}
