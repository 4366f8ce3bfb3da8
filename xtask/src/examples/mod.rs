//! `cargo xtask examples`: each example on its own schema and dataset, beside a live writer.
//! `warehouse` also runs on the cluster, among the tests.

mod cache_refresh;
mod live;
mod product_card;

use anyhow::Result;
use tablecast_testbed::clients::Native;

use crate::{cargo, execute, workspace_root};

pub fn run() -> Result<()> {
    // With an example among the targets, features are as in a build of the tests.
    execute(&mut cargo(&["build", "--bin=tablecast", "--bin=product-card", "--examples"]))?;
    let native = Native::build(false)?;
    product_card::check()?;
    cache_refresh::check(&native)?;
    let warehouse = workspace_root().join("examples/warehouse");
    execute(native.go()?.args(["test", "-count=1"]).current_dir(warehouse))
}
