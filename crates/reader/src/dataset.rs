//! An open dataset: where views come from.
//!
//! Nothing on the way to a view takes a lock, so a `fork` can never leave one held.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption};

use crate::format::Damaged;
use crate::format::control::{Control, Slot};
use crate::format::layout::Layout;
use crate::format::mapping::Access;
use crate::format::publication::Stamp;
use crate::view::Pin;
use crate::{Error, Lsn, Result, View, idle, wait};

const DEFAULT_ROOT: &str = "/var/run/tablecast";
const LANES: usize = 64;

/// Opens a dataset by its name, under `TABLECAST_DIR` or else `/var/run/tablecast`. Anything that
/// contains a slash, and `.`, is a path instead.
pub fn open(dataset: impl AsRef<Path>) -> Result<Dataset> {
    let dataset = dataset.as_ref();
    if dataset.file_name() != Some(dataset.as_os_str()) {
        return Dataset::open(dataset);
    }
    let root = std::env::var_os("TABLECAST_DIR").filter(|root| !root.is_empty());
    Dataset::open(root.map_or(DEFAULT_ROOT.into(), PathBuf::from).join(dataset))
}

/// A live copy of some tables. Open it once and share it: clones are cheap.
#[derive(Clone)]
pub struct Dataset(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) directory: PathBuf,
    pub(crate) control: Control,
    pub(crate) waiters: ArcSwap<wait::Waiters>,
    latest: ArcSwapOption<Layout>,
    /// Each thread counts its references to the layout in its own lane, so that threads taking
    /// views share no cache line.
    lanes: [ArcSwapOption<Pin>; LANES],
}

impl Dataset {
    /// Opens the copy in a directory. It needs only read access.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = std::path::absolute(&directory)
            .map_err(|error| Error::io(directory.as_ref(), error))?;
        let control = Control::map(&directory, Access::Read)?;
        control.check(&directory)?;
        let lanes = std::array::from_fn(|_| ArcSwapOption::empty());
        let shared = Arc::new(Shared {
            directory,
            control,
            waiters: ArcSwap::default(),
            latest: ArcSwapOption::empty(),
            lanes,
        });
        idle::register(&shared);
        Ok(Self(shared))
    }

    /// The newest version of every table. Take one for each request.
    #[inline]
    pub fn view(&self) -> Result<View> {
        static NEXT_LANE: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static LANE: usize = NEXT_LANE.fetch_add(1, Ordering::Relaxed));

        let lane = &self.0.lanes[LANE.with(|lane| *lane) % LANES];
        let stamp = self.0.control.stamp();
        let (pin, stamp) = match lane.load_full() {
            Some(pin) if pin.layout.header.number == stamp.layout() => (pin, stamp),
            _ => self.0.refill(lane)?,
        };
        View::new(pin, stamp).map_err(|Damaged| Error::damaged(self.0.directory.display()))
    }

    /// The time since the database was last known to be in the copy's state. It grows during an
    /// outage, and not when the database is merely idle.
    pub fn age(&self) -> Duration {
        SystemTime::now().duration_since(self.as_of()).unwrap_or_default()
    }

    /// When the database was last known to be in the copy's state.
    pub fn as_of(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.0.control.get(Slot::AsOf))
    }

    /// The LSN up to which the copy has every commit. A view taken after this call has them too.
    pub fn through(&self) -> Lsn {
        Lsn(self.0.control.get(Slot::Through))
    }

    /// The directory that holds the copy.
    pub fn directory(&self) -> &Path {
        &self.0.directory
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Dataset").field(&self.0.directory).finish()
    }
}

impl Shared {
    #[cold]
    fn refill(&self, lane: &ArcSwapOption<Pin>) -> Result<(Arc<Pin>, Stamp)> {
        idle::ensure_timer();
        let (layout, stamp) = self.newest()?;
        let pin = Arc::new(Pin { layout });
        lane.store(Some(pin.clone()));
        Ok((pin, stamp))
    }

    /// The published stamp, and its layout.
    fn newest(&self) -> Result<(Arc<Layout>, Stamp)> {
        let mut mapped = None;
        loop {
            let latest = self.latest.load_full();
            let stamp = self.control.stamp();
            if stamp.entries() == 0 {
                return Err(Error::not_ready(&self.directory));
            }
            if let Some(latest) =
                latest.as_ref().filter(|latest| latest.header.number == stamp.layout())
            {
                return Ok((latest.clone(), stamp));
            }
            self.control.check(&self.directory)?;
            let mapped = mapped
                .get_or_insert_with(|| latest.as_deref().map(Layout::mapped).unwrap_or_default());
            match Layout::open(&self.directory, stamp.layout(), Access::Read, mapped) {
                Ok(layout) => {
                    let layout = Arc::new(layout);
                    let found = self.latest.compare_and_swap(&latest, Some(layout.clone()));
                    // If another thread was quicker, take its layout. A second one would double the
                    // mappings, and make column handles rebind as they pass between threads.
                    if found.as_ref().map(Arc::as_ptr) == latest.as_ref().map(Arc::as_ptr) {
                        self.clear_lanes(Some(stamp.layout()));
                        return Ok((layout, stamp));
                    }
                }
                // The writer has moved on, and removed a file that it no longer needs.
                Err(_) if self.control.stamp().layout() != stamp.layout() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Lets go of the files that the writer has replaced, and keeps the rest mapped.
    pub(crate) fn catch_up(&self) {
        if self.latest.load().is_some() {
            match self.newest() {
                Ok((_, stamp)) => self.clear_lanes(Some(stamp.layout())),
                Err(_) => self.release(),
            }
        }
    }

    /// Lets go of all files that no view holds.
    pub(crate) fn release(&self) {
        self.latest.store(None);
        self.clear_lanes(None);
    }

    fn clear_lanes(&self, keep: Option<u32>) {
        for lane in &self.lanes {
            if lane.load().as_ref().is_some_and(|pin| Some(pin.layout.header.number) != keep) {
                lane.store(None);
            }
        }
    }
}
