//! Dates and times in PostgreSQL's ISO style, on the proleptic Gregorian calendar.
//!
//! Calendar libraries stop at the year 9999; PostgreSQL's dates go on for millions of years.

use std::iter::repeat_n;

use super::numeric::{parse_digits, parse_integer, parse_scaled};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
const DAYS_IN_400_YEARS: i64 = 146_097;
/// Days from 0000-03-01 to 1970-01-01. Years that start in March end with their leap day.
const DAYS_TO_1970: i64 = 719_468;

fn days_from_civil(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 + day - 1 - DAYS_TO_1970
}

fn civil_from_days(days: i64) -> (i64, i64, i64) {
    let days = days.saturating_add(DAYS_TO_1970);
    let (era, day) = (days.div_euclid(DAYS_IN_400_YEARS), days.rem_euclid(DAYS_IN_400_YEARS));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (year * 365 + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    let year = era * 400 + year;
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}

fn two_digits(text: &[u8], at: usize) -> Option<i64> {
    Some(parse_digits(text.get(at..at + 2)?)? as i64)
}

/// Reads the date that starts `text` and the era that ends it, and returns what lies between.
fn split_date(text: &[u8]) -> Option<(i64, &[u8])> {
    let (text, before_christ) =
        text.strip_suffix(b" BC").map_or((text, false), |text| (text, true));
    let (year, rest) = text.split_at(text.iter().take(8).position(|&byte| byte == b'-')?);
    let year = parse_digits(year)? as i64;
    let (month, day) = (two_digits(rest, 1)?, two_digits(rest, 4)?);
    if year == 0 || rest[3] != b'-' || !(1..=12).contains(&month) || day == 0 {
        return None;
    }
    let days = days_from_civil(if before_christ { 1 - year } else { year }, month, day);
    (day <= 28 || civil_from_days(days).2 == day).then_some((days, &rest[6..]))
}

pub(super) fn parse_date(text: &[u8]) -> Option<i64> {
    split_date(text).and_then(|(days, rest)| rest.is_empty().then_some(days))
}

/// Reads `H:MM:SS.ffffff`, with any number of hours.
fn parse_clock(text: &[u8]) -> Option<i128> {
    let (hours, rest) = text.split_at(text.iter().position(|&byte| byte == b':')?);
    let (minutes, seconds) = (two_digits(rest, 1)?, two_digits(rest, 4)?);
    let micros = match &rest[6..] {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => {
            parse_digits(digits)? as i64 * 10i64.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let within_hour = (minutes * 60 + seconds) * SECOND + micros;
    let hours = i128::from(parse_digits(hours)?);
    (rest[3] == b':' && minutes < 60 && seconds < 60)
        .then(|| hours * i128::from(3600 * SECOND) + i128::from(within_hour))
}

pub(super) fn parse_time(text: &[u8]) -> Option<i64> {
    parse_clock(text)?.try_into().ok().filter(|&micros| micros <= DAY)
}

/// Also takes RFC 3339's `T`, `Z` and offsets, in which people write keys.
pub(super) fn parse_timestamp(text: &[u8], zoned: bool) -> Option<i64> {
    let (days, rest) = split_date(text)?;
    let [b' ' | b'T', rest @ ..] = rest else {
        return parse_date(text)?.checked_mul(DAY);
    };
    let zone_at = rest.iter().rposition(|byte| zoned && matches!(byte, b'+' | b'-' | b'Z'));
    let (time, zone) = rest.split_at(zone_at.unwrap_or(rest.len()));
    let minutes = match zone {
        [] | b"Z" | b"+00" => 0,
        [b'+' | b'-', _, _] => two_digits(zone, 1)? * 60,
        [b'+' | b'-', _, _, b':', _, _] => two_digits(zone, 1)? * 60 + two_digits(zone, 4)?,
        _ => return None,
    };
    let east = if zone.starts_with(b"-") { -minutes } else { minutes };
    days.checked_mul(DAY)?.checked_add(parse_time(time)? - east * 60 * SECOND)
}

/// The length by which PostgreSQL compares an interval, in microseconds: a month is 30 days.
pub(super) fn interval_length(text: &[u8]) -> Option<i128> {
    let mut words = text.split(|&byte| byte == b' ');
    let mut length = 0i128;
    while let Some(word) = words.next() {
        let word = word.strip_prefix(b"+").unwrap_or(word);
        let part = match word {
            b"infinity" => i128::MAX,
            b"-infinity" => i128::MIN,
            [b'-', clock @ ..] if clock.contains(&b':') => -parse_clock(clock)?,
            clock if clock.contains(&b':') => parse_clock(clock)?,
            count => {
                let unit = words.next()?;
                let whole = |unit: i64| Some(i128::from(parse_integer(count)?) * i128::from(unit));
                match unit.strip_suffix(b"s").unwrap_or(unit) {
                    b"year" => whole(360 * DAY),
                    b"mon" | b"month" => whole(30 * DAY),
                    b"day" => whole(DAY),
                    b"hour" => whole(3600 * SECOND),
                    b"minute" => whole(60 * SECOND),
                    b"second" => parse_scaled(count, 6),
                    _ => None,
                }?
            }
        };
        length = length.checked_add(part)?;
    }
    Some(length)
}

fn write_padded(before: &str, value: i64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.extend_from_slice(before.as_bytes());
    out.extend(repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits);
}

/// Writes a date, then whatever `between` writes, then the era.
fn write_dated(days: i64, out: &mut Vec<u8>, between: impl FnOnce(&mut Vec<u8>)) {
    let (year, month, day) = civil_from_days(days);
    write_padded("", if year > 0 { year } else { 1 - year }, 4, out);
    write_padded("-", month, 2, out);
    write_padded("-", day, 2, out);
    between(out);
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

pub(super) fn format_date(days: i64, out: &mut Vec<u8>) {
    write_dated(days, out, |_| {});
}

pub(super) fn format_time(micros: i64, out: &mut Vec<u8>) {
    let seconds = micros / SECOND;
    write_padded("", seconds / 3600, 2, out);
    write_padded(":", seconds / 60 % 60, 2, out);
    write_padded(":", seconds % 60, 2, out);
    if micros % SECOND != 0 {
        write_padded(".", micros % SECOND, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub(super) fn format_timestamp(micros: i64, zone: &str, out: &mut Vec<u8>) {
    write_dated(micros.div_euclid(DAY), out, |out| {
        out.push(b' ');
        format_time(micros.rem_euclid(DAY), out);
        out.extend_from_slice(zone.as_bytes());
    });
}
