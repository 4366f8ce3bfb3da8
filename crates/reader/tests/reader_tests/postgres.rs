//! Canonical cells and the order of keys, with PostgreSQL as the oracle.

use tablecast::model::{Cell, ColumnType};
use tablecast_testbed::Postgres;

/// Has PostgreSQL print and rank `values`, which are of the SQL type `ty`, and returns how many
/// of them escape.
fn check(postgres: &Postgres, ty: &str, values: &str) -> usize {
    let collate = if ty.contains("char") || ty.starts_with("text") { r#"COLLATE "C""# } else { "" };
    let output = postgres.psql(&format!(
        "SET TimeZone = 'UTC'; SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 1;
         CREATE TEMP TABLE t (v {ty} {collate}); DO $$ BEGIN PERFORM setseed(0.5); END $$;
         INSERT INTO t SELECT v::{ty} FROM ({values}) AS source (v);
         SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'v';
         SELECT dense_rank() OVER (ORDER BY v), v FROM t ORDER BY 1"
    ));
    let mut lines = output.split('\n').map(|line| line.split_once('|').unwrap());
    let (oid, typmod) = lines.next().unwrap();
    let column = ColumnType::of(oid.parse().unwrap(), typmod.parse().unwrap());
    let (mut escapes, mut previous) = (0, (0, Vec::new()));
    for (rank, text) in lines {
        let (mut scratch, mut printed, mut key) = (Vec::new(), Vec::new(), Vec::new());
        let cell = column.parse(text.as_bytes(), &mut scratch);
        column.format(cell, &mut printed);
        assert_eq!(String::from_utf8(printed).unwrap(), text, "{ty}");
        assert!(column.admits(cell), "{ty} {text}");
        let escaped = matches!(cell, Cell::Text(_));
        escapes += usize::from(escaped);
        // Arrays that escape sort by their text.
        if !(escaped && column.array) {
            column.write_key(cell, &mut key);
            let rank: usize = rank.parse().unwrap();
            assert_eq!(key.cmp(&previous.1), rank.cmp(&previous.0), "{ty} {text}");
            previous = (rank, key);
        }
    }
    assert!(previous.0 > 1, "{ty}");
    escapes
}

fn random(count: usize, expression: &str) -> String {
    format!("SELECT ({expression})::text FROM generate_series(1, {count}) AS i")
}

fn with(values: String, literals: &str) -> String {
    format!("{values} UNION ALL SELECT unnest(string_to_array($${literals}$$, ';'))")
}

#[test]
fn every_type_prints_and_sorts_as_in_postgresql() {
    let postgres = Postgres::start();
    let expect = |ty: &str, values: String, escapes: usize| {
        assert_eq!(check(&postgres, ty, &values), escapes, "{ty}")
    };
    let specials =
        "NaN;Infinity;-Infinity;0;-0;1e23;0.0001;0.00001;100000;1000000;1e15;123456789012345";
    for (ty, powers_of_ten, powers_of_two) in
        [("float4", 30, "-149, 127"), ("float8", 300, "-1074, 1023")]
    {
        let scattered = random(
            20_000,
            &format!("(random() - 0.5) * 10 ^ ((random() * 2 - 1) * {powers_of_ten})"),
        );
        // Short decimals are the ones that can lie midway between two floats.
        let short = random(
            40_000,
            "round((1 + random() * 9)::numeric, i % 17) || 'e' || (random() * 28)::int",
        );
        expect(
            ty,
            with(
                format!(
                    "{scattered} UNION ALL {short} UNION ALL SELECT (2::float8 ^ generate_series({powers_of_two}))::text"
                ),
                specials,
            ),
            0,
        );
    }
    expect("bool", random(2, "i = 1"), 0);
    expect("int2", with(random(100, "(random() * 100)::int"), "-32768;32767"), 0);
    expect(
        "int8",
        with(
            random(1000, "((random() - 0.5) * 2 ^ (i % 63))::int8"),
            "-9223372036854775808;9223372036854775807",
        ),
        0,
    );
    expect("oid", with(random(10, "i"), "4294967295"), 0);
    expect(
        "date",
        with(
            random(20_000, "date '2000-01-01' + ((random() - 0.5) * 4900000)::int"),
            "4714-11-24 BC;5874897-12-31;0001-01-01;0001-12-31 BC;infinity;-infinity",
        ),
        2,
    );
    expect(
        "time",
        with(
            random(
                2000,
                "time '00:00' + round((random() * 86399)::numeric, i % 7) * interval '1 s'",
            ),
            "00:00;24:00",
        ),
        0,
    );
    for ty in ["timestamp", "timestamptz"] {
        let values =
            random(10_000, "timestamp '2000-01-01' + (random() - 0.4) * interval '5000000 days'");
        expect(
            ty,
            with(
                values,
                "4714-11-24 00:00 BC;1969-12-31 23:59:59.999999;294247-01-01;294276-12-31 23:59:59.999999;infinity;-infinity",
            ),
            3,
        );
    }
    for (precision, scale) in [(1, 0), (5, 5), (18, 2), (19, 0), (38, 10), (38, 38)] {
        let values = random(
            1000,
            &format!(
                "(random() - 0.5)::numeric * 10::numeric ^ ({precision} - {scale} - i % {precision})"
            ),
        );
        expect(&format!("numeric({precision}, {scale})"), with(values, "0;NaN"), 1);
    }
    let numerics =
        random(5000, "round((random() - 0.5)::numeric * 10::numeric ^ (i % 70 - 5), i % 4)");
    expect("numeric", with(numerics, "0;0.00;1;1.0;NaN;Infinity;-Infinity"), 0);
    let part = "(random() * 6 - 3)::int";
    expect(
        "interval",
        random(
            5000,
            &format!(
                "make_interval({part}, {part} * 4, 0, {part} * 10, {part} * 12, {part}, {part} / 4.0)"
            ),
        ),
        0,
    );
    expect("uuid", random(500, "md5(i::text)"), 0);
    expect(
        "bytea",
        random(
            500,
            "decode(translate(left(md5(i::text), i % 5 * 2), '1234567', '0000000'), 'hex')",
        ),
        0,
    );
    expect(
        "char(4)",
        with(random(500, "translate(left(md5(i::text), i % 4), '01234', E'  \\t\\tя')"), ""),
        0,
    );

    let tricky = r#"(ARRAY['', 'NULL', 'null', 'a b', 'q"', E'b\\', '{', ',', E'\t', E'\x0b', 'я', 'plain'])[1 + (random() * 11)::int]"#;
    expect(
        "text[]",
        with(
            random(500, &format!("ARRAY[{tricky}, {tricky}]")),
            "{};{a};{NULL};{{a},{b}};[0:0]={a}",
        ),
        3,
    );
    for (ty, element) in [
        ("bool", "i % 2 = 0"),
        ("int2", "i - 50"),
        ("oid", "4294967295 - i"),
        ("float4", "(i - 50) / 3.0"),
        ("date", "date '0001-01-01' + i - 50"),
        ("timestamptz", "to_timestamp(i)"),
        ("numeric(9, 2)", "i / 7.0"),
        ("numeric(30, 2)", "-i / 7.0"),
        ("numeric", "i / 7.0"),
        ("uuid", "md5(i::text)"),
        ("bytea", "int4send(i)"),
        ("interval", "i * interval '7 hours 1 day'"),
    ] {
        expect(
            &format!("{ty}[]"),
            with(random(100, &format!("array_fill({element}, ARRAY[i % 3])")), "{NULL}"),
            1,
        );
    }
}
