//! A row, as a read-only mapping.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList, PyString};

use crate::error::raise;
use crate::lease::Leased;
use crate::value;

#[pyclass(frozen, mapping, module = "tablecast")]
pub struct Row(pub Leased<tablecast::Row<'static>>);

#[pymethods]
impl Row {
    fn __getitem__<'py>(&self, py: Python<'py>, column: &str) -> PyResult<Bound<'py, PyAny>> {
        self.0.with(|row| value::named(py, row, column))
    }

    #[pyo3(signature = (column, default = None, /))]
    fn get<'py>(
        &self,
        column: &Bound<'py, PyAny>,
        default: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        if !self.__contains__(column)? {
            return Ok(default);
        }
        self.__getitem__(column.py(), column.extract()?).map(Some)
    }

    fn text(&self, column: &str) -> PyResult<Option<String>> {
        self.0.with(|row| row.get_by_name::<Option<String>>(column).map_err(raise))
    }

    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.with(|row| {
            let dict = PyDict::new(py);
            for (position, column) in row.table().columns.iter().enumerate() {
                dict.set_item(&column.name, value::at(py, row, position)?)?;
            }
            Ok(dict)
        })
    }

    fn __len__(&self) -> PyResult<usize> {
        self.0.with(|row| Ok(row.types().len()))
    }

    fn __contains__(&self, column: &Bound<'_, PyAny>) -> PyResult<bool> {
        let name = column.cast::<PyString>().ok().and_then(|name| name.to_str().ok());
        self.0.with(|row| Ok(row.table().columns.iter().any(|known| Some(&*known.name) == name)))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.0.with(|row| {
            PyList::new(py, row.table().columns.iter().map(|column| &column.name))?.try_iter()
        })
    }

    fn keys<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        mapping_view(this, "KeysView")
    }

    fn values<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        mapping_view(this, "ValuesView")
    }

    fn items<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        mapping_view(this, "ItemsView")
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<bool> {
        // Beside another row, the dict defers to that row's `__eq__`.
        self.to_dict(other.py())?.eq(other)
    }

    fn __repr__(&self) -> String {
        let describe = |row: &tablecast::Row<'_>| {
            let cells = row.table().columns.iter().enumerate().map(|(position, column)| {
                let text = row.text(position).ok().flatten();
                format!(" {}={}", column.name, text.map_or("None".into(), |it| format!("{it:?}")))
            });
            Ok(format!("<Row{}>", String::from_iter(cells)))
        };
        self.0.with(describe).unwrap_or_else(|_| "<closed Row>".into())
    }
}

fn mapping_view<'py>(row: &Bound<'py, Row>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    row.py().import("collections.abc")?.call_method1(name, (row,))
}
