//! A bucket in a directory: one file an object.

use std::fs::{self, File, FileType};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::BufReader;

use crate::body::{Body, LARGE};
use crate::error::{ErrorKind, Outcome, Problem};
use crate::{Object, Reader};

/// Starts the name of a file that is still being written. Listings skip those.
const UNFINISHED: &str = ".unfinished-";
/// Each read of a tokio file is a trip to another thread, so reads should be large.
const READ_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Directory {
    root: Arc<Path>,
}

impl Directory {
    pub fn new(root: PathBuf) -> Self {
        Self { root: root.into() }
    }

    pub async fn put(&self, key: &str, body: Bytes) -> Outcome<()> {
        self.at(key, move |root, path| write_atomically(root, path, |file| file.write_all(&body)))
            .await
    }

    pub async fn put_file(&self, key: &str, source: &Path) -> Outcome<()> {
        let source = source.to_owned();
        self.at(key, move |root, path| {
            let mut source = File::open(source)?;
            write_atomically(root, path, |file| io::copy(&mut source, file).map(drop))
        })
        .await
    }

    pub async fn get(&self, key: &str) -> Outcome<Option<Bytes>> {
        self.at(key, |_, path| if_found(read(path))).await
    }

    pub async fn stream(&self, key: &str) -> Outcome<Option<Reader>> {
        let file = self.at(key, |_, path| if_found(File::open(path))).await?;
        Ok(file.map(|file| {
            let file = tokio::fs::File::from_std(file);
            Box::new(BufReader::with_capacity(READ_BUFFER_BYTES, file)) as Reader
        }))
    }

    pub async fn list(&self, prefix: &str) -> Outcome<Vec<Object>> {
        let (parent, start) = prefix.split_at(prefix.rfind('/').map_or(0, |at| at + 1));
        let (parent, start) = (parent.to_owned(), start.to_owned());
        self.at("", move |root, _| {
            let mut objects = Vec::new();
            collect(root, &parent, &start, &mut objects)?;
            Ok(objects)
        })
        .await
    }

    pub async fn list_directories(&self, parent: &str) -> Outcome<Vec<String>> {
        self.at(parent, |_, parent| {
            let mut names = Vec::new();
            for (name, kind) in entries(parent)? {
                if kind.is_dir() && holds_an_object(&parent.join(&name))? {
                    names.push(name);
                }
            }
            Ok(names)
        })
        .await
    }

    pub async fn delete(&self, key: &str) -> Outcome<()> {
        self.at(key, |root, path| {
            if if_found(fs::remove_file(path))?.is_none() {
                return Ok(());
            }
            // Clean-up relies on the order of its deletes, so each must outlast a power cut.
            if let Some(parent) = if_found(File::open(path.parent().unwrap_or(root)))? {
                parent.sync_all()?;
            }
            for directory in path.ancestors().skip(1) {
                if directory == root || fs::remove_dir(directory).is_err() {
                    break;
                }
            }
            Ok(())
        })
        .await
    }

    /// Runs `work` off the runtime, with the root and the key's path.
    async fn at<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let (root, path) = (self.root.clone(), self.root.join(key));
        let done = tokio::task::spawn_blocking(move || work(&root, &path)).await;
        done.unwrap_or_else(|error| Err(error.into())).map_err(explain)
    }
}

fn explain(error: io::Error) -> Problem {
    use io::ErrorKind::{AlreadyExists, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    let (kind, remedy) = match error.kind() {
        PermissionDenied | ReadOnlyFilesystem => (
            ErrorKind::Access,
            "give this user access to the directory, or set bucket.url to another",
        ),
        NotADirectory | AlreadyExists => {
            (ErrorKind::Configuration, "a file is in the way, so set bucket.url to a directory")
        }
        _ => (ErrorKind::Unavailable, "check the disk and its free space"),
    };
    Problem::new(kind, format!("{error}; {remedy}"))
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn write_atomically(
    root: &Path,
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let parent = path.parent().unwrap_or(root);
    let outermost = root.ancestors().find(|directory| directory.exists());
    let create = || {
        fs::create_dir_all(parent)?;
        // Unlike tempfile's own files, these follow the umask, so that other users can read them.
        tempfile::Builder::new().prefix(UNFINISHED).make_in(parent, |path| File::create_new(path))
    };
    // A delete may remove the directory for as long as it is empty.
    let mut file = (0..100).find_map(|_| if_found(create()).transpose()).unwrap_or_else(create)?;
    fill(file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    for directory in parent.ancestors() {
        if let Some(directory) = if_found(File::open(directory))? {
            directory.sync_all()?;
        }
        if Some(directory) == outermost {
            break;
        }
    }
    Ok(())
}

/// The entries that can be part of a key. A directory that does not exist has none.
fn entries(directory: &Path) -> io::Result<Vec<(String, FileType)>> {
    let mut entries = Vec::new();
    for entry in if_found(fs::read_dir(directory))?.into_iter().flatten() {
        let entry = entry?;
        if let Ok(name) = entry.file_name().into_string()
            && !name.starts_with(UNFINISHED)
            && let Some(kind) = if_found(entry.file_type())?
        {
            entries.push((name, kind));
        }
    }
    Ok(entries)
}

/// Adds the objects at or below the entries of `parent` whose names begin with `start`.
fn collect(root: &Path, parent: &str, start: &str, objects: &mut Vec<Object>) -> io::Result<()> {
    for (name, kind) in entries(&root.join(parent))? {
        if !name.starts_with(start) {
            continue;
        }
        let key = format!("{parent}{name}");
        if kind.is_dir() {
            collect(root, &format!("{key}/"), "", objects)?;
        } else if let Some(metadata) = if_found(fs::metadata(root.join(&key)))? {
            let size = metadata.len();
            objects.push(Object { key, size });
        }
    }
    Ok(())
}

fn holds_an_object(directory: &Path) -> io::Result<bool> {
    for (name, kind) in entries(directory)? {
        if !kind.is_dir() || holds_an_object(&directory.join(name))? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn read(path: &Path) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    if !LARGE.contains(&length) {
        let mut body = Vec::new();
        return file.read_to_end(&mut body).map(|_| body.into());
    }
    let mut body = Body::new(length)?;
    file.read_exact(body.bytes_mut())?;
    Ok(body.freeze())
}
