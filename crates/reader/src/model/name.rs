//! Table names, written as in SQL.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::ParseError;

/// A table's name as the catalog has it: no quotes, and case already folded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The schema that holds the table.
    pub schema: String,
    /// The name within that schema.
    pub name: String,
}

impl TableName {
    /// Takes both parts literally.
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

/// Reads `products`, `Shop.Products` (folded to lower case) or `shop."Order Lines"`. The schema
/// defaults to `public`.
impl FromStr for TableName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || match split_identifier(text)? {
            (name, "") => Some(Self::new("public", name)),
            (schema, rest) => {
                let (name, rest) = split_identifier(rest.strip_prefix('.')?)?;
                rest.is_empty().then(|| Self::new(schema, name))
            }
        };
        parse().ok_or_else(|| {
            ParseError::new(
                text,
                r#"a table name as in SQL, such as products or shop."Order Lines""#,
            )
        })
    }
}

/// Writes text that parses back to the same name. Keywords stay unquoted, so this is not for
/// building SQL.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (part, end) in [(&self.schema, "."), (&self.name, "")] {
            if parse_identifier(part).as_ref() == Ok(part) {
                write!(f, "{part}{end}")?;
            } else {
                write!(f, "\"{}\"{end}", part.replace('"', "\"\""))?;
            }
        }
        Ok(())
    }
}

/// Reads one name as in SQL: quoted, or else folded to lower case.
pub fn parse_identifier(text: &str) -> Result<String, ParseError> {
    match split_identifier(text) {
        Some((name, "")) => Ok(name),
        _ => Err(ParseError::new(text, r#"a name as in SQL, such as price or "Unit Price""#)),
    }
}

fn split_identifier(text: &str) -> Option<(String, &str)> {
    let mut rest = text.trim_ascii_start();
    let mut name = String::new();
    if rest.starts_with('"') {
        while let Some(quoted) = rest.strip_prefix('"') {
            let (piece, after) = quoted.split_once('"')?;
            name.push_str(piece);
            name.extend(after.starts_with('"').then_some('"'));
            rest = after;
        }
    } else {
        let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
        if !rest.starts_with(is_letter) {
            return None;
        }
        let end = rest.find(|c: char| !(is_letter(c) || c.is_ascii_digit() || c == '$'));
        let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
        (name, rest) = (word.to_ascii_lowercase(), after);
    }
    (!name.is_empty() && !name.contains('\0')).then_some((name, rest.trim_ascii_start()))
}
