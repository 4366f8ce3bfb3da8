//! Filling Valkey.

use anyhow::Result;
use redis::Connection;
use tablecast_testbed::Valkey;

/// A server that holds these keys and values, and a connection to it.
pub fn filled(
    entries: impl Iterator<Item = Result<(String, Vec<u8>)>>,
) -> Result<(Valkey, Connection)> {
    let server = Valkey::start()?;
    let mut connection = redis::Client::open(server.url())?.get_connection()?;
    let mut entries = entries.peekable();
    while entries.peek().is_some() {
        let batch = entries.by_ref().take(10_000).collect::<Result<Vec<_>>>()?;
        redis::cmd("MSET").arg(batch).exec(&mut connection)?;
    }
    Ok((server, connection))
}
