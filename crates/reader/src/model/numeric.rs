//! Integers and decimals as text, and numerics of any size as keys.

use std::iter::repeat_n;

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    text.strip_prefix(b"-").map_or((false, text), |rest| (true, rest))
}

/// Reads from 1 to 19 digits.
#[inline]
pub(super) fn parse_digits(text: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&text.len()) {
        return None;
    }
    text.iter().try_fold(0, |value, byte| {
        byte.is_ascii_digit().then(|| value * 10 + u64::from(byte - b'0'))
    })
}

pub(super) fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    let magnitude = parse_digits(digits)?;
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

/// Splits a plain decimal into its sign, whole digits and fraction, less any zeros at either end.
fn split_decimal(text: &[u8]) -> Option<(bool, &[u8], &[u8])> {
    let (negative, text) = split_sign(text);
    let (mut whole, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let mut fraction = if rest.is_empty() { rest } else { rest.strip_prefix(b".")? };
    if whole.len() + fraction.len() == 0 || !fraction.iter().all(u8::is_ascii_digit) {
        return None;
    }
    while let [b'0', rest @ ..] = whole {
        whole = rest;
    }
    while let [rest @ .., b'0'] = fraction {
        fraction = rest;
    }
    Some((negative, whole, fraction))
}

/// Reads a decimal as a multiple of 10^-`scale`, if it is one.
pub(super) fn parse_scaled(text: &[u8], scale: u8) -> Option<i128> {
    let (negative, whole, fraction) = split_decimal(text)?;
    let padding = usize::from(scale).checked_sub(fraction.len())?;
    if whole.len() + usize::from(scale) > 38 {
        return None;
    }
    let digits = whole.iter().chain(fraction).chain(repeat_n(&b'0', padding));
    let magnitude = digits.fold(0, |value, digit| value * 10 + i128::from(digit - b'0'));
    Some(if negative { -magnitude } else { magnitude })
}

pub(crate) fn format_scaled(value: i128, scale: u8, out: &mut Vec<u8>) {
    let scale = usize::from(scale);
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs()).as_bytes();
    out.extend((value < 0).then_some(b'-'));
    out.extend(repeat_n(b'0', (scale + 1).saturating_sub(digits.len())));
    out.extend_from_slice(digits);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

/// Appends bytes that sort as PostgreSQL sorts the numeric that `text` spells.
pub(super) fn write_key(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match text {
        b"-Infinity" => out.push(1),
        b"Infinity" => out.push(5),
        b"NaN" => out.push(6),
        _ => match split_decimal(text)? {
            (_, [], []) => out.push(3),
            (negative, whole, fraction) => {
                let flip = if negative { 0xff } else { 0 };
                let length = (whole.len() as u32).to_be_bytes();
                out.push(if negative { 2 } else { 4 });
                out.extend(
                    [&length, whole, fraction, &[0]].into_iter().flatten().map(|byte| byte ^ flip),
                );
            }
        },
    }
    Some(())
}
