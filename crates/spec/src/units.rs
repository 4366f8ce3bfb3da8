//! Durations and sizes, spelled as elsewhere in Kubernetes.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A positive length of time, such as `30s`, `5m` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Interval(pub Duration);

/// A positive number of bytes, such as `512Mi`, `1.5Gi` or `2G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct ByteSize(pub u64);

const TIME_UNITS: [(&str, u64); 4] = [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const SIZE_UNITS: [(&str, u64); 9] = [
    ("Ti", 1 << 40),
    ("T", 1_000_000_000_000),
    ("Gi", 1 << 30),
    ("G", 1_000_000_000),
    ("Mi", 1 << 20),
    ("M", 1_000_000),
    ("Ki", 1 << 10),
    ("k", 1000),
    ("", 1),
];

/// Keeps every sum of a timestamp and an interval far from overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<kube::core::Duration>()
            .ok()
            .filter(|duration| !duration.is_negative())
            .map(Duration::from)
            .filter(|duration| (Duration::from_millis(1)..=LONGEST).contains(duration))
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a positive duration such as 30s, 5m or 24h"))
    }
}

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let unit = SIZE_UNITS.iter().find(|(name, _)| *name == &text[digits.len()..]);
        unit.zip(digits.parse::<f64>().ok())
            .map(|((_, unit), count)| count * *unit as f64)
            .filter(|bytes| (1.0..=(1u64 << 53) as f64).contains(bytes))
            .map(|bytes| Self(bytes.ceil() as u64))
            .ok_or_else(|| format!("`{text}` is not a positive size such as 512Mi or 16Gi"))
    }
}

fn write_in_largest_unit(
    f: &mut fmt::Formatter,
    amount: u64,
    units: &[(&str, u64)],
) -> fmt::Result {
    let (name, unit) =
        units.iter().find(|(_, unit)| amount.is_multiple_of(*unit)).expect("the last unit is 1");
    write!(f, "{}{name}", amount / unit)
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_in_largest_unit(f, self.0.as_millis() as u64, &TIME_UNITS)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_in_largest_unit(f, self.0, &SIZE_UNITS)
    }
}

macro_rules! stored_as_text {
    ($unit:ident, $schema:tt) => {
        impl TryFrom<Value> for $unit {
            type Error = String;

            fn try_from(value: Value) -> Result<Self, String> {
                match value {
                    Value::String(text) => text.parse(),
                    other => other.to_string().parse(),
                }
            }
        }

        impl From<$unit> for String {
            fn from(value: $unit) -> String {
                value.to_string()
            }
        }

        impl JsonSchema for $unit {
            fn schema_name() -> Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

stored_as_text!(Interval, {
    "type": "string",
    "maxLength": 32,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1ms')",
        "message": "must be a positive duration such as 30s, 5m or 24h",
    }],
});

stored_as_text!(ByteSize, {
    "x-kubernetes-int-or-string": true,
    "x-kubernetes-validations": [{
        "rule": "type(self) == int ? self > 0 && self <= 9007199254740992 : self.matches('^([1-9][0-9]*|[0-9]+[.][0-9]+)(k|Ki|[MGT]i?)?$') && !quantity(self).isLessThan(quantity('1')) && !quantity(self).isGreaterThan(quantity('8192Ti'))",
        "message": "must be a positive size such as 512Mi or 16Gi",
    }],
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_printed_in_their_largest_exact_unit() {
        for (text, printed) in [("1h30m", "90m"), ("1.5s", "1500ms"), ("1440m", "24h")] {
            assert_eq!(text.parse::<Interval>().unwrap().to_string(), printed);
        }
        for (text, printed) in [("1.5Gi", "1536Mi"), ("2G", "2G"), ("1001", "1001")] {
            assert_eq!(text.parse::<ByteSize>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn zero_negative_huge_and_misspelled_values_are_refused() {
        for text in ["", "0s", "-5m", "5", "1d", "5 m", "9999999h"] {
            assert!(text.parse::<Interval>().is_err(), "{text}");
        }
        for text in ["", "0", "-1Gi", "16GB", "500m", "Gi", "NaN", "inf", "1e30", "1é"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }
}
