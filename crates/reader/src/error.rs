//! What can go wrong in a reader.

use std::fmt::Display;
use std::io;
use std::path::Path;

/// The result of a reader's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error. Its message says what happened and where, and never holds a row's data.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    missing_file: bool,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The directory holds no usable copy yet.
    NotReady,
    /// The files are of a format version that this reader does not know.
    UnknownFormat,
    /// The files do not hold what the writer wrote.
    Damaged,
    /// The operating system refused something.
    Io,
    /// The copy has no table, column or index of that name.
    UnknownName,
    /// A column cannot be read as the type asked for.
    WrongType,
    /// A key has the wrong number of parts, or a part does not suit its column.
    BadKey,
    /// The cell is null, and was not read as an `Option`.
    Null,
    /// The cell holds a value that the type asked for cannot express, such as `infinity`.
    Unrepresentable,
    /// A wait ran out of time.
    Timeout,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Details { kind, message, missing_file: false }))
    }

    /// Which kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        let mut wrapped =
            Self::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()));
        if error.kind() == io::ErrorKind::NotFound {
            (wrapped.0.kind, wrapped.0.missing_file) = (ErrorKind::Damaged, true);
        }
        wrapped
    }

    pub(crate) fn is_missing_file(&self) -> bool {
        self.0.missing_file
    }

    pub(crate) fn damaged(what: impl Display) -> Self {
        Self::new(
            ErrorKind::Damaged,
            format!("{what} is damaged; restart the sidecar to reload the copy"),
        )
    }

    pub(crate) fn not_ready(directory: &Path) -> Self {
        let message = format!(
            "no copy is ready in {}; check the dataset's name, and that its sidecar is running",
            directory.display()
        );
        Self::new(ErrorKind::NotReady, message)
    }

    /// `owner` has no `what` called `name`, but has those in `known`.
    #[cold]
    pub(crate) fn unknown_name<T: Display>(
        owner: impl Display,
        what: &str,
        name: &str,
        known: impl Iterator<Item = T>,
    ) -> Self {
        const SHOWN: usize = 20;
        let mut known: Vec<_> = known.take(SHOWN + 1).map(|name| name.to_string()).collect();
        if let Some(more) = known.get_mut(SHOWN) {
            *more = "and more".to_owned();
        }
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        Self::new(ErrorKind::UnknownName, format!("{owner} has no {what} {name:?}; it has {known}"))
    }
}
