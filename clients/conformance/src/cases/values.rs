//! Reading cells.

use crate::Client;
use crate::stage::Stage;

const COLUMNS: &str = "flag:bool,small:int,medium:int,big:int,object:int,single:float,double:float,\
    price:decimal,wide:decimal,day:date,clock:time,naive:timestamp,zoned:timestamp,token:uuid,\
    body:str,padded:str,blob:bytes,document:str,span:str,mood:str,mediums:int[],bigs:int[],\
    doubles:float[],bodies:str[],prices:decimal[],tokens:uuid[]";

pub fn typed(stage: &mut Stage) {
    let ordinary = ["int:1", "int:2", "int:3", "int:4", "int:5"];
    for column in COLUMNS.split(',') {
        let rows = stage.rows(column, "kinds WHERE id <= 5 ORDER BY id");
        for (key, row) in ordinary.into_iter().zip(rows.split(';')) {
            stage.expect(&["get", "0", "kinds", column, key], row);
        }
    }
    let rows = stage.rows(COLUMNS, "kinds WHERE id <= 5 ORDER BY id");
    stage.expect(&[&["get_many", "0", "kinds", COLUMNS][..], &ordinary].concat(), &rows);

    let names = COLUMNS.split(',').filter_map(|column| column.split(':').next()).chain(["free"]);
    let texts = Vec::from_iter(names.map(|name| format!("{name}:text"))).join(",");
    let rows = stage.rows(&texts, "kinds ORDER BY id");
    stage.expect(&["scan", "0", "kinds", &texts, "-", "asc", "all"], &rows);
    stage.expect(&["get", "0", r#"Shop."Order Lines""#, "Цена за шт.:int", "int:1"], "10");
}

pub fn unrepresentable(stage: &mut Stage) {
    use Client::*;
    const ERROR: &str = "error Unrepresentable";
    let escaped = "day:date,naive:timestamp,zoned:timestamp,mediums:int[],bigs:int[],bodies:str[]";
    for column in escaped.split(',') {
        stage.expect(&["get", "0", "kinds", column, "int:6"], ERROR);
    }
    for column in ["price:decimal", "wide:decimal"] {
        let request = ["get", "0", "kinds", column, "int:6"];
        stage.expect_of(&[Python], &request, "NaN");
        stage.expect_of(&[Rust, C, Go, Java], &request, ERROR);
    }
    for column in ["day:date", "clock:time", "naive:timestamp", "zoned:timestamp"] {
        let value = stage.rows(column, "kinds WHERE id = 7");
        let wanted = format!("{value} or {ERROR}");
        stage.expect_that(&["get", "0", "kinds", column, "int:7"], &wanted, |answer| {
            answer == value || answer == ERROR
        });
    }
}
