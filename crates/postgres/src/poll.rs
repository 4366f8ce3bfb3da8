//! What `VersionColumn` and `Reload` ask of the database. All of it works through a transaction pooler.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tablecast_spec::Capture;

use crate::{
    Connection, Names, Plan, Result, Source, System,
    connection::only,
    sql::{self, identifier},
};

/// The columns by which a table is polled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tracking {
    pub version_column: String,
    /// SQL that holds for a row that is not soft-deleted.
    pub is_live: String,
}

/// Which of a table's rows to read.
#[derive(Clone, Copy, Debug)]
pub enum Selection {
    /// Those that belong in the copy.
    All,
    /// Those of them with a version above this one.
    ChangedAfter(i64),
    /// The others with such a version: soft-deleted, or outside `where`.
    RemovedAfter(i64),
}

impl crate::plan::TablePlan {
    pub(crate) fn condition(&self, selection: Selection) -> String {
        let predicate = self.filter.as_ref().map_or("true", |filter| &filter.predicate);
        let Some(Tracking { version_column, is_live }) = &self.tracking else {
            return predicate.into();
        };
        let (version, belongs) =
            (identifier(version_column), format!("{is_live} AND ({predicate})"));
        match selection {
            Selection::All => belongs,
            Selection::ChangedAfter(cursor) => format!("{version} > {cursor} AND {belongs}"),
            Selection::RemovedAfter(cursor) => {
                format!("{version} > {cursor} AND ({belongs}) IS NOT TRUE")
            }
        }
    }
}

/// The highest version of each table, and then who might still commit a lower one.
#[derive(Clone, Debug, Default)]
pub struct Versions {
    /// For each table. An empty one has the lowest integer.
    pub highest: Vec<i64>,
    /// The transactions that had written to the tables, or taken a number from any sequence.
    pub writers: HashSet<String>,
    /// Whether any of them is prepared, which hides who it was.
    pub has_prepared: bool,
}

/// The [`Versions`] of a plan whose tables are all tracked, as this session sees them.
pub(crate) async fn versions(db: &mut Connection, plan: &Plan) -> Result<Versions> {
    // `nextval` takes this lock too, and keeps it to the end of its transaction.
    const WRITERS: &str = "
        SELECT DISTINCT virtualtransaction, pid IS NULL FROM pg_catalog.pg_locks
        WHERE mode = 'RowExclusiveLock' AND granted AND database =
            (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
          AND (relation = ANY($1::oid[]) OR relation IN (SELECT seqrelid FROM pg_catalog.pg_sequence))";
    let highest = plan.tables.iter().filter_map(|table| {
        let column = identifier(&table.tracking.as_ref()?.version_column);
        Some(format!("SELECT pg_catalog.max({column}) FROM {};", sql::table(&table.schema.name)))
    });
    let highest = db.execute(&highest.collect::<String>()).await?;
    let mut versions = Versions {
        highest: highest.iter().map(|row| row.get(0).unwrap_or(i64::MIN)).collect(),
        ..Versions::default()
    };
    let relations = sql::oid_array(plan.tables.iter().flat_map(|table| table.relations.clone()));
    for writer in db.query(WRITERS, &[&relations]).await? {
        versions.writers.insert(writer.get(0)?);
        versions.has_prepared |= writer.text(1)? == "t";
    }
    Ok(versions)
}

/// The session of the one relay that may poll. The server closes it when that relay goes quiet.
pub struct PollHolder {
    session: Connection,
    /// Who the server is.
    pub system: System,
}

impl PollHolder {
    /// Takes the right to capture, unless another relay has it.
    pub async fn acquire(
        source: &Source,
        db: &mut Connection,
        names: &Names,
    ) -> Result<Option<Self>> {
        if !crate::slot::is_free(db, names).await? {
            return Ok(None);
        }
        let mut session = Connection::open_for(source, Capture::Reload).await?;
        session.expect_prompt_answers();
        let function =
            if session.is_pooled { "pg_try_advisory_xact_lock" } else { "pg_try_advisory_lock" };
        let lock = format!(
            "SET idle_session_timeout = '10s'; SET idle_in_transaction_session_timeout = '10s';
             SELECT {function}('{}'::int8), system_identifier FROM pg_control_system()",
            names.lock_key
        );
        let row = only(session.execute(&lock).await?)?;
        if row.text(0)? != "t" {
            return Ok(None);
        }
        // No slot is involved, so a new timeline breaks nothing.
        let system = System {
            id: row.get(1)?,
            timeline: 0,
            flushed: log_position(&mut session, false).await?,
        };
        Ok(Some(Self { session, system }))
    }

    /// Where the log ends now. It fails if the right has been lost, and must be called every few seconds.
    pub async fn position(&mut self) -> Result<u64> {
        log_position(&mut self.session, false).await
    }
}

/// Where the log ends. If it `advances`, a few bytes are written first, so no earlier call gave as much.
pub(crate) async fn log_position(db: &mut Connection, advances: bool) -> Result<u64> {
    let write =
        if advances { "SELECT pg_logical_emit_message(false, 'tablecast', '');" } else { "" };
    let mut rows =
        db.execute(&format!("{write} SELECT pg_current_wal_insert_lsn() - '0/0'")).await?;
    rows.reverse();
    only(rows)?.get(0)
}
