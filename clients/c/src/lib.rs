//! The reader behind a C ABI. The docs of public items become `include/tablecast.h`.
//!
//! Three choices keep Go and Java thin, safe and quick. Handles are numbers, checked on each call.
//! Results are copied into the caller's memory, so nothing outside points into a view. A row, a
//! batch or a page of a scan is one call.

mod arguments;
mod cursor;
mod dataset;
mod error;
mod fixture;
mod get;
mod handles;
mod key;
mod output;
mod scan;
mod schema;
mod value;
mod view;
mod watch;
