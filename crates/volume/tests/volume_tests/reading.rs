//! Types, keys and handles, as an application meets them.

use tablecast::model::{ColumnType, Kind, Schema};
use tablecast::{Array, Cell, Date, Decimal, ErrorKind, Time, Timestamp};

use crate::fixture::{
    self, Fixture, INT, NULL, TEXT, all_texts, encode_row, simple_row, table, texts,
};

/// The same rows in a base and in an overlay, whose formats differ.
fn in_base_and_overlay(table: tablecast::model::TableSchema, rows: &[&[&str]]) -> [Fixture; 2] {
    let mut appended = Fixture::new(table.clone(), &[]);
    rows.iter().for_each(|row| appended.insert(row));
    appended.publish();
    [Fixture::new(table, rows), appended]
}

#[test]
fn every_native_type_is_read_in_place() {
    let of = ColumnType::of;
    let numeric = |precision: i32, scale: i32| of(1700, (precision << 16 | scale) + 4);
    let cells = [
        ("id", INT, "-7"),
        ("bool", of(16, -1), "t"),
        ("int2", of(21, -1), "-32768"),
        ("oid", of(26, -1), "4294967295"),
        ("float4", of(700, -1), "-1.5"),
        ("float8", of(701, -1), "1e+100"),
        ("date", of(1082, -1), "1969-12-31"),
        ("time", of(1083, -1), "00:00:01.5"),
        ("timestamp", of(1184, -1), "1970-01-01 00:00:02+00"),
        ("decimal", numeric(10, 2), "-0.05"),
        ("wide", numeric(30, 1), "12345678901234567890123.4"),
        ("uuid", of(2950, -1), "01010101-0101-0101-0101-010101010101"),
        ("text", TEXT, "привет"),
        ("bytea", of(17, -1), "\\x00ff"),
        ("bools", of(1000, -1), "{t,f,t}"),
        ("ints", of(1016, -1), "{1,-2}"),
        ("floats", of(1021, -1), "{0.5}"),
        ("texts", of(1009, -1), r#"{a,"b c",""}"#),
        ("inet", of(869, -1), "10.0.0.1"),
    ];
    let expected = cells.map(|cell| cell.2);
    for fixture in in_base_and_overlay(
        table("t", &cells.map(|cell| (cell.0, cell.1)), &[0], &[]),
        &[&expected],
    ) {
        let view = fixture.view();
        let table = view.table("t").unwrap();
        let row = table.get(-7).unwrap().unwrap();
        macro_rules! get {
            ($name:literal, $ty:ty) => {
                row.get(&table.column::<$ty>($name).unwrap()).unwrap()
            };
        }
        assert_eq!(texts(row), expected);
        assert!(get!("bool", bool));
        assert_eq!(
            (get!("int2", i16), get!("int2", i64), get!("oid", u32)),
            (i16::MIN, -32768, u32::MAX)
        );
        assert_eq!(
            (get!("float4", f32), get!("float4", f64), get!("float8", f64)),
            (-1.5, -1.5, 1e100)
        );
        assert_eq!(
            (get!("date", Date), get!("time", Time)),
            (Date { days: -1 }, Time { micros: 1_500_000 })
        );
        assert_eq!(get!("timestamp", Timestamp), Timestamp { micros: 2_000_000 });
        assert_eq!(get!("decimal", Decimal), Decimal { unscaled: -5, scale: 2 });
        assert_eq!(get!("wide", Decimal).to_string(), "12345678901234567890123.4");
        assert_eq!((get!("uuid", [u8; 16]), get!("bytea", &[u8])), ([1; 16], &[0, 255][..]));
        assert_eq!((get!("text", &str), get!("inet", Option<&str>)), ("привет", Some("10.0.0.1")));
        assert_eq!(
            (get!("bools", &[bool]), get!("ints", &[i64]), get!("floats", &[f32])),
            (&[true, false, true][..], &[1, -2][..], &[0.5][..])
        );
        assert_eq!(get!("texts", Array<&str>).collect::<Vec<_>>(), ["a", "b c", ""]);
        assert_eq!(get!("id", Cell), Cell::Int(-7));
    }
}

#[test]
fn nulls_and_escapes_fail_a_plain_type_and_say_what_reads_them() {
    let table = table("t", &[("id", INT), ("day", Kind::Date.into())], &[0], &[]);
    for fixture in in_base_and_overlay(table, &[&["1", NULL], &["2", "infinity"]]) {
        let view = fixture.view();
        let [null, infinite] = [1, 2].map(|id| view.table("t").unwrap().get(id).unwrap().unwrap());
        assert_eq!(null.get_by_name::<Date>("day").unwrap_err().kind(), ErrorKind::Null);
        assert_eq!(null.get_by_name::<Option<Date>>("day").unwrap(), None);
        assert_eq!(
            infinite.get_by_name::<Option<Date>>("day").unwrap_err().kind(),
            ErrorKind::Unrepresentable
        );
        assert_eq!(infinite.get_by_name::<String>("day").unwrap(), "infinity");
    }
}

#[test]
fn keys_are_found_by_any_spelling_and_sort_by_value() {
    let check = |ty: ColumnType, sorted: &[&str], stored: &str, spelling: &str| {
        let rows: Vec<_> = sorted.iter().rev().map(std::slice::from_ref).collect();
        for fixture in in_base_and_overlay(table("t", &[("key", ty)], &[0], &[]), &rows) {
            let view = fixture.view();
            let table = view.table("t").unwrap();
            assert_eq!(all_texts(table.scan()).concat(), sorted);
            assert_eq!(texts(table.get(spelling).unwrap().unwrap()), [stored]);
            assert_eq!(all_texts(table.range(spelling..).unwrap())[0], [stored]);
            for key in sorted {
                assert_eq!(texts(table.get(key).unwrap().unwrap()), [*key]);
            }
        }
    };
    check(
        Kind::Numeric.into(),
        &["-Infinity", "-10", "-9.5", "0", "0.05", "1.0", "10", "NaN"],
        "1.0",
        "1.000",
    );
    check(
        Kind::Decimal { precision: 9, scale: 2 }.into(),
        &["-1.00", "1.50", "10.00", "NaN"],
        "1.50",
        "1.5",
    );
    check(Kind::Char.into(), &["   ", "a  ", "a\t ", "ab ", "b  "], "ab ", "ab");
    check(Kind::Citext { ascii_only: false }.into(), &["a", "B", "c", "Яр"], "Яр", "яР");
    check(Kind::Citext { ascii_only: true }.into(), &["a", "B", "Я", "я"], "B", "b");
    check(Kind::Float8.into(), &["-Infinity", "-1", "-0", "2", "Infinity", "NaN"], "-0", "0");
    check(Kind::Interval.into(), &["-1 days", "00:00:01", "1 day", "1 mon"], "1 day", "24:00:00");
    check(Kind::Bytea.into(), &["\\x", "\\x00", "\\x0000", "\\x01", "\\xff"], "\\xff", "\\xFF");
    let times = [
        "-infinity",
        "0001-01-01 00:00:00+00 BC",
        "2024-01-01 10:00:00+00",
        "294276-01-01 00:00:00+00",
        "infinity",
    ];
    check(Kind::TimestampTz.into(), &times, times[2], "2024-01-01T12:30:00+02:30");
    check(
        ColumnType::array_of(Kind::Int4),
        &["{}", "{-1}", "{1}", "{1,2}", "{2}", "{NULL}"],
        "{1}",
        "{01}",
    );
}

#[test]
fn text_prefix_ignores_case_in_citext() {
    let table = table("t", &[("key", Kind::Citext { ascii_only: false }.into())], &[0], &[]);
    for fixture in in_base_and_overlay(table, &[&["A"], &["Ab"], &["aBc"], &["ABD"], &["ac"]]) {
        assert_eq!(
            all_texts(fixture.view().table("t").unwrap().starts_with("AB").unwrap()).concat(),
            ["Ab", "aBc", "ABD"]
        );
    }
}

#[test]
fn text_prefix_keeps_its_last_spaces_in_padded_text() {
    let table = table("t", &[("key", Kind::Char.into())], &[0], &[]);
    let rows: [&[&str]; 6] = [&["a   "], &["a\t  "], &["a  b"], &["a b "], &["a!  "], &["ab  "]];
    for fixture in in_base_and_overlay(table, &rows) {
        let view = fixture.view();
        let found =
            |prefix| all_texts(view.table("t").unwrap().starts_with(prefix).unwrap()).concat();
        assert_eq!(found("a "), ["a  b", "a b "]);
        assert_eq!(found("a  "), ["a  b"]);
        assert_eq!(found("a").len(), 6);
    }
}

#[test]
fn numerics_and_intervals_take_infinite_bounds_and_refuse_text_that_they_cannot_read() {
    let of = |kind: Kind, rows| {
        Fixture::new(table("t", &[("key", kind.into())], &[0], &[]), rows).view()
    };
    let numerics = of(Kind::Numeric, &[&["-5"], &["1000"], &["Infinity"], &["NaN"]]);
    let finite = numerics.table("t").unwrap().range(f64::NEG_INFINITY..f64::INFINITY);
    assert_eq!(all_texts(finite.unwrap()).concat(), ["-5", "1000"]);
    for (view, text) in [(numerics, "1e3"), (of(Kind::Interval, &[&["7 days"]]), "1 week")] {
        let table = view.table("t").unwrap();
        assert_eq!(table.get(text).unwrap_err().kind(), ErrorKind::BadKey);
        assert_eq!(table.range(text..).unwrap_err().kind(), ErrorKind::BadKey);
    }
}

#[test]
fn wrong_names_types_and_keys_get_errors_that_name_the_right_ones() {
    let fixture = Fixture::new(
        table(r#"shop."Order Lines""#, &[("order", INT), ("sku", TEXT)], &[0, 1], &[]),
        &[&["1", "a"]],
    );
    let view = fixture.view();
    let table = view.table(r#"SHOP . "Order Lines""#).unwrap();
    assert!(table.get(&["1", "a"][..]).unwrap().is_some());
    let key = r#"the key of shop."Order Lines" is (order int8, sku text)"#;
    for (error, kind, hint) in [
        (view.table("lines").unwrap_err(), ErrorKind::UnknownName, r#"it has shop."Order Lines""#),
        (table.column::<i64>("Order").unwrap_err(), ErrorKind::UnknownName, "it has order, sku"),
        (table.index("by_sku").unwrap_err(), ErrorKind::UnknownName, "it has none"),
        (table.column::<i32>("order").unwrap_err(), ErrorKind::WrongType, "is int8"),
        (table.get(1).unwrap_err(), ErrorKind::BadKey, key),
        (table.get((1, "a", 3)).unwrap_err(), ErrorKind::BadKey, "too many parts"),
        (table.get(("one", "a")).unwrap_err(), ErrorKind::BadKey, "part 1"),
        (table.prefix((1, 2)).unwrap_err(), ErrorKind::BadKey, "part 2"),
        (table.starts_with(1).unwrap_err(), ErrorKind::BadKey, "needs text"),
        (
            tablecast::open(fixture.directory.path().join("other")).unwrap_err(),
            ErrorKind::NotReady,
            "/other",
        ),
    ] {
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(hint), "{error}");
    }
}

#[test]
fn a_handle_follows_its_column_through_schema_changes_or_fails() {
    let mut fixture = Fixture::simple(1, 1);
    let old = fixture.view();
    let body = old.table("t").unwrap().column::<&str>("body").unwrap();
    let mut read_after_change = |name: &str, columns: &[(&str, ColumnType)], row: &[&str]| {
        let table = table(name, columns, &[0], &[]);
        let rows = [vec![encode_row(&table, row)]];
        fixture::load(&mut fixture.volume, &Schema { tables: vec![table] }, &rows, 1).unwrap();
        fixture.publish();
        let view = fixture.view();
        let row = view.table(name).unwrap().get(0).unwrap().unwrap();
        row.get(&body).map(str::to_owned).map_err(|error| error.kind())
    };
    assert_eq!(
        read_after_change("t", &[("id", INT), ("new", TEXT), ("body", TEXT)], &["0", "no", "yes"]),
        Ok("yes".into())
    );
    assert_eq!(
        read_after_change("t", &[("id", INT), ("body", INT)], &["0", "1"]),
        Err(ErrorKind::WrongType)
    );
    assert_eq!(
        read_after_change("t", &[("id", INT), ("renamed", TEXT)], &["0", "no"]),
        Err(ErrorKind::UnknownName)
    );
    assert_eq!(
        read_after_change("u", &[("id", INT), ("body", TEXT)], &["0", "no"]),
        Err(ErrorKind::UnknownName)
    );
    assert_eq!(
        old.table("t").unwrap().get(0).unwrap().unwrap().get(&body).unwrap(),
        "row number 0"
    );
}

#[test]
fn a_diff_across_schemas_matches_tables_by_name_and_rows_by_key() {
    let mut fixture = Fixture::empty(1);
    let mut view_of = |tables: Vec<tablecast::model::TableSchema>, rows: &[&[&str]]| {
        let rows: Vec<_> =
            tables.iter().zip(rows).map(|(table, row)| vec![encode_row(table, row)]).collect();
        fixture::load(&mut fixture.volume, &Schema { tables }, &rows, 1).unwrap();
        fixture.publish();
        fixture.view()
    };
    let ids = |name| table(name, &[("id", INT)], &[0], &[]);
    let old = view_of(
        vec![ids("dropped"), ids("same"), ids("widened"), ids("rekeyed")],
        &[&["1"][..]; 4],
    );
    let widened = table("widened", &[("note", TEXT), ("id", INT)], &[1], &[]);
    let rekeyed = table("rekeyed", &[("id", TEXT)], &[0], &[]);
    let new = view_of(
        vec![ids("added"), ids("same"), widened, rekeyed],
        &[&["1"], &["1"], &["x", "1"], &["1"]],
    );
    let changes = new
        .changes_since(&old)
        .map(Result::unwrap)
        .map(|change| (change.table.name.as_str(), change.old.is_some(), change.new.is_some()));
    let expected = [
        ("added", false, true),
        ("widened", true, true),
        ("rekeyed", true, false),
        ("rekeyed", false, true),
        ("dropped", true, false),
    ];
    assert_eq!(changes.collect::<Vec<_>>(), expected);
}

#[test]
fn a_view_outlives_its_dataset_and_writer_on_another_thread() {
    let mut fixture = Fixture::simple(10, 3);
    let view = fixture.view();
    fixture.volume.update(0, None, &simple_row(4, "later")).unwrap();
    fixture.publish();
    drop(fixture);
    let read = std::thread::spawn(move || texts(view.table("t").unwrap().get(4).unwrap().unwrap()));
    assert_eq!(read.join().unwrap(), ["4", "row number 4"]);
}
