//! One suite against a directory and MinIO, and the ways in which stores and settings go wrong.

mod directory;
mod environment;
mod minio;
mod mock;
mod odd_stores;
mod settings;
mod suite;
mod tls;
