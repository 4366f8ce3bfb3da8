//! The tablecast program.

fn main() {}
