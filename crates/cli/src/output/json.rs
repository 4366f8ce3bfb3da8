//! Rows as JSON objects, one on each line.
//!
//! Booleans, integers, finite floats, `json` and flat arrays take JSON's own forms. All else is a
//! string of PostgreSQL's text. That includes `numeric`, which most parsers would round as a number.

use tablecast::model::{Cell, ColumnSchema, ColumnType, Kind};

pub struct Objects {
    /// For each column, the text up to its value, and its type.
    members: Vec<(Vec<u8>, ColumnType)>,
}

impl Objects {
    pub fn new(columns: &[ColumnSchema]) -> Self {
        let members = columns.iter().enumerate().map(|(position, column)| {
            let mut lead = vec![if position == 0 { b'{' } else { b',' }];
            write_string(column.name.as_bytes(), &mut lead);
            lead.push(b':');
            (lead, column.ty)
        });
        Self { members: members.collect() }
    }

    pub fn write(&self, cells: &[Cell<'_>], out: &mut Vec<u8>) {
        for ((lead, ty), &cell) in self.members.iter().zip(cells) {
            out.extend_from_slice(lead);
            write_value(*ty, cell, out);
        }
        out.extend_from_slice(b"}\n");
    }
}

fn write_value(ty: ColumnType, cell: Cell<'_>, out: &mut Vec<u8>) {
    match (ty.kind, cell) {
        (_, Cell::Null) => out.extend_from_slice(b"null"),
        (_, Cell::Text(text)) => write_string(text, out),
        (kind, Cell::Bytes(array)) if ty.array => {
            out.push(b'[');
            for (position, element) in kind.elements(array).enumerate() {
                out.extend((position > 0).then_some(b','));
                write_value(kind.into(), element, out);
            }
            out.push(b']');
        }
        (Kind::Bool, Cell::Int(0)) => out.extend_from_slice(b"false"),
        (Kind::Bool, _) => out.extend_from_slice(b"true"),
        (kind, Cell::Int(value)) if is_number(kind, value) => ty.format(cell, out),
        (Kind::Json, Cell::Bytes(json)) => {
            // Inside a JSON string a line break is escaped, so these are only white space.
            let on_one_line = |&byte| {
                if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }
            };
            out.extend(json.iter().map(on_one_line));
        }
        (kind, Cell::Bytes(text)) if kind.is_text() => write_string(text, out),
        (Kind::Bytea, _) => {
            // The text starts with a backslash, and has nothing else to escape.
            out.extend_from_slice(b"\"\\");
            ty.format(cell, out);
            out.push(b'"');
        }
        _ => {
            out.push(b'"');
            ty.format(cell, out);
            out.push(b'"');
        }
    }
}

fn is_number(kind: Kind, value: i64) -> bool {
    match kind {
        Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Oid => true,
        Kind::Float4 => f32::from_bits(value as u32).is_finite(),
        Kind::Float8 => f64::from_bits(value as u64).is_finite(),
        _ => false,
    }
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("a Vec takes any write");
}
