//! The ReplicatedDataset resource, as Kubernetes stores it and as `-f FILE` holds it.
//!
//! The doc comments of its fields are what `kubectl explain` and the reference page print.

mod dataset;
pub mod env;
mod file;
mod status;
mod units;

pub use dataset::*;
pub use file::is_dataset_name;
pub use status::*;
pub use units::{ByteSize, Interval};
