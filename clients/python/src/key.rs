//! From Python's values to keys.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBool, PyDate, PyDateTime, PyFloat, PyInt, PyString, PyTime, PyTuple};
use tablecast::model::{ColumnType, Kind};
use tablecast::{Cell, KeyPart};

use crate::error::BadKeyError;
use crate::types::{self, SECOND};

/// PostgreSQL's limit for the digits before the point. `Decimal("1e999999999")` has a billion.
const MOST_DIGITS: i64 = 131_072;

pub enum Part {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A `Decimal`, or an integer of more than 64 bits, in plain digits.
    Number(String),
    Text(PyBackedStr),
    Bytes(PyBackedBytes),
    /// A date or time, which suits only a column of exactly its kind.
    Calendar(Kind, i64),
}

/// The key, if it is the commonest kind, which needs no allocation.
#[inline]
pub fn plain_int(key: &Bound<'_, PyAny>) -> Option<i64> {
    key.cast_exact::<PyInt>().ok()?.extract().ok()
}

/// The parts of a key, which is one value or a tuple.
pub fn parts(key: &Bound<'_, PyAny>) -> PyResult<Vec<Part>> {
    match key.cast::<PyTuple>() {
        Ok(tuple) => tuple.iter().map(|value| part(&value)).collect(),
        Err(_) => Ok(vec![part(key)?]),
    }
}

fn part(value: &Bound<'_, PyAny>) -> PyResult<Part> {
    let py = value.py();
    let types = types::get(py)?;
    let since = |epoch: &Py<PyAny>, unit| value.sub(epoch)?.floor_div(unit)?.extract::<i64>();
    let is_naive = || PyResult::Ok(value.call_method0(intern!(py, "utcoffset"))?.is_none());
    Ok(if let Some(value) = plain_int(value) {
        Part::Int(value)
    } else if value.is_instance_of::<PyString>() {
        Part::Text(value.extract()?)
    } else if value.is_none() {
        Part::Null
    } else if let Ok(value) = value.cast::<PyBool>() {
        Part::Bool(value.is_true())
    } else if let Ok(value) = value.cast::<PyFloat>() {
        Part::Float(value.value())
    } else if value.is_instance(types.uuid.bind(py))? {
        Part::Bytes(value.getattr(intern!(py, "bytes"))?.extract()?)
    } else if value.is_instance(types.decimal.bind(py))? {
        number(value)?
    } else if value.is_instance_of::<PyDateTime>() {
        match is_naive()? {
            true => Part::Calendar(Kind::Timestamp, since(&types.epoch_naive, &types.microsecond)?),
            false => {
                Part::Calendar(Kind::TimestampTz, since(&types.epoch_utc, &types.microsecond)?)
            }
        }
    } else if value.is_instance_of::<PyDate>() {
        Part::Calendar(Kind::Date, since(&types.epoch_date, &types.day)?)
    } else if value.is_instance_of::<PyTime>() && is_naive()? {
        let field = |name| value.getattr(name)?.extract::<i64>();
        let seconds = (field("hour")? * 60 + field("minute")?) * 60 + field("second")?;
        Part::Calendar(Kind::Time, seconds * SECOND + field("microsecond")?)
    } else if let Ok(bytes) = value.extract() {
        Part::Bytes(bytes)
    } else if let Ok(value) = value.extract() {
        // An `IntEnum`, or one of NumPy's integers.
        Part::Int(value)
    } else if value.is_instance_of::<PyInt>() {
        number(&types.decimal.bind(py).call1((value,))?)?
    } else {
        let found = value.get_type().name()?;
        let message =
            format!("a {found} cannot be part of a key; a key of several columns is a tuple");
        return Err(BadKeyError::new_err(message));
    })
}

fn number(decimal: &Bound<'_, PyAny>) -> PyResult<Part> {
    if decimal.call_method0("adjusted")?.extract::<i64>()?.abs() > MOST_DIGITS {
        return Err(BadKeyError::new_err("the number has more digits than PostgreSQL allows"));
    }
    Ok(Part::Number(decimal.call_method1("__format__", ("f",))?.extract()?))
}

impl KeyPart for Part {
    fn to_cell<'a>(&'a self, ty: ColumnType, scratch: &'a mut Vec<u8>) -> Option<Cell<'a>> {
        match self {
            Self::Null => Some(Cell::Null),
            Self::Bool(value) => value.to_cell(ty, scratch),
            Self::Int(value) => value.to_cell(ty, scratch),
            Self::Float(value) => value.to_cell(ty, scratch),
            Self::Number(digits) => {
                // It suits the columns that a float suits.
                0f64.to_cell(ty, &mut Vec::new())?;
                digits.to_cell(ty, scratch)
            }
            Self::Text(text) => str::to_cell(text, ty, scratch),
            Self::Bytes(bytes) => <[u8]>::to_cell(bytes, ty, scratch),
            Self::Calendar(kind, value) => (ty == (*kind).into()).then_some(Cell::Int(*value)),
        }
    }
}
