//! Objects in S3 or in a directory.
//!
//! This is the only crate that knows the AWS SDK, and none of its types leave it. Every call to S3
//! is retried and has a deadline, so a stalled store ends in an [`Error`].

mod body;
mod directory;
mod error;
mod location;
mod s3;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::AsyncRead;

use directory::Directory;
use error::Problem;
pub use error::{Error, ErrorKind};
pub use location::Location;
use location::{Address, is_valid_key};
use s3::S3;

/// The result of a call to a bucket.
pub type Result<T> = std::result::Result<T, Error>;

/// The body of an object. Reading fails if the object ends early or the store stalls.
pub type Reader = Box<dyn AsyncRead + Send + Unpin>;

/// An entry of a listing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    /// The key, relative to the bucket's URL.
    pub key: String,
    /// The length in bytes.
    pub size: u64,
}

/// The objects under one URL. Keys are `/`-separated and relative to it. Clones share connections.
#[derive(Clone)]
pub struct Bucket {
    url: Arc<str>,
    store: Store,
}

#[derive(Clone)]
enum Store {
    S3(Arc<S3>),
    Directory(Directory),
}

impl Bucket {
    /// Checks the location, without using the network or creating anything.
    pub async fn open(location: Location) -> Result<Self> {
        let url: Arc<str> = location.printable_url().into();
        let store = location.address().and_then(|address| match address {
            Address::Directory(root) => Ok(Store::Directory(Directory::new(root))),
            Address::S3 { bucket, prefix } => {
                S3::new(url.clone(), bucket, prefix, &location).map(|s3| Store::S3(Arc::new(s3)))
            }
        });
        let store = store.map_err(|problem| problem.in_bucket(&url))?;
        Ok(Self { url, store })
    }

    /// The URL that the bucket was opened with.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Stores an object. It appears whole or not at all, and is durable on return.
    pub async fn put(&self, key: &str, body: Bytes) -> Result<()> {
        let stored = match self.store_for(key)? {
            Store::S3(s3) => s3.put(key, body).await,
            Store::Directory(directory) => directory.put(key, body).await,
        };
        self.outcome("write", key, stored)
    }

    /// Like [`put`](Self::put), for a file of any size, in bounded memory.
    pub async fn put_file(&self, key: &str, path: impl AsRef<Path>) -> Result<()> {
        let stored = match self.store_for(key)? {
            Store::S3(s3) => s3.put_file(key, path.as_ref()).await,
            Store::Directory(directory) => directory.put_file(key, path.as_ref()).await,
        };
        self.outcome("write", key, stored)
    }

    /// Reads a whole object, or `None` if there is no such key.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let body = match self.store_for(key)? {
            Store::S3(s3) => s3.get(key).await,
            Store::Directory(directory) => directory.get(key).await,
        };
        self.outcome("read", key, body)
    }

    /// Opens an object for reading in bounded memory, or `None` if there is no such key.
    pub async fn stream(&self, key: &str) -> Result<Option<Reader>> {
        let reader = match self.store_for(key)? {
            Store::S3(s3) => s3.stream(key).await,
            Store::Directory(directory) => directory.stream(key).await,
        };
        self.outcome("read", key, reader)
    }

    /// Lists, in key order, every object whose key starts with `prefix` and sorts after the key
    /// `start_after`.
    pub async fn list(&self, prefix: &str, start_after: Option<&str>) -> Result<Vec<Object>> {
        let listed = match self.store_for_prefix(prefix)? {
            Store::S3(s3) => s3.list(prefix, start_after).await,
            Store::Directory(directory) => directory.list(prefix).await,
        };
        let mut objects = self.outcome("list", prefix, listed)?;
        // Consoles leave folder markers such as `deltas/`, which no call here could read.
        objects.retain(|object| is_valid_key(&object.key) && Some(&*object.key) > start_after);
        objects.sort_unstable();
        Ok(objects)
    }

    /// Lists, in order, the bare names of the directories right under `prefix` that hold an object:
    /// `b` for the prefix `a/` (or `a`) and the key `a/b/c`. Some stores also list one that was emptied.
    pub async fn list_directories(&self, prefix: &str) -> Result<Vec<String>> {
        let parent = location::as_directory(prefix);
        let listed = match self.store_for_prefix(&parent)? {
            Store::S3(s3) => s3.list_directories(&parent).await,
            Store::Directory(directory) => directory.list_directories(&parent).await,
        };
        let mut names = self.outcome("list", prefix, listed)?;
        names.retain(|name| is_valid_key(name));
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// Deletes an object. A key that does not exist is not an error.
    pub async fn delete(&self, key: &str) -> Result<()> {
        let deleted = match self.store_for(key)? {
            Store::S3(s3) => s3.delete(key).await,
            Store::Directory(directory) => directory.delete(key).await,
        };
        self.outcome("delete", key, deleted)
    }

    /// Keys can come from manifests, so none may lead out of the bucket's prefix.
    fn store_for(&self, key: &str) -> Result<&Store> {
        if is_valid_key(key) {
            return Ok(&self.store);
        }
        let text = format!("{key:?} is not a valid key: no part may be empty, `.` or `..`");
        Err(Problem::new(ErrorKind::Configuration, text).in_bucket(&self.url))
    }

    fn store_for_prefix(&self, prefix: &str) -> Result<&Store> {
        match prefix.rsplit_once('/') {
            Some((parent, _)) => self.store_for(parent),
            None => Ok(&self.store),
        }
    }

    fn outcome<T>(&self, verb: &str, key: &str, outcome: error::Outcome<T>) -> Result<T> {
        outcome.map_err(|problem| problem.during(verb, key).in_bucket(&self.url))
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.url)
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Bucket").field(&self.url).finish()
    }
}
