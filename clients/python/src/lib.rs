//! The Python client. `python/tablecast/_native.pyi` has its types and documentation.

mod dataset;
mod error;
mod key;
mod lease;
mod row;
mod table;
mod types;
mod update;
mod value;
mod view;
mod watch;

use pyo3::prelude::*;

// A lease's lock is only taken under the GIL, which is what makes `fork` safe.
#[pymodule(gil_used = true)]
mod _native {
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use pyo3::types::IntoPyDict;

    #[pymodule_export]
    use crate::{
        dataset::{Dataset, open},
        row::Row,
        table::{Index, Rows, Table},
        update::{Change, Changes, Update},
        view::View,
        watch::Watch,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        // Now, so that no `fork` can catch another thread halfway through it.
        crate::types::get(py)?;
        let hooks = [("after_in_child", wrap_pyfunction!(crate::watch::close_inherited, py)?)];
        py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?))?;
        Ok(())
    }

    #[pyfunction]
    fn build_fixture(py: Python<'_>, fixture: PathBuf, directory: PathBuf) -> PyResult<String> {
        match py.detach(|| tablecast_fixture::build(fixture, directory)) {
            Ok(version) => Ok(version.to_string()),
            Err(error) => Err(crate::error::FixtureError::new_err(format!("{error:#}"))),
        }
    }
}
