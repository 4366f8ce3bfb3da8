//! The chart, the operator and every role, on a real Kubernetes node with PostgreSQL and MinIO.

mod stage;

/// `cargo xtask test` skips this module, by its name, where no cluster can start.
mod on_cluster {
    mod admission;
    mod fleet;
    mod mistakes;
}
