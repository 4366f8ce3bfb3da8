//! Writes the memory-mapped copy.
