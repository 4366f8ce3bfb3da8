//! The standard library's types and constants that values are made of.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDate, PyDateTime, PyDelta, PyTzInfo};

pub const SECOND: i64 = 1_000_000;

pub struct Types {
    pub decimal: Py<PyAny>,
    pub uuid: Py<PyAny>,
    pub day: Py<PyAny>,
    pub microsecond: Py<PyAny>,
    /// 1970-01-01 as a date, a naive datetime, and one in UTC.
    pub epoch_date: Py<PyAny>,
    pub epoch_naive: Py<PyAny>,
    pub epoch_utc: Py<PyAny>,
}

static TYPES: PyOnceLock<Types> = PyOnceLock::new();

pub fn get(py: Python<'_>) -> PyResult<&'static Types> {
    TYPES.get_or_try_init(py, || {
        let epoch = |zone| PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, zone).map(Py::from);
        let utc = PyTzInfo::utc(py)?;
        Ok(Types {
            decimal: py.import("decimal")?.getattr("Decimal")?.into(),
            uuid: py.import("uuid")?.getattr("UUID")?.into(),
            day: PyDelta::new(py, 1, 0, 0, false)?.into(),
            microsecond: PyDelta::new(py, 0, 0, 1, false)?.into(),
            epoch_date: PyDate::new(py, 1970, 1, 1)?.into(),
            epoch_naive: epoch(None)?,
            epoch_utc: epoch(Some(&*utc))?,
        })
    })
}
