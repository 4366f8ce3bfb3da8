//! The data model and the publication protocol. Tests that need files are the writer's.

mod encoding;
mod postgres;
mod publication;
