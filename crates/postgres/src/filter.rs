//! A table's `where`. PostgreSQL both vets the predicate and evaluates it, so it means what it means there.

use serde::{Deserialize, Serialize};

use crate::{
    Connection, Error, Refusal, Result,
    catalog::Relation,
    connection::{OUR_PATH, USERS_PATH, only},
    error::INSUFFICIENT_PRIVILEGE,
    sql::{self, identifier},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Filter {
    /// As the server prints it back: one expression, whatever was typed.
    pub predicate: String,
    /// The columns that it reads.
    pub columns: Vec<String>,
    /// The type of each, as SQL.
    types: Vec<String>,
    /// The functions that it calls, built-in ones aside.
    pub functions: Vec<u32>,
}

/// The text of a row's [`Filter::columns`].
pub(crate) type Candidate<'a> = Vec<Option<&'a str>>;

impl Filter {
    /// Tries the text as an index predicate on a scratch table, which is rolled back. That admits
    /// only immutable expressions over one row, and records what they depend on.
    pub async fn compile(db: &mut Connection, table: &Relation, text: &str) -> Result<Self> {
        db.execute("SAVEPOINT scratch").await?;
        let compiled = Self::compile_as_index(db, table, text).await;
        db.execute("ROLLBACK TO scratch; RELEASE scratch").await?;
        compiled.map_err(|error| {
            let Error::Server { code, message } = &error else {
                return error;
            };
            let cause = message.replace("index predicate", "`where`");
            let next =
                if code == INSUFFICIENT_PRIVILEGE { "; grant it to Tablecast's role" } else { "" };
            Refusal::new("InvalidWhere", format!("the `where` of {}: {cause}{next}", table.name))
                .into()
        })
    }

    async fn compile_as_index(db: &mut Connection, table: &Relation, text: &str) -> Result<Self> {
        const COMPILED: &str = "
            SELECT coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate, '{}'::text[] AS types,
              ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum IN (
                  SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass
                  AND objid = indexrelid AND refobjid = indrelid) ORDER BY attnum) AS columns,
              ARRAY(SELECT refobjid::int8 FROM pg_depend WHERE classid = 'pg_class'::regclass
                  AND objid = indexrelid AND refclassid = 'pg_proc'::regclass ORDER BY 1) AS functions
            FROM pg_index WHERE indrelid = $1::regclass";

        let scratch = format!("pg_temp.{}", identifier(&table.name.name));
        let columns =
            table.columns.iter().map(|c| format!("{} {}", identifier(&c.name), c.type_sql));
        db.execute(&format!("CREATE TABLE {scratch} ({})", sql::list(columns))).await?;
        db.execute(USERS_PATH).await?;
        // The text ends a single statement whose grammar allows nothing after one expression.
        db.query(&format!("CREATE INDEX ON {scratch} ((1)) WHERE {text}"), &[]).await?;
        db.execute(OUR_PATH).await?;
        let mut filter: Self = only(db.select(COMPILED, &[&scratch]).await?)?;
        let used = filter.columns.iter().filter_map(|name| table.column(name));
        filter.types = used.map(|column| column.type_sql.clone()).collect();
        db.prepare("", &filter.evaluation_sql()).await?;
        Ok(filter)
    }

    /// Whether each candidate passes.
    pub async fn evaluate(
        &self,
        db: &mut Connection,
        candidates: &[Candidate<'_>],
    ) -> Result<Vec<bool>> {
        let json = serde_json::to_string(candidates).expect("texts are JSON");
        // A function's body may count on the path.
        db.execute(USERS_PATH).await?;
        let rows = db.query(&self.evaluation_sql(), &[&json]).await;
        db.execute(OUR_PATH).await?;
        let rows = rows.map_err(|error| match error {
            // The server's message may quote the row.
            Error::Server { code, .. } if ["22", "23", "42", "P0"].contains(&&code[..2]) => {
                Error::HistoryBroken(format!("a `where` failed on a row (SQLSTATE {code})"))
            }
            other => other,
        })?;
        rows.iter().map(|row| Ok(row.text(0)? == "t")).collect()
    }

    fn evaluation_sql(&self) -> String {
        let column = |(place, (name, type_sql)): (usize, (&String, &String))| {
            format!("(given.cells ->> {place})::{type_sql} AS {}", identifier(name))
        };
        let columns = sql::list(self.columns.iter().zip(&self.types).enumerate().map(column));
        format!(
            "SELECT (SELECT ({}) IS TRUE FROM (SELECT {columns}) candidate) \
             FROM pg_catalog.json_array_elements($1::json) WITH ORDINALITY given(cells, place) ORDER BY place",
            self.predicate
        )
    }
}
