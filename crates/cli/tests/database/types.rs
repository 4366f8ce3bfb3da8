//! Random values of every built-in type equal `COPY`, through the snapshot and through the stream.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::rig::{Mode, Rig, in_every_mode, setting};

const ROWS: usize = 60;

/// In a template, each of these stands for a random value. `|` separates templates.
fn fill(template: &str, rng: &mut Rng) -> String {
    let mut parts = template.split('$');
    let mut filled = parts.next().unwrap().to_owned();
    for part in parts {
        let digits = |rng: &mut Rng, most| {
            (0..rng.usize(1..=most)).map(|_| rng.digit(10)).collect::<String>()
        };
        filled += &match part.as_bytes()[0] {
            b's' => rng.i16(..).to_string(),
            b'i' => (rng.i32(..) >> rng.u32(..32)).to_string(),
            b'l' => (rng.i64(..) >> rng.u32(..64)).to_string(),
            b'u' => rng.u32(..).to_string(),
            b'b' => rng.u8(..).to_string(),
            b'f' => format!("{:e}", f32::from_bits(rng.u32(..))),
            b'F' => format!("{:e}", f64::from_bits(rng.u64(..))),
            b'r' => {
                format!("{:.*}", rng.usize(..8), (rng.f64() - 0.5) * 10f64.powi(rng.i32(-5..18)))
            }
            b'p' => format!("{:.*}", rng.usize(..6), (rng.f64() - 0.5) * 999.0),
            b'n' => digits(rng, 30),
            b'N' => digits(rng, 14),
            b'x' => format!("{:02x}", rng.u8(..)),
            b'X' => format!("{:032x}", rng.u128(..)),
            b'0' => (0..8).map(|_| rng.digit(2)).collect(),
            b'w' => (0..rng.usize(1..6)).map(|_| rng.alphabetic()).collect(),
            b'd' => {
                let year =
                    [rng.u32(1900..2100), rng.u32(1..4700), rng.u32(9990..200_000)][rng.usize(..3)];
                format!("{year:04}-{:02}-{:02}", rng.u8(1..13), rng.u8(1..29))
            }
            b'D' => format!("{:04}-{:02}-{:02}", rng.u32(1..4700), rng.u8(1..13), rng.u8(1..29)),
            b'c' => {
                format!("{}:{}:{}.{}", rng.u8(..24), rng.u8(..60), rng.u8(..60), digits(rng, 6))
            }
            b't' => {
                let pieces = [
                    "\\", "\"", "'", ",", "\n", "\r", "\t", " ", "{", "}", "NULL", "\\N", "\\.",
                    "é", "🦀", "\u{8}", "a",
                ];
                (0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
            }
            other => panic!("no placeholder {}", other as char),
        };
        filled += &part[1..];
    }
    filled
}

const FLOATS: &str =
    "$r|$i|NaN|Infinity|-Infinity|-0|1e15|1e-5|0.0001|123456789012345678|1e6|100000";
const STAMPS: &str = "$d $c|$D $c BC|$d|infinity|-infinity|4714-11-24 00:00 BC|294276-12-31 23:59:59.999999|1970-01-01";

fn types() -> Vec<(&'static str, String)> {
    let types = [
        ("bool", "t|f"),
        ("int2", "$s|-32768"),
        ("int4", "$i|-2147483648"),
        ("int8", "$l|-9223372036854775808|9223372036854775807"),
        ("oid", "$u"),
        ("float4", &format!("$f|$f|$f|1e-45|{FLOATS}")),
        ("float8", &format!("$F|$F|$F|5e-324|2e23|{FLOATS}")),
        ("numeric", "$n.$n|-$n$n|$r|0.000|NaN|Infinity|-Infinity|1e-300"),
        ("numeric(18, 4)", "$N.$n|-0.$n|0|NaN"),
        ("numeric(38, 7)", "$n.$n|-$n|$p|NaN"),
        ("numeric(70, 5)", "$n$n.$n|$p"),
        ("numeric(5, 0)", "$s"),
        ("money", "$p"),
        (
            "date",
            "$d|$D BC|infinity|-infinity|5874897-12-31|4714-11-24 BC|0001-01-01|0001-12-31 BC",
        ),
        ("time", "$c|24:00|00:00"),
        ("timetz", "$c+05:30|$c-12"),
        ("timestamp", STAMPS),
        ("timestamptz", STAMPS),
        ("timestamp(2)", "$d $c"),
        ("interval", "$s mon $s days $c|-$c|0|$s years|$i seconds"),
        ("uuid", "$X"),
        ("bytea", "\\x|\\x$x|\\x$X$x"),
        ("text", "$t|$t$w"),
        ("varchar(40)", "$t"),
        ("char(30)", "$t"),
        ("name", "$t"),
        ("\"char\"", "$w|"),
        ("json", "{\"$w\" : [$i, null]}| $r |\"$w\\n\""),
        ("jsonb", "{\"$w\": {\"$w\": $r}}|[]|null"),
        ("jsonpath", "strict '$w' == $i"),
        ("xml", "<$w/>|$w"),
        ("bit(8)", "$0"),
        ("varbit", "$0$0|"),
        ("inet", "$b.$b.$b.$b|::$x$x/64"),
        ("cidr", "$b.$b.0.0/16"),
        ("macaddr", "$x:$x:$x:$x:$x:$x"),
        ("macaddr8", "$x:$x:$x:$x:$x:$x:$x:$x"),
        ("point", "($r,$F)"),
        ("line", "{1,$p,$p}"),
        ("lseg", "[($p,$p),($p,$p)]"),
        ("box", "($p,$p),($p,$p)"),
        ("path", "[($p,$p),($p,$p)]|(($p,$p))"),
        ("polygon", "(($p,$p),($p,$p),($p,$p))"),
        ("circle", "<($p,$p),$b>"),
        ("tsvector", "$w:1A $w"),
        ("tsquery", "$w & !$w"),
        ("int4range", "[$s,)|empty"),
        ("int8range", "(,$i]"),
        ("numrange", "[$r,)"),
        ("daterange", "[$D,infinity)"),
        ("tsrange", "[\"$d $c\",)"),
        ("tstzrange", "(,\"$d $c\")"),
        ("int4multirange", "{(,$s),[$s,)}|{}"),
        ("int8multirange", "{[$i,)}"),
        ("nummultirange", "{[$r,)}"),
        ("datemultirange", "{[$D,)}"),
        ("tsmultirange", "{[$D,)}"),
        ("tstzmultirange", "{[$D,)}"),
        ("pg_lsn", "$x/$x$x"),
        ("pg_snapshot", "10:1$b0:10"),
        ("txid_snapshot", "10:1$b0:"),
        ("tid", "($u,$b)"),
        ("xid", "$u"),
        ("xid8", "$u"),
        ("cid", "$u"),
        ("int2vector", "$s $s"),
        ("oidvector", "$u $u"),
        ("aclitem", "postgres=r/postgres"),
        ("refcursor", "$t"),
        ("regclass", "pg_class|$u"),
        ("regtype", "int4|mood"),
        ("regproc", "now"),
        ("regprocedure", "abs(int)"),
        ("regoper", "0"),
        ("regoperator", "+(int,int)"),
        ("regconfig", "english"),
        ("regdictionary", "simple"),
        ("regnamespace", "public"),
        ("regrole", "postgres"),
        ("regcollation", "\"C\""),
        ("mood", "sad|so, so"),
        ("cents", "$p"),
        ("pair", "($i,$w)|(,)|(1,\"a \"\"b\")"),
        ("citext", "$t$w"),
    ];
    types.map(|(name, templates)| (name, templates.replace("'", "\""))).into()
}

fn scalar(name: &str, templates: &str, rng: &mut Rng) -> String {
    let templates: Vec<_> = templates.split('|').collect();
    match rng.u8(..10) {
        0 => format!("NULL::{name}"),
        _ => format!(
            "'{}'::{name}",
            fill(templates[rng.usize(..templates.len())], rng).replace('\'', "''")
        ),
    }
}

fn array(name: &str, templates: &str, rng: &mut Rng) -> String {
    let (shape, length) = (rng.u8(..10), rng.usize(..4));
    let elements: Vec<_> = (0..length).map(|_| scalar(name, templates, rng)).collect();
    let flat = format!("ARRAY[{}]::{name}[]", elements.join(", "));
    match shape {
        0 => "NULL".into(),
        1 if length > 0 => format!("ARRAY[{flat}, {flat}]"),
        2 if length > 0 => format!("array_fill({}, ARRAY[2], ARRAY[0])", elements[0]),
        _ => flat,
    }
}

in_every_mode!(every_type_equals_copy_through_the_snapshot_and_through_the_stream);

fn every_type_equals_copy_through_the_snapshot_and_through_the_stream(mode: Mode) {
    let seed = setting("TABLECAST_TEST_SEED", 1);
    let rng = &mut Rng::with_seed(seed);
    let types = types();
    // An ARRAY of these is a nested array of their elements, so they go in alone.
    let has_array = |name: &str| !name.ends_with("vector") || name == "tsvector";
    let table = |number: usize| format!("t{number}");
    let mut insert = |ids: std::ops::Range<usize>| {
        let insert_into = |(number, (name, templates)): (usize, &(&str, String))| {
            let mut row = |id| {
                let many =
                    if has_array(name) { array(name, templates, rng) } else { "NULL".into() };
                format!("({id}, {}, {many})", scalar(name, templates, rng))
            };
            format!(
                "INSERT INTO {} VALUES {};\n",
                table(number),
                ids.clone().map(&mut row).collect::<Vec<_>>().join(", ")
            )
        };
        types.iter().enumerate().map(insert_into).collect::<String>()
    };
    let mut sql = "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'so, so');
                   CREATE DOMAIN cents AS numeric(12, 2); CREATE TYPE pair AS (n int, body text);"
        .to_owned();
    for (number, (name, _)) in types.iter().enumerate() {
        sql += &format!(
            "CREATE TABLE {} (id int PRIMARY KEY, one {name}, many {name}[]);",
            table(number)
        );
        sql += &mode.preparation(&table(number));
    }
    let index = "indexes: [{name: by_value, columns: [one]}]";
    let tables: Vec<_> =
        (0..types.len()).map(|number| format!("name: {}, {index}", table(number))).collect();
    let rig = Rig::new(&(sql + &insert(0..ROWS)), &mode.spec(&tables));
    let untested = rig.sql(
        "SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
         AND typarray <> 0 AND oid NOT IN (SELECT atttypid FROM pg_attribute WHERE attname = 'one')",
    );
    // It has no input function.
    assert_eq!(BTreeSet::from_iter(untested.lines()), BTreeSet::from(["gtsvector"]));

    let _roles = rig.start_roles();
    let epoch = rig.epoch();
    rig.sql(&insert(ROWS..2 * ROWS));
    assert_eq!(rig.sync().version().epoch, epoch);
    (0..types.len()).for_each(|number| rig.assert_scan_equals_copy(&table(number), "id"));
    let report = rig.succeed(&["snapshot", "--full"]);
    assert!(
        report.contains("wrote a snapshot"),
        "seed {seed}: both ways give the same cells: {report}"
    );
}
