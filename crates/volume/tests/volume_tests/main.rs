//! The writer and the reader together, on real files.

mod fixture;
mod model;
mod reading;
