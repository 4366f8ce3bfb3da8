//! Floats as PostgreSQL prints them: the fewest digits that lie strictly between the midpoints to
//! the neighbouring floats.

use std::fmt::LowerExp;
use std::iter::repeat_n;
use std::str::FromStr;

pub(super) fn format_f32(value: f32, out: &mut Vec<u8>) {
    format(value.abs(), value.into(), f32::MANTISSA_DIGITS, f32::DIGITS, out);
}

pub(super) fn format_f64(value: f64, out: &mut Vec<u8>) {
    format(value.abs(), value, f64::MANTISSA_DIGITS, f64::DIGITS, out);
}

fn format<F>(magnitude: F, value: f64, mantissa_bits: u32, plain_digits: u32, out: &mut Vec<u8>)
where
    F: ryu::Float + LowerExp + FromStr + PartialEq,
{
    if value.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    out.extend(value.is_sign_negative().then_some(b'-'));
    if value.is_infinite() {
        return out.extend_from_slice(b"Infinity");
    }
    if value == 0.0 {
        return out.push(b'0');
    }
    let mut digits = Digits::read(ryu::Buffer::new().format_finite(magnitude));
    // Ryu accepts a midpoint that would round to this float. PostgreSQL spends more digits instead.
    let mut precision = digits.significand.ilog10() as usize;
    while digits.is_midpoint(mantissa_bits) {
        precision += 1;
        let text = format!("{magnitude:.precision$e}");
        if text.parse().ok() == Some(magnitude) {
            digits = Digits::read(&text);
        }
    }
    digits.write(plain_digits as i32, out);
}

/// The number `significand` × 10^`exponent`, where the significand does not end in zero.
struct Digits {
    significand: u64,
    exponent: i32,
}

impl Digits {
    fn read(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = whole.bytes().chain(fraction.bytes());
        let mut significand = digits.fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
        let mut exponent = exponent.parse().unwrap_or(0) - fraction.len() as i32;
        while significand.is_multiple_of(10) {
            significand /= 10;
            exponent += 1;
        }
        Self { significand, exponent }
    }

    /// A midpoint needs exactly one bit more than a float has. One with a fraction is never the
    /// shortest, because the float beside it has fewer digits.
    fn is_midpoint(&self, mantissa_bits: u32) -> bool {
        let odd = self.significand >> self.significand.trailing_zeros();
        let fives = u32::try_from(self.exponent).ok().and_then(|power| 5u64.checked_pow(power));
        fives
            .and_then(|fives| fives.checked_mul(odd))
            .is_some_and(|bits| bits.ilog2() == mantissa_bits)
    }

    fn write(&self, plain_digits: i32, out: &mut Vec<u8>) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.significand).as_bytes();
        let power = self.exponent + digits.len() as i32 - 1;
        let mut write_with_point = |whole: usize| {
            let (whole, fraction) = digits.split_at(whole);
            out.extend_from_slice(whole);
            out.extend(fraction.first().map(|_| b'.'));
            out.extend_from_slice(fraction);
        };
        if !(-4..plain_digits).contains(&power) {
            write_with_point(1);
            out.extend_from_slice(format!("e{power:+03}").as_bytes());
        } else if power >= 0 {
            write_with_point(digits.len().min(power as usize + 1));
            out.extend(repeat_n(b'0', self.exponent.max(0) as usize));
        } else {
            out.extend_from_slice(&b"0.000"[..(1 - power) as usize]);
            out.extend_from_slice(digits);
        }
    }
}
