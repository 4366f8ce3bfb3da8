//! A small service that reads a dataset.

fn main() {}
