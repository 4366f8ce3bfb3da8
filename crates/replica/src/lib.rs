//! Brings a volume to a version from snapshots and deltas.
