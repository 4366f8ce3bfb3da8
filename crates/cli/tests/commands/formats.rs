//! CSV against PostgreSQL's own, and JSON.

use tablecast::model::{ColumnType, Kind};
use tablecast_testbed::{Postgres, output_of};

use crate::copy::{self, Copy};

const AWKWARD_TEXTS: &str = r#"
    (''), ('\.'), ('\.x'), (' a '), ('a,b'), ('"'), ('a""b'), (E'a\nb'), (E'a\rb'), (E'a\tb'),
    ('\N'), ('NULL'), ('Привет')"#;

/// Copies the table `stock`, whose first column is its key, and compares the two CSVs.
fn assert_same_csv(postgres: &Postgres, create: &str) {
    postgres.psql(&format!("DROP TABLE IF EXISTS stock; {create}"));
    let json = |query: &str| {
        postgres.psql(&format!("SET TimeZone = UTC; SELECT json_agg(v) FROM ({query}) AS q(v)"))
    };
    let columns = json(
        "SELECT json_build_array(attname, quote_ident(attname), atttypid::int8, atttypmod) \
         FROM pg_attribute WHERE attrelid = 'stock'::regclass AND attnum > 0 ORDER BY attnum",
    );
    let columns: Vec<(String, String, u32, i32)> = serde_json::from_str(&columns).unwrap();
    let texts = columns
        .iter()
        .map(|(_, name, ..)| format!("CASE WHEN {name} IS NOT NULL THEN concat({name}) END"));
    let rows = json(&format!("SELECT ARRAY[{}] FROM stock", Vec::from_iter(texts).join(",")));
    let rows: Vec<Vec<Option<String>>> = serde_json::from_str(&rows).unwrap();
    let types =
        columns.iter().map(|(name, _, oid, typmod)| (&**name, ColumnType::of(*oid, *typmod)));
    let copy = Copy::of(copy::table(&Vec::from_iter(types)), &rows);

    let sql = "COPY (SELECT * FROM stock ORDER BY 1) TO STDOUT (FORMAT csv, HEADER)";
    let expected = output_of(postgres.command("psql").env("PGTZ", "UTC").args(["-Xc", sql]));
    assert_eq!(copy.succeeds("scan", &["stock", "--format", "csv"]), expected.unwrap());
}

#[test]
fn csv_is_byte_for_byte_what_copy_prints() {
    let postgres = Postgres::start();
    for create in [
        format!(r#"CREATE TABLE stock ("\." text COLLATE "C"); INSERT INTO stock VALUES {AWKWARD_TEXTS}"#),
        format!(
            r#"CREATE TABLE stock ("Id" serial, "a,""b" text, "\." text);
               INSERT INTO stock ("a,""b") VALUES (NULL), {AWKWARD_TEXTS}"#
        ),
        r#"CREATE TABLE stock (id int, a bool, b numeric(6, 2), c float8, d bytea, e timestamptz,
                               f text[], g jsonb, h int4range, i date[]);
           INSERT INTO stock VALUES
               (-1, true, -0.5, 1e100, '', '2024-02-29 01:02:03.5+02', '{"a b",""}', '{"a": [1, 2]}',
                '[1,5)', '{0044-03-15 BC}'),
               (2, false, 'NaN', '-Infinity', '\x00ff', 'infinity', '{NULL,a}', '""', 'empty', '{}');
           INSERT INTO stock (id) VALUES (3)"#
            .to_owned(),
    ] {
        assert_same_csv(&postgres, &create);
    }
}

#[test]
fn json_keeps_every_digit_and_is_valid_on_one_line() {
    let (one, many) = (ColumnType::scalar, ColumnType::array_of);
    let digits = "123456789012345678901234567890.10";
    let cases = [
        (one(Kind::Int8), "-9223372036854775808", "-9223372036854775808"),
        (one(Kind::Bool), "f", "false"),
        (one(Kind::Float4), "0.1", "0.1"),
        (many(Kind::Float8), "{1e+100,-0,NaN}", r#"[1e+100,-0,"NaN"]"#),
        (one(Kind::Decimal { precision: 5, scale: 2 }), "19.90", r#""19.90""#),
        (one(Kind::Numeric), digits, &format!("\"{digits}\"")),
        (one(Kind::Text), "a\"\\\n\u{1}é", r#""a\"\\\n\u0001é""#),
        (many(Kind::Bytea), r#"{"\\x00ff"}"#, r#"["\\x00ff"]"#),
        (one(Kind::TimestampTz), "2024-02-29 01:02:03.5+00", r#""2024-02-29 01:02:03.5+00""#),
        (one(Kind::Date), "infinity", r#""infinity""#),
        (one(Kind::Json), "{\"a\":\n1.10}", r#"{"a": 1.10}"#),
        (many(Kind::Text), "{}", "[]"),
        (many(Kind::Int4), "{1,NULL}", r#""{1,NULL}""#),
    ];
    for (ty, text, json) in cases {
        let table = copy::table(&[("id", Kind::Int4.into()), ("a \"b\"", ty)]);
        let copy = Copy::of(table, &[vec![Some("1"), Some(text)]]);
        let line = copy.succeeds("get", &["stock", "1"]);
        assert_eq!(line, format!("{{\"id\":1,\"a \\\"b\\\"\":{json}}}\n"));
        serde_json::from_str::<serde_json::Value>(&line).unwrap();
    }
}
