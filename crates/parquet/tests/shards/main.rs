//! Rows go through sorts and files, and must come back the same.

mod codec;
mod encoder;
mod rows;
mod sorter;
