use serde_json::{Value, json};

use crate::copy::{AGE, Copy};

#[test]
fn the_summary_has_the_version_the_age_and_each_table() {
    let copy = Copy::stock();
    let view = tablecast::Dataset::open(copy.directory()).unwrap().view().unwrap();
    let summary: Value = serde_json::from_str(&copy.succeeds("inspect", &["--json"])).unwrap();
    assert_eq!(summary["version"], view.version().to_string());
    assert!(summary["ageSeconds"].as_f64().unwrap() >= AGE.as_secs_f64());
    assert_eq!(
        summary["tables"],
        json!([{
            "name": "public.stock",
            "rows": 4,
            "bytes": view.bytes(),
            "columns": [
                {"name": "shop", "type": "int4"},
                {"name": "item", "type": "text"},
                {"name": "shelf", "type": "text"},
            ],
            "key": ["shop", "item"],
            "indexes": [{"name": "by_shelf", "columns": ["shelf"]}],
        }])
    );

    let text = copy.succeeds("inspect", &[]);
    assert!(text.starts_with(&format!("version  {}\n", view.version())));
    let table = text.lines().last().unwrap().split_whitespace();
    assert!(table.take(2).eq(["public.stock", "4"]), "{text}");
}

#[test]
fn every_command_exits_with_2_until_a_copy_is_ready() {
    let copy = Copy::unready();
    copy.fails(2, "no copy is ready", "inspect", &[]);
    copy.fails(2, "no copy is ready", "scan", &["stock"]);
    copy.fails(2, "no copy is ready", "get", &["stock", "1"]);
}
