//! Names, versions and encoded rows.

use fastrand::Rng;
use tablecast::model::{Cell, Digest, Epoch, Lsn, TableName, Version, row};

#[test]
fn table_names_read_as_in_sql_and_print_so_that_they_read_back() {
    for (text, schema, name) in [
        ("Products", "public", "products"),
        (r#" Shop . "Order ""Lines"".x" "#, "shop", r#"Order "Lines".x"#),
        ("Товары$1", "public", "Товары$1"),
        (r#""a b"."1""#, "a b", "1"),
    ] {
        let parsed: TableName = text.parse().unwrap();
        assert_eq!(parsed, TableName::new(schema, name));
        assert_eq!(parsed.to_string().parse(), Ok(parsed));
    }
    for text in ["", "a.b.c", "a b", "1a", r#""""#, r#""open"#, "a.", "t; DROP TABLE t"] {
        assert!(text.parse::<TableName>().is_err(), "{text}");
    }
}

#[test]
fn versions_sort_as_their_text_does() {
    let rng = &mut Rng::with_seed(1);
    let mut random = || Version {
        epoch: Epoch { number: rng.u32(..20), nonce: rng.u32(..2) },
        position: rng.u64(..) >> rng.u32(..64),
    };
    for _ in 0..1000 {
        let (left, right) = (random(), random());
        assert_eq!(left.cmp(&right), left.to_string().cmp(&right.to_string()));
        assert_eq!(left.to_string().parse(), Ok(left));
        assert_eq!(Lsn(left.position).to_string().parse(), Ok(Lsn(left.position)));
    }
    assert_eq!("1/a0".parse(), Ok(Lsn(0x1_0000_00a0)));
    assert!(["", "1", "/1", "+1/1", "123456789/0"].iter().all(|text| text.parse::<Lsn>().is_err()));
    assert!("1-2-3".parse::<Version>().is_err());
}

#[test]
fn rows_read_back_and_any_cut_or_garbage_is_an_error_or_a_shorter_row() {
    let long = [7; 300];
    let ints = [0, -1, 127, 128, i64::MIN, i64::MAX].map(Cell::Int);
    let others = [
        Cell::Null,
        Cell::Bytes(b""),
        Cell::Bytes(&long[..239]),
        Cell::Bytes(&long[..240]),
        Cell::Text(b"NaN"),
    ];
    let cells = [&ints[..], &others].concat();
    let encoded = row::encode(cells.iter().copied());
    assert_eq!(row::cells(&encoded).collect::<Result<Vec<_>, _>>(), Ok(cells.clone()));
    for end in 0..encoded.len() {
        let read = row::cells(&encoded[..end]).collect::<Result<Vec<_>, _>>();
        assert!(
            read.is_err()
                || read.is_ok_and(|read| read.len() < cells.len() && cells.starts_with(&read))
        );
    }
    assert_eq!(row::fields(&[13, 0]).collect::<Vec<_>>(), [Err(row::Malformed)]);
}

#[test]
fn a_digest_tells_null_from_empty_and_where_cells_end() {
    let rows = [
        [Cell::Null, Cell::Bytes(b"a")],
        [Cell::Bytes(b""), Cell::Bytes(b"a")],
        [Cell::Bytes(b"a"), Cell::Bytes(b"")],
    ];
    let [first, second, third] = rows.map(Digest::of_row);
    assert!(first != second && second != third && first != third);
    assert_eq!((first + second - first).to_string().parse(), Ok(second));
}
