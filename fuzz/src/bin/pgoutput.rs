//! Any bytes as a pgoutput message, and each value in it as the text of a column.

#![no_main]

use tablecast::model::ColumnType;
use tablecast_postgres::pgoutput::{Message, Value, decode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Message::Insert { relation, new } | Message::Update { relation, new, .. }) =
        decode(bytes)
    else {
        return;
    };
    // The relation's number stands in for a type, and for a numeric's precision and scale.
    let ty = ColumnType::of(relation & 0xfff, (relation >> 10 & 0x3f_000f) as i32 + 4);
    for value in new {
        if let Value::Text(text) = value {
            let mut scratch = Vec::new();
            let cell = ty.parse(text, &mut scratch);
            assert!(ty.admits(cell));
            ty.format(cell, &mut Vec::new());
            ty.write_key(cell, &mut Vec::new());
        }
    }
});
