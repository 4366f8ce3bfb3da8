//! What a watch yields.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::raise;
use crate::lease::Leased;
use crate::row::Row;
use crate::value;
use crate::view::View;

#[pyclass(frozen, module = "tablecast")]
pub struct Update(pub Leased<&'static tablecast::Update>);

#[pymethods]
impl Update {
    #[getter]
    fn version(&self) -> PyResult<String> {
        self.0.with(|update| Ok(update.view.version().to_string()))
    }

    fn view(&self) -> PyResult<View> {
        self.0.with(|update| Ok(update.view.clone().into()))
    }

    fn changes(&self) -> PyResult<Changes> {
        self.0.with(|&update| Ok(Changes(Mutex::new(self.0.lend(update.changes())))))
    }
}

// The lock only makes it `Sync`, and is never taken.
#[pyclass(module = "tablecast")]
pub struct Changes(Mutex<Leased<tablecast::Changes<'static>>>);

#[pymethods]
impl Changes {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&mut self) -> PyResult<Option<Change>> {
        let changes = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        changes.next_with(|all, change| Ok(Change(all.lend(change.map_err(raise)?))))?.transpose()
    }
}

#[pyclass(frozen, module = "tablecast")]
pub struct Change(Leased<tablecast::Change<'static>>);

#[pymethods]
impl Change {
    #[getter]
    fn table(&self) -> PyResult<String> {
        self.0.with(|change| Ok(change.table.to_string()))
    }

    #[getter]
    fn key<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.0.with(|change| {
            let row = change.new.or(change.old).expect("a change has a row");
            let parts = row.table().key.iter().map(|&position| value::at(py, &row, position));
            PyTuple::new(py, parts.collect::<PyResult<Vec<_>>>()?)
        })
    }

    #[getter]
    fn old(&self) -> PyResult<Option<Row>> {
        self.0.with(|change| Ok(change.old.map(|row| Row(self.0.lend(row)))))
    }

    #[getter(new)]
    fn new_row(&self) -> PyResult<Option<Row>> {
        self.0.with(|change| Ok(change.new.map(|row| Row(self.0.lend(row)))))
    }
}
