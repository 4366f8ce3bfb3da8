//! What the relay, the sidecars and the operator say to each other.

mod status;

pub use status::*;
