//! The one error of this crate.

/// A failed call, as one line that names the bucket, the cause and the next step. It holds no secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error("bucket {url}: {text}")]
pub struct Error {
    url: String,
    kind: ErrorKind,
    text: String,
}

impl Error {
    /// The class of the cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// What kind of remedy an [`Error`] needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The URL, endpoint, region, CA file or key is wrong.
    Configuration,
    /// The store has no bucket of this name.
    NoSuchBucket,
    /// There are no credentials, or they are wrong or allow too little.
    Access,
    /// The store cannot be reached, stalls or fails. A later call may work.
    Unavailable,
}

/// An error that does not know its bucket yet.
#[derive(Debug)]
pub(crate) struct Problem {
    kind: ErrorKind,
    text: String,
}

pub(crate) type Outcome<T> = Result<T, Problem>;

impl Problem {
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { kind, text }
    }

    pub fn configuration(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::Configuration, text)
    }

    /// Names the call, unless any other would have failed in the same way.
    pub fn during(self, verb: &str, key: &str) -> Self {
        match self.kind {
            ErrorKind::Configuration | ErrorKind::NoSuchBucket => self,
            kind => Self::new(kind, format!("cannot {verb} {key:?}: {}", self.text)),
        }
    }

    pub fn in_bucket(self, url: &str) -> Error {
        Error {
            url: url.to_owned(),
            kind: self.kind,
            text: self.text.replace(char::is_control, " "),
        }
    }
}
