//! CSV, quoted exactly where `COPY ... (FORMAT csv, HEADER)` quotes it.

use tablecast::model::{Cell, ColumnSchema, ColumnType, Kind};

pub fn write_header(columns: &[ColumnSchema], out: &mut Vec<u8>) {
    write_line(columns.iter().map(name_as_field), out);
}

fn name_as_field(column: &ColumnSchema) -> (ColumnType, Cell<'_>) {
    (Kind::Text.into(), Cell::Bytes(column.name.as_bytes()))
}

pub fn write_row(columns: &[ColumnSchema], cells: &[Cell<'_>], out: &mut Vec<u8>) {
    let types = columns.iter().map(|column| column.ty);
    write_line(types.zip(cells.iter().copied()), out);
}

fn write_line<'a>(
    fields: impl ExactSizeIterator<Item = (ColumnType, Cell<'a>)>,
    out: &mut Vec<u8>,
) {
    let alone = fields.len() == 1;
    for (position, (ty, cell)) in fields.enumerate() {
        out.extend((position > 0).then_some(b','));
        let start = out.len();
        ty.format(cell, out);
        if !matches!(cell, Cell::Null | Cell::Int(_)) && needs_quotes(&out[start..], alone) {
            let text = out.split_off(start);
            quote(&text, out);
        }
    }
    out.push(b'\n');
}

/// Without quotes, an empty field would read as null, and `\.` alone on a line as the end of data.
fn needs_quotes(text: &[u8], alone: bool) -> bool {
    let is_special = |byte: &u8| matches!(byte, b',' | b'"' | b'\n' | b'\r');
    text.is_empty() || (alone && text == br"\.") || text.iter().any(is_special)
}

fn quote(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for piece in text.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.ends_with(b"\"").then_some(b'"'));
    }
    out.push(b'"');
}
