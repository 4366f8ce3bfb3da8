//! One suite against a directory, MinIO and SeaweedFS, and the ways in which stores and settings go wrong.

mod directory;
mod environment;
mod mock;
mod odd_stores;
mod real_stores;
mod settings;
mod suite;
mod tls;
