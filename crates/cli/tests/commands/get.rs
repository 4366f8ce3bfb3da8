use crate::copy::Copy;

#[test]
fn a_row_is_one_line_of_json() {
    let row = Copy::stock().succeeds("get", &["stock", "1", "pan"]);
    assert_eq!(row, "{\"shop\":1,\"item\":\"pan\",\"shelf\":\"b\"}\n");
}

#[test]
fn keys_may_be_negative_empty_or_look_like_options() {
    let copy = Copy::stock();
    for (item, shelf) in [("", "null"), ("--json", "\"a\"")] {
        let row = copy.succeeds("get", &["public.stock", "-5", item]);
        assert_eq!(row, format!("{{\"shop\":-5,\"item\":\"{item}\",\"shelf\":{shelf}}}\n"));
    }
}

#[test]
fn no_row_exits_with_1() {
    Copy::stock().fails(1, "no row", "get", &["stock", "2", "pan"]);
}

#[test]
fn a_wrong_table_or_key_exits_with_2_and_shows_the_right_one() {
    let copy = Copy::stock();
    copy.fails(2, "public.stock", "get", &["stok", "1", "pan"]);
    for key in [&["1"][..], &["one", "pan"], &["1", "pan", "b"]] {
        let arguments = [&["stock"], key].concat();
        copy.fails(2, "(shop int4, item text)", "get", &arguments);
    }
}
