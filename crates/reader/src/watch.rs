//! Following a dataset's changes.

use std::sync::Arc;
use std::time::Duration;

use crate::model::TableName;
use crate::{Changes, Dataset, Result, View};

/// An endless iterator that waits for the next [`Update`].
///
/// A slow watcher misses nothing, but sees several transactions as one update. It holds a view, so
/// one that is not read should be dropped.
#[derive(Debug)]
pub struct Watch {
    dataset: Dataset,
    tables: Arc<[TableName]>,
    last: View,
}

/// A view in which some of the watched rows differ from the one before.
#[derive(Clone, Debug)]
pub struct Update {
    /// The new view.
    pub view: View,
    /// A view with the watched rows as the last update left them.
    pub previous: View,
    tables: Arc<[TableName]>,
}

impl Update {
    /// The watched rows that differ between the two views.
    pub fn changes(&self) -> Changes<'_> {
        self.view.changes_in(&self.previous, &self.tables)
    }
}

impl Dataset {
    /// Watches some tables from now on.
    pub fn watch(&self, tables: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Watch> {
        let last = self.view()?;
        let mut names = tables
            .into_iter()
            .map(|name| Ok(last.table(name.as_ref())?.name().clone()))
            .collect::<Result<Vec<_>>>()?;
        names.sort();
        names.dedup();
        Ok(Watch { dataset: self.clone(), tables: names.into(), last })
    }
}

impl Watch {
    /// The view that the next update will be compared with. Fill a cache from it, and the updates
    /// keep that cache current with no gap.
    pub fn view(&self) -> &View {
        &self.last
    }

    /// The next update, or `None` if there is none within `timeout`.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<Update>> {
        self.dataset.clone().wait(timeout, || self.poll())
    }

    /// The next update, for any async runtime. Dropping the future loses nothing.
    pub async fn next_async(&mut self) -> Result<Update> {
        loop {
            if let Some(update) =
                self.dataset.clone().wait_async(Duration::MAX, || self.poll()).await?
            {
                return Ok(update);
            }
        }
    }

    fn poll(&mut self) -> Result<Option<Update>> {
        let Some(view) = self.dataset.view_if_ready()?.filter(|view| view.stamp != self.last.stamp)
        else {
            return Ok(None);
        };
        let changed = view.changes_in(&self.last, &self.tables).next().transpose()?.is_some();
        let previous = std::mem::replace(&mut self.last, view.clone());
        Ok(changed.then(|| Update { view, previous, tables: self.tables.clone() }))
    }
}

impl Iterator for Watch {
    type Item = Result<Update>;

    fn next(&mut self) -> Option<Result<Update>> {
        self.next_timeout(Duration::MAX).transpose()
    }
}
