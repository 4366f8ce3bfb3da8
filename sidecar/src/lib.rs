//! Keeps a volume current.
