//! Finding rows, in a table or by an index.

use std::ops::Bound::{Excluded, Included, Unbounded};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};

use crate::error::raise;
use crate::key::{self, Part};
use crate::lease::Leased;
use crate::row::Row;

type Found = tablecast::Result<tablecast::Row<'static>>;

#[pyclass(frozen, module = "tablecast")]
pub struct Table(pub Leased<tablecast::Table<'static>>);

#[pyclass(frozen, module = "tablecast")]
pub struct Index(Leased<tablecast::Index<'static>>);

#[pyclass(module = "tablecast")]
pub struct Rows(Leased<Box<dyn Iterator<Item = Found> + Send + Sync>>);

/// Gives a class the scans that tables and indexes share, and its own methods.
macro_rules! with_scans {
    (impl $class:ident { $($methods:tt)* }) => {
        #[pymethods]
        impl $class {
            $($methods)*

            #[pyo3(signature = (*, reverse = false))]
            fn scan(&self, reverse: bool) -> PyResult<Rows> {
                self.0.with(|source| Rows::new(&self.0, Ok(source.scan()), reverse))
            }

            fn __iter__(&self) -> PyResult<Rows> {
                self.scan(false)
            }

            #[pyo3(signature = (key, *, reverse = false))]
            fn prefix(&self, key: &Bound<'_, PyAny>, reverse: bool) -> PyResult<Rows> {
                let key = key::parts(key)?;
                self.0.with(|source| Rows::new(&self.0, source.prefix(key), reverse))
            }

            #[pyo3(signature = (key, *, reverse = false))]
            fn starts_with(&self, key: &Bound<'_, PyAny>, reverse: bool) -> PyResult<Rows> {
                let key = key::parts(key)?;
                self.0.with(|source| Rows::new(&self.0, source.starts_with(key), reverse))
            }

            #[pyo3(signature = (
                start = None, stop = None, *, include_start = true, include_stop = false, reverse = false
            ))]
            fn range(
                &self,
                start: Option<&Bound<'_, PyAny>>,
                stop: Option<&Bound<'_, PyAny>>,
                include_start: bool,
                include_stop: bool,
                reverse: bool,
            ) -> PyResult<Rows> {
                let range = (bound(start, include_start)?, bound(stop, include_stop)?);
                self.0.with(|source| Rows::new(&self.0, source.range(range), reverse))
            }
        }
    };
}

with_scans! {
    impl Table {
        fn get(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<Row>> {
            self.find(key)
        }

        fn __contains__(&self, key: &Bound<'_, PyAny>) -> PyResult<bool> {
            Ok(self.find(key)?.is_some())
        }

        fn get_many<'py>(&self, keys: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
            self.find_many(keys)
        }

        fn index(&self, name: &str) -> PyResult<Index> {
            self.0.with(|table| Ok(Index(self.0.lend(table.index(name).map_err(raise)?))))
        }

        fn __len__(&self) -> PyResult<usize> {
            self.0.with(|table| Ok(table.row_count().map_err(raise)? as usize))
        }

        #[getter]
        fn name(&self) -> PyResult<String> {
            self.0.with(|table| Ok(table.name().to_string()))
        }

        #[getter]
        fn columns<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
            let columns = PyDict::new(py);
            self.0.with(|table| {
                let mut known = table.schema().columns.iter();
                known.try_for_each(|column| columns.set_item(&column.name, column.ty.to_string()))
            })?;
            Ok(columns)
        }

        #[getter]
        fn key_columns<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
            self.0.with(|table| {
                let schema = table.schema();
                PyTuple::new(py, schema.key.iter().map(|&column| &schema.columns[column].name))
            })
        }
    }
}

with_scans! {
    impl Index {
        #[pyo3(signature = (key, *, reverse = false))]
        fn get(&self, key: &Bound<'_, PyAny>, reverse: bool) -> PyResult<Rows> {
            self.prefix(key, reverse)
        }
    }
}

impl Table {
    #[inline]
    fn find(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<Row>> {
        self.0.with(|table| {
            let row = if let Some(key) = key::plain_int(key) {
                table.get(key)
            } else if let Ok(key) = key.cast::<PyString>() {
                table.get(key.to_str()?)
            } else {
                table.get(key::parts(key)?)
            };
            Ok(row.map_err(raise)?.map(|row| Row(self.0.lend(row))))
        })
    }

    fn find_many<'py>(&self, keys: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let py = keys.py();
        if keys.is_instance_of::<PyString>() || keys.is_instance_of::<PyBytes>() {
            return Err(PyTypeError::new_err(
                "get_many takes several keys; put this one in a list",
            ));
        }
        let keys = keys.try_iter()?.collect::<PyResult<Vec<_>>>()?;
        self.0.with(|table| {
            let rows = match keys.iter().map(key::plain_int).collect::<Option<Vec<_>>>() {
                Some(keys) => table.get_many(&keys),
                None => table.get_many(&keys.iter().map(key::parts).collect::<PyResult<Vec<_>>>()?),
            };
            let rows = rows.map_err(raise)?.into_iter();
            PyList::new(py, rows.map(|row| row.map(|row| Row(self.0.lend(row)))))
        })
    }
}

fn bound(key: Option<&Bound<'_, PyAny>>, included: bool) -> PyResult<std::ops::Bound<Vec<Part>>> {
    let key = key.map(key::parts).transpose()?;
    Ok(key.map_or(Unbounded, if included { Included } else { Excluded }))
}

impl Rows {
    fn new<T>(
        source: &Leased<T>,
        rows: tablecast::Result<impl DoubleEndedIterator<Item = Found> + Send + Sync + 'static>,
        reverse: bool,
    ) -> PyResult<Self> {
        let rows = rows.map_err(raise)?;
        Ok(Self(source.lend(if reverse { Box::new(rows.rev()) } else { Box::new(rows) })))
    }
}

#[pymethods]
impl Rows {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&mut self) -> PyResult<Option<Row>> {
        self.0.next_with(|rows, row| Ok(Row(rows.lend(row.map_err(raise)?))))?.transpose()
    }
}
