//! Benchmarks beside the fastest peers.

fn main() {}
