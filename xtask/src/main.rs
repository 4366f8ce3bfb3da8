//! Project tasks: demo, test, bench and codegen.

fn main() {}
