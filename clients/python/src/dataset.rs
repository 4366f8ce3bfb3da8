//! An open dataset, and waiting on it.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tablecast::model::ParseError;
use tablecast::{ErrorKind, Lsn, Version};

use crate::error::{WaitTimeoutError, raise};
use crate::view::View;
use crate::watch::Watch;

/// How long a signal, such as Ctrl-C, may wait for its handler.
const SLICE: Duration = Duration::from_millis(50);

#[pyclass(frozen, module = "tablecast")]
pub struct Dataset(tablecast::Dataset);

#[pyfunction]
pub fn open(dataset: PathBuf) -> PyResult<Dataset> {
    tablecast::open(dataset).map(Dataset).map_err(raise)
}

#[pymethods]
impl Dataset {
    fn view(&self) -> PyResult<View> {
        self.0.view().map(View::from).map_err(raise)
    }

    fn age(&self) -> f64 {
        self.0.age().as_secs_f64()
    }

    fn wait_for_version(
        &self,
        py: Python<'_>,
        version: &str,
        timeout: Option<f64>,
    ) -> PyResult<View> {
        let goal: Version = parse(version)?;
        self.await_view(py, version, timeout, |slice| self.0.wait_for_version(goal, slice))
    }

    fn wait_for_lsn(&self, lsn: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<View> {
        // asyncpg gives an LSN as a number.
        let goal = lsn.extract().map(Lsn).or_else(|_| parse(lsn.extract()?))?;
        let name = goal.to_string();
        self.await_view(lsn.py(), &name, timeout, |slice| self.0.wait_for_lsn(goal, slice))
    }

    #[pyo3(signature = (table, *tables))]
    fn watch(&self, table: String, tables: Vec<String>) -> PyResult<Watch> {
        let watch = self.0.watch([table].into_iter().chain(tables)).map_err(raise)?;
        Ok(Watch::new(self.0.clone(), watch))
    }

    #[getter]
    fn directory(&self) -> PathBuf {
        self.0.directory().into()
    }

    fn __repr__(&self) -> String {
        format!("<Dataset {}>", self.0.directory().display())
    }
}

impl Dataset {
    fn await_view(
        &self,
        py: Python<'_>,
        goal: &str,
        timeout: Option<f64>,
        attempt: impl Fn(Duration) -> tablecast::Result<tablecast::View> + Sync,
    ) -> PyResult<View> {
        let in_time = |result: tablecast::Result<_>| match result {
            Err(error) if error.kind() == ErrorKind::Timeout => Ok(None),
            result => result.map(|view| Some(View::from(view))).map_err(raise),
        };
        // Mostly the copy is there already, and getting the GIL back can take milliseconds.
        let view = wait(py, timeout, |slice| match in_time(attempt(Duration::ZERO))? {
            None => in_time(py.detach(|| attempt(slice))),
            view => Ok(view),
        })?;
        view.ok_or_else(|| {
            WaitTimeoutError::new_err(format!(
                "the copy in {} did not reach {goal} within {} s; its age is {:.1} s",
                self.0.directory().display(),
                timeout.unwrap_or_default(),
                self.age()
            ))
        })
    }
}

/// Waits in slices, between which Python handles signals. No timeout means for ever.
pub fn wait<T>(
    py: Python<'_>,
    timeout: Option<f64>,
    mut attempt: impl FnMut(Duration) -> PyResult<Option<T>>,
) -> PyResult<Option<T>> {
    let timeout = match timeout {
        Some(seconds) if seconds.is_nan() => {
            return Err(PyValueError::new_err("the timeout is NaN"));
        }
        Some(seconds) => Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX),
        None => Duration::MAX,
    };
    let start = Instant::now();
    loop {
        let found = attempt(timeout.saturating_sub(start.elapsed()).min(SLICE))?;
        if found.is_some() || start.elapsed() >= timeout {
            return Ok(found);
        }
        py.check_signals()?;
    }
}

fn parse<T: FromStr<Err = ParseError>>(text: &str) -> PyResult<T> {
    text.parse().map_err(|error: ParseError| PyValueError::new_err(error.to_string()))
}
