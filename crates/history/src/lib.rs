//! A dataset's history in the bucket: epochs, manifests and deltas.
