//! The exceptions, which `_errors.py` defines because each has two bases.

use pyo3::prelude::*;
use tablecast::ErrorKind;

macro_rules! exceptions {
    ($($name:ident),*) => { $(pyo3::import_exception!(tablecast._errors, $name);)* };
}

exceptions!(
    BadKeyError,
    ClosedError,
    DamagedError,
    Error,
    FixtureError,
    IoError,
    NotReadyError,
    UnknownFormatError,
    UnknownNameError,
    UnrepresentableError,
    WaitTimeoutError
);

#[cold]
pub fn raise(error: tablecast::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::BadKey => BadKeyError::new_err(message),
        ErrorKind::Damaged => DamagedError::new_err(message),
        ErrorKind::Io => IoError::new_err(message),
        ErrorKind::NotReady => NotReadyError::new_err(message),
        ErrorKind::UnknownFormat => UnknownFormatError::new_err(message),
        ErrorKind::UnknownName => UnknownNameError::new_err(message),
        _ => Error::new_err(message),
    }
}
