//! Following a dataset's changes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dataset::wait;
use crate::error::{ClosedError, raise};
use crate::lease::{Lease, Leased, lock};
use crate::update::Update;
use crate::view::View;

/// Locked only under the GIL.
static WATCHES: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

#[pyclass(frozen, module = "tablecast")]
pub struct Watch(Arc<Shared>);

struct Shared {
    dataset: tablecast::Dataset,
    /// Locked without the GIL, because comparing two views can take long, but never while asleep.
    watch: Mutex<Option<tablecast::Watch>>,
    /// Locked only under the GIL.
    last_update: Mutex<Option<Lease>>,
    /// Whether it came through a `fork`, at which `watch` may have been locked.
    inherited: AtomicBool,
}

/// Runs in the child of a `fork`. The threads that read the watches are gone, so their views would
/// be held for as long as the child lives.
#[pyfunction]
pub fn close_inherited() {
    for shared in lock(&WATCHES).drain(..).filter_map(|shared| shared.upgrade()) {
        shared.inherited.store(true, Ordering::Relaxed);
        shared.close_update();
        if let Ok(mut watch) = shared.watch.try_lock() {
            *watch = None;
        }
    }
}

impl Shared {
    /// A loop's variable would otherwise hold the last update's files through any length of wait.
    fn close_update(&self) {
        lock(&self.last_update).take().inspect(|lease| lease.close());
    }

    fn is_inherited(&self) -> bool {
        self.inherited.load(Ordering::Relaxed)
    }

    fn with<R: Send>(
        &self,
        py: Python<'_>,
        action: impl FnOnce(&mut tablecast::Watch) -> R + Send,
    ) -> PyResult<R> {
        if self.is_inherited() {
            return Err(ClosedError::new_err("a watch ends at a fork; start one in each worker"));
        }
        let result = py.detach(|| lock(&self.watch).as_mut().map(action));
        result.ok_or_else(|| ClosedError::new_err("the watch has been closed"))
    }

    /// Looks for an update, and if there is none sleeps until there may be one.
    fn attempt(&self, py: Python<'_>, slice: Duration) -> PyResult<Option<Update>> {
        let seen = self.dataset.wait_for_signal(0, Duration::ZERO);
        let found = self.with(py, |watch| watch.next_timeout(Duration::ZERO))?;
        let Some(update) = found.map_err(raise)?.map(Leased::own) else {
            py.detach(|| self.dataset.wait_for_signal(seen, slice));
            return Ok(None);
        };
        *lock(&self.last_update) = Some(update.lease.clone());
        Ok(Some(Update(update)))
    }
}

impl Watch {
    pub fn new(dataset: tablecast::Dataset, watch: tablecast::Watch) -> Self {
        let shared = Arc::new(Shared {
            dataset,
            watch: Mutex::new(Some(watch)),
            last_update: Mutex::default(),
            inherited: AtomicBool::new(false),
        });
        let mut watches = lock(&WATCHES);
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&shared));
        Self(shared)
    }
}

#[pymethods]
impl Watch {
    fn view(&self, py: Python<'_>) -> PyResult<View> {
        self.0.with(py, |watch| watch.view().clone()).map(View::from)
    }

    #[pyo3(signature = (timeout = None))]
    fn next(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Option<Update>> {
        self.0.close_update();
        wait(py, timeout, |slice| self.0.attempt(py, slice))
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Update>> {
        match self.next(py, None) {
            Err(error) if error.is_instance_of::<ClosedError>(py) && !self.0.is_inherited() => {
                Ok(None)
            }
            update => update,
        }
    }

    // The last update stays open, because another thread may be reading it.
    fn close(&self, py: Python<'_>) {
        if !self.0.is_inherited() {
            py.detach(|| *lock(&self.0.watch) = None);
        }
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.0.close_update();
        self.close(_exception.py());
    }
}
