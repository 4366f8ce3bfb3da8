//! Names that say which process owns a directory, so that a killed test's can be removed later.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
};

const PREFIX: &str = "tablecast-node-";

pub(super) fn new_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{PREFIX}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// The entries of `parent` whose owner has ended.
pub(super) fn abandoned_in(parent: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let (owner, _) = name.strip_prefix(PREFIX)?.split_once('-')?;
        (!Path::new("/proc").join(owner).exists()).then(|| entry.path())
    })
}
