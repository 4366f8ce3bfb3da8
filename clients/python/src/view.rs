//! One version of every table.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::raise;
use crate::lease::Leased;
use crate::table::Table;

#[pyclass(frozen, module = "tablecast")]
pub struct View(Leased<&'static tablecast::View>);

impl From<tablecast::View> for View {
    fn from(view: tablecast::View) -> Self {
        Self(Leased::own(view))
    }
}

#[pymethods]
impl View {
    fn table(&self, name: &str) -> PyResult<Table> {
        self.0.with(|&view| Ok(Table(self.0.lend(view.table(name).map_err(raise)?))))
    }

    fn tables(&self) -> PyResult<Vec<Table>> {
        self.0.with(|&view| Ok(view.tables().map(|table| Table(self.0.lend(table))).collect()))
    }

    #[getter]
    fn version(&self) -> PyResult<String> {
        self.0.with(|view| Ok(view.version().to_string()))
    }

    #[getter]
    fn closed(&self) -> bool {
        self.0.lease.is_closed()
    }

    fn close(&self) {
        self.0.lease.close();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }

    fn __repr__(&self) -> String {
        self.version().map_or("<closed View>".into(), |version| format!("<View {version}>"))
    }
}
