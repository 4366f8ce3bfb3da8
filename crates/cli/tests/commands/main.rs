//! `get`, `scan` and `inspect`, run as a user runs them.

mod copy;
mod fixture;
mod formats;
mod get;
mod inspect;
mod scan;
