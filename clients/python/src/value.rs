//! From cells to Python's values.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTime};
use tablecast::Cell;
use tablecast::model::{ColumnType, Kind};

use crate::error::{UnrepresentableError, raise};
use crate::types::{self, SECOND};

type Object<'py> = Bound<'py, PyAny>;

/// Reads any column as its cell and its type.
struct Typed;

impl tablecast::Value for Typed {
    type Output<'a> = (Cell<'a>, ColumnType);

    fn suits(_: ColumnType) -> bool {
        true
    }

    fn from_cell(cell: Cell<'_>, ty: ColumnType) -> Option<Self::Output<'_>> {
        Some((cell, ty))
    }
}

pub fn named<'py>(py: Python<'py>, row: &tablecast::Row<'_>, name: &str) -> PyResult<Object<'py>> {
    let (cell, ty) = row.get_by_name::<Typed>(name).map_err(raise)?;
    convert(py, cell, ty)?.ok_or_else(|| unrepresentable(row, name))
}

pub fn at<'py>(
    py: Python<'py>,
    row: &tablecast::Row<'_>,
    position: usize,
) -> PyResult<Object<'py>> {
    let column = &row.table().columns[position];
    let cell = row.cell(position).map_err(raise)?;
    convert(py, cell, column.ty)?.ok_or_else(|| unrepresentable(row, &column.name))
}

#[cold]
fn unrepresentable(row: &tablecast::Row<'_>, column: &str) -> PyErr {
    UnrepresentableError::new_err(format!(
        "column {column} of {} holds a value that Python's type cannot express; read it with \
         row.text({column:?})",
        row.table().name
    ))
}

/// `None` for a value that Python's type cannot express.
fn convert<'py>(py: Python<'py>, cell: Cell<'_>, ty: ColumnType) -> PyResult<Option<Object<'py>>> {
    let converted = match (cell, ty.kind) {
        (Cell::Null, _) => Ok(py.None().into_bound(py)),
        (Cell::Bytes(bytes), kind) if ty.array => {
            let elements = kind.elements(bytes).map(|element| convert(py, element, kind.into()));
            let Some(elements) = elements.collect::<PyResult<Option<Vec<_>>>>()? else {
                return Ok(None);
            };
            PyList::new(py, elements).map(Bound::into_any)
        }
        (_, Kind::Decimal { .. } | Kind::WideDecimal { .. } | Kind::Numeric) if !ty.array => {
            let mut text = Vec::with_capacity(48);
            ty.format(cell, &mut text);
            types::get(py)?.decimal.bind(py).call1((PyString::from_bytes(py, &text)?,))
        }
        (Cell::Text(_), _) => return Ok(None),
        (Cell::Int(micros), Kind::Time) if micros >= 24 * 3600 * SECOND => return Ok(None),
        (Cell::Int(value), kind) => from_int(py, value, kind),
        (Cell::Bytes(bytes), Kind::Bytea) => Ok(PyBytes::new(py, bytes).into_any()),
        (Cell::Bytes(bytes), Kind::Uuid) => {
            types::get(py)?.uuid.bind(py).call1((py.None(), PyBytes::new(py, bytes)))
        }
        (Cell::Bytes(text), _) => PyString::from_bytes(py, text).map(Bound::into_any),
    };
    match converted {
        // Python's years run from 1 to 9999.
        Err(error) if error.is_instance_of::<PyOverflowError>(py) => Ok(None),
        converted => converted.map(Some),
    }
}

fn from_int(py: Python<'_>, value: i64, kind: Kind) -> PyResult<Object<'_>> {
    let types = types::get(py)?;
    let since = |epoch: &Py<PyAny>, unit: &Py<PyAny>| epoch.bind(py).add(unit.bind(py).mul(value)?);
    match kind {
        Kind::Bool => (value != 0).into_bound_py_any(py),
        Kind::Float4 => f32::from_bits(value as u32).into_bound_py_any(py),
        Kind::Float8 => f64::from_bits(value as u64).into_bound_py_any(py),
        Kind::Date => since(&types.epoch_date, &types.day),
        Kind::Timestamp => since(&types.epoch_naive, &types.microsecond),
        Kind::TimestampTz => since(&types.epoch_utc, &types.microsecond),
        Kind::Time => {
            let seconds = value / SECOND;
            let [hour, minute, second] =
                [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|part| part as u8);
            PyTime::new(py, hour, minute, second, (value % SECOND) as u32, None)
                .map(Bound::into_any)
        }
        _ => value.into_bound_py_any(py),
    }
}
