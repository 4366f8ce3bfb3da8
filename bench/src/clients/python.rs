//! Python's `get`, beside `sqlite3` and redis-py with hiredis.

use anyhow::Result;
use tablecast::Timestamp;
use tablecast_testbed::Python;

use super::Stage;
use crate::measure::{Clock, race};
use crate::reader::data::{IntKey, Product};
use crate::reader::peers;
use crate::report::{self, peer};
use crate::valkey;

const GETS: usize = 30_000;

pub fn run(stage: &Stage) -> Result<()> {
    let rows = stage.dataset.view()?.table("products")?.row_count()?;
    // The copy has had updates, so the peers take `updated_at` from it.
    let view = stage.dataset.view()?;
    let fields = || -> Result<_> {
        Ok(view.table("products")?.scan().map(|row| {
            let row = row?;
            let [id, price] = ["id", "price"].map(|name| row.get_by_name::<i64>(name));
            anyhow::Ok((id?, price?, row.get_by_name::<Timestamp>("updated_at")?.micros))
        }))
    };
    let sqlite = peers::sqlite::<IntKey>(stage.scratch.path(), rows, false)?;
    sqlite.execute_batch("BEGIN")?;
    for row in fields()? {
        let (id, _, updated_at) = row?;
        if updated_at != Product::new(id as u64 / 2, false).updated_at {
            sqlite.execute("UPDATE products SET updated_at = ? WHERE id = ?", [updated_at, id])?;
        }
    }
    sqlite.execute_batch("COMMIT")?;
    drop(sqlite);
    // Valkey holds only the two fields that are read, as one packed value.
    let (valkey, _) = valkey::filled(fields()?.map(|row| {
        let (id, price, updated_at) = row?;
        Ok((id.to_string(), [price, updated_at].map(i64::to_le_bytes).concat()))
    }))?;
    let mut command = Python::install(true)?.command();
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/clients/contenders.py"));
    let python =
        stage.remote(command.arg(stage.scratch.path().join("sqlite")).arg(valkey.url()))?;

    let [mut get, mut sqlite, mut redis] =
        ["get", "sqlite", "redis_get"].map(|it| python.work(it, GETS));
    let [get, sqlite, redis] =
        race(Clock::Wall, stage.rounds, GETS, [&mut get, &mut sqlite, &mut redis])?;
    let peers = [peer("sqlite3", sqlite).target(2.0), peer("Valkey", redis).target(20.0)];
    report::row("Python: get and two fields", "ns", get, &peers);

    let [mut many, mut sqlite, mut redis] =
        ["get_many", "sqlite_many", "redis_many"].map(|it| python.work(it, super::GETS));
    let [many, sqlite, redis] =
        race(Clock::Wall, stage.rounds, super::GETS, [&mut many, &mut sqlite, &mut redis])?;
    let peers = [peer("sqlite3 IN", sqlite), peer("Valkey MGET", redis)];
    report::row("Python: 200 keys in a batch", "ns", many, &peers);
    Ok(())
}
