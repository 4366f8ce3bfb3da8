//! Between PostgreSQL's text and canonical cells.

use super::{Cell, ColumnType, Kind, array, calendar, float, numeric};

impl ColumnType {
    /// Reads PostgreSQL's output under `TimeZone=UTC`, `DateStyle=ISO`, `IntervalStyle=postgres`,
    /// `extra_float_digits=1`, `bytea_output=hex` and UTF-8. What the canonical form cannot hold
    /// comes back as [`Cell::Text`]. `scratch` is overwritten.
    #[inline]
    pub fn parse<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> Cell<'a> {
        if self.is_int() {
            return parse_int(self.kind, text).map_or(Cell::Text(text), Cell::Int);
        }
        if !self.array && self.kind.is_text() {
            return Cell::Bytes(text);
        }
        scratch.clear();
        let parsed = if self.array {
            array::parse(self.kind, text, scratch)
        } else {
            parse_bytes(self.kind, text, scratch)
        };
        parsed.map_or(Cell::Text(text), |()| Cell::Bytes(scratch))
    }

    /// Appends the text that PostgreSQL prints for `cell`, byte for byte. A null appends nothing.
    pub fn format(self, cell: Cell<'_>, out: &mut Vec<u8>) {
        match cell {
            Cell::Null => {}
            Cell::Text(text) => out.extend_from_slice(text),
            Cell::Int(value) => format_int(self.kind, value, out),
            Cell::Bytes(bytes) if self.array => array::format(self.kind, bytes, out),
            Cell::Bytes(bytes) => format_bytes(self.kind, bytes, out),
        }
    }
}

pub(super) fn parse_int(kind: Kind, text: &[u8]) -> Option<i64> {
    let value = match kind {
        Kind::Bool => match text {
            b"t" | b"true" => 1,
            b"f" | b"false" => 0,
            _ => return None,
        },
        Kind::Float4 => str::from_utf8(text).ok()?.parse::<f32>().ok()?.to_bits().into(),
        Kind::Float8 => str::from_utf8(text).ok()?.parse::<f64>().ok()?.to_bits() as i64,
        Kind::Date => calendar::parse_date(text)?,
        Kind::Time => calendar::parse_time(text)?,
        Kind::Timestamp => calendar::parse_timestamp(text, false)?,
        Kind::TimestampTz => calendar::parse_timestamp(text, true)?,
        Kind::Decimal { scale, .. } => numeric::parse_scaled(text, scale)?.try_into().ok()?,
        _ => numeric::parse_integer(text)?,
    };
    let (least, greatest) = kind.int_bounds();
    (least..=greatest).contains(&value).then_some(value)
}

/// Appends the canonical bytes of a value that is not an `Int`.
pub(super) fn parse_bytes(kind: Kind, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match kind {
        Kind::WideDecimal { scale, .. } => {
            out.extend(numeric::parse_scaled(text, scale)?.to_be_bytes())
        }
        Kind::Bytea => parse_hex(text.strip_prefix(b"\\x")?, out)?,
        Kind::Uuid if text.len() == 32 => parse_hex(text, out)?,
        Kind::Uuid => {
            if text.len() != 36 || [8, 13, 18, 23].iter().any(|&at| text[at] != b'-') {
                return None;
            }
            for group in [0..8, 9..13, 14..18, 19..23, 24..36] {
                parse_hex(&text[group], out)?;
            }
        }
        _ => out.extend_from_slice(text),
    }
    Some(())
}

fn format_int(kind: Kind, value: i64, out: &mut Vec<u8>) {
    match kind {
        Kind::Bool => out.push(if value == 0 { b'f' } else { b't' }),
        Kind::Float4 => float::format_f32(f32::from_bits(value as u32), out),
        Kind::Float8 => float::format_f64(f64::from_bits(value as u64), out),
        Kind::Date => calendar::format_date(value, out),
        Kind::Time => calendar::format_time(value, out),
        Kind::Timestamp => calendar::format_timestamp(value, "", out),
        Kind::TimestampTz => calendar::format_timestamp(value, "+00", out),
        Kind::Decimal { scale, .. } => numeric::format_scaled(value.into(), scale, out),
        _ => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
}

fn format_bytes(kind: Kind, bytes: &[u8], out: &mut Vec<u8>) {
    match (kind, <[u8; 16]>::try_from(bytes)) {
        (Kind::WideDecimal { scale, .. }, Ok(bytes)) => {
            numeric::format_scaled(i128::from_be_bytes(bytes), scale, out)
        }
        (Kind::Uuid, Ok(bytes)) => {
            for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
                out.extend((group.start > 0).then_some(b'-'));
                format_hex(&bytes[group], out);
            }
        }
        (Kind::Bytea, _) => {
            out.extend_from_slice(b"\\x");
            format_hex(bytes, out);
        }
        _ => out.extend_from_slice(bytes),
    }
}

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

/// The value of each hexadecimal digit, and 0xff for other bytes.
const HEX_VALUES: [u8; 256] = {
    let mut values = [0xff; 256];
    let mut value = 0;
    while value < 16 {
        values[HEX_DIGITS[value] as usize] = value as u8;
        values[HEX_DIGITS[value].to_ascii_uppercase() as usize] = value as u8;
        value += 1;
    }
    values
};

fn parse_hex(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (pairs, odd) = text.as_chunks::<2>();
    let mut seen = 0;
    out.extend(pairs.iter().map(|pair| {
        let [high, low] = pair.map(|digit| HEX_VALUES[usize::from(digit)]);
        seen |= high | low;
        high << 4 | low
    }));
    (seen < 16 && odd.is_empty()).then_some(())
}

fn format_hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(
        bytes
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15].map(|half| HEX_DIGITS[usize::from(half)])),
    );
}
