//! Finding rows.

use crate::stage::Stage;

const STOCK: &str = "item:int,depot:int,n:int,bin:str";
/// The MD5 of "1".
const UUID: &str = "c4ca4238a0b923820dcc509a6f75849b";

pub fn single(stage: &mut Stage) {
    let many = "date:19782|time:3600000000|timestamp:1709164800000001|bytes:x00ff|float:1.5";
    for (table, key, condition) in [
        ("stock", "int:3|int:4", "(item, depot) = (3, 4)"),
        ("public.stock", "int:-2|str:40", "(item, depot) = (-2, 40)"),
        ("by_text", "str:A-1", "id = 'A-1'"),
        ("by_text", "str:", "id = ''"),
        ("by_text", "str:é", "id = 'é'"),
        ("by_text", "str:🦀", "id = '🦀'"),
        ("by_text", &format!("str:{}", "long ".repeat(200)), "id LIKE 'long%'"),
        ("by_uuid", &format!("uuid:x{UUID}"), "id = md5('1')::uuid"),
        ("by_uuid", "str:C4CA4238-A0B9-2382-0DCC-509A6F75849B", "id = md5('1')::uuid"),
        ("by_decimal", "decimal:1.5", "id = 1.5"),
        ("by_decimal", "decimal:1.5000", "id = 1.5"),
        ("by_decimal", "decimal:-1.25", "id = -1.25"),
        ("by_decimal", "int:1000", "id = 1000"),
        ("by_decimal", "float:1.5", "id = 1.5"),
        ("by_decimal", "str:2", "id = 2"),
        ("by_numeric", "decimal:1.5", "id = 1.5"),
        ("by_numeric", "decimal:0.00000001", "id = 0.00000001"),
        ("by_numeric", "int:2", "id = 2"),
        ("by_many", &format!("bool:true|{many}"), "flag AND double = 1.5"),
        ("by_many", &format!("bool:false|{many}"), "NOT flag"),
        (
            "by_many",
            "bool:true|date:-1|time:3600000000|timestamp:-1|bytes:x|float:-0.0",
            "double = 0",
        ),
    ] {
        let row = stage.rows("n:int", &format!("{table} WHERE {condition}"));
        assert!(row.parse::<i32>().is_ok(), "{condition} chooses one row");
        stage.expect(&["get", "0", table, "n:int", key], &row);
        stage.expect(&["get_many", "0", table, "n:int", key, key], &format!("{row};{row}"));
    }
    for (table, key) in [
        ("stock", "int:3|int:41"),
        ("stock", "int:3|int:4294967300"),
        ("stock", "int:3|null"),
        ("accounts", "int:0"),
        ("accounts", "int:4294967297"),
        ("ledger", "int:1"),
        ("by_text", "str:A-"),
        ("by_uuid", "uuid:x00000000000000000000000000000000"),
        ("by_decimal", "decimal:1.51"),
    ] {
        stage.expect(&["get", "0", table, "n:int", key], "none");
    }
    stage.expect(&["count", "0", "stock"], &stage.postgres.psql("SELECT count(*) FROM stock"));
    stage.expect(&["count", "0", "ledger"], "0");
}

pub fn batches(stage: &mut Stage) {
    stage.expect(&["get_many", "0", "accounts", "id:int"], "");
    let request = ["get_many", "0", "accounts", "id:int", "int:3", "int:9", "int:1", "int:3"];
    stage.expect(&request, "3;none;1;3");
    let request = ["get_many", "0", "by_text", "id:str", "str:B", "str:C", "str:", "str:é"];
    stage.expect(&request, "x42;none;x;xc3a9");

    // More keys than any client's buffer, in no order.
    let order = "stock ORDER BY md5(item || ' ' || depot)";
    let keys =
        stage.postgres.psql(&format!("SELECT 'int:' || item || '|int:' || depot FROM {order}"));
    let request = Vec::from_iter(["get_many", "0", "stock", STOCK].into_iter().chain(keys.lines()));
    stage.expect(&request, &stage.rows(STOCK, order));
}

pub fn scans(stage: &mut Stage) {
    let table = [
        ("all", "true"),
        ("prefix int:3", "item = 3"),
        ("prefix int:3|int:4", "item = 3 AND depot = 4"),
        ("prefix int:99", "false"),
        ("range =int:-1 !int:2", "item >= -1 AND item < 2"),
        ("range !int:-1 =int:2", "item > -1 AND item <= 2"),
        ("range =int:29|int:38 -", "(item, depot) >= (29, 38)"),
        ("range - !int:-1|int:3", "(item, depot) < (-1, 3)"),
        ("range =int:5 !int:2", "false"),
    ];
    scan(stage, ("stock", "-", STOCK), "item,depot", &table);
    let by_bin = [
        ("all", "true"),
        ("prefix str:A-3", "bin = 'A-3'"),
        ("prefix null", "bin IS NULL"),
        ("starts_with str:B-2", "bin LIKE 'B-2%'"),
        ("range !str:C-7 -", "bin > 'C-7'"),
    ];
    scan(stage, ("stock", "by_bin", STOCK), "bin,item,depot", &by_bin);
    let by_level = [
        ("prefix int:2", "n = 2"),
        ("prefix int:2|null", "n = 2 AND bin IS NULL"),
        ("starts_with int:2|str:A", "n = 2 AND bin LIKE 'A%'"),
    ];
    scan(stage, ("stock", "by_level", STOCK), "n,bin,item,depot", &by_level);
    let by_text = [("all", "true"), ("starts_with str:A-1", "id LIKE 'A-1%'")];
    scan(stage, ("by_text", "-", "id:str"), "id", &by_text);
    let from_uuid = format!("range =uuid:x{UUID} -");
    scan(stage, ("by_uuid", "-", "id:uuid"), "id", &[(&from_uuid, "id >= md5('1')::uuid")]);
    let by_decimal = [("range =decimal:-1.25 !int:2", "id >= -1.25 AND id < 2")];
    scan(stage, ("by_decimal", "-", "id:decimal"), "id", &by_decimal);
    scan(stage, ("by_numeric", "-", "id:text"), "id", &by_decimal);
    scan(stage, ("ledger", "-", "id:int"), "id", &[("all", "true")]);
}

/// Runs each scan both ways, beside its condition in SQL.
fn scan(
    stage: &mut Stage,
    (table, index, columns): (&str, &str, &str),
    order: &str,
    scans: &[(&str, &str)],
) {
    for (how, condition) in scans {
        let rows = stage.rows(columns, &format!("{table} WHERE {condition} ORDER BY {order}"));
        let reversed = Vec::from_iter(rows.rsplit(';')).join(";");
        for (direction, rows) in [("asc", &rows), ("desc", &reversed)] {
            let request = ["scan", "0", table, columns, index, direction];
            stage.expect(&Vec::from_iter(request.into_iter().chain(how.split(' '))), rows);
        }
    }
}
