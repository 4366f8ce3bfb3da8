//! The ReplicatedDataset resource.
