//! The publication: kept in step if it is ours, and only checked if it is supplied.

use std::collections::BTreeMap;

use serde::Deserialize;
use tablecast::model::TableName;

use crate::{
    Connection, Names, Plan, Refusal, Result, catalog,
    checks::{GENERATED_COLUMNS_VERSION, TableCheck},
    sql::{self, identifier},
};

/// Makes our own publication hold exactly the tables of these plans, and drops it if there are none.
///
/// It lists partitions one by one, never their root: a partition attached later is not published,
/// and so cannot have its writes fail, until it has been checked. Tables that stay are left alone,
/// because their entries are part of a running epoch's fingerprint.
pub async fn publish(db: &mut Connection, names: &Names, plans: &[&Plan]) -> Result<()> {
    #[derive(Deserialize)]
    struct Entry {
        oid: u32,
        #[serde(flatten)]
        name: TableName,
    }
    const ENTRIES: &str = "
        SELECT c.oid::int8, nspname AS schema, relname AS name
        FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
        JOIN pg_class c ON c.oid = r.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE pubname = $1";

    let name = &names.slot;
    let ours: Vec<_> = plans.iter().filter(|plan| plan.publication == *name).collect();
    if ours.is_empty() {
        return db.execute(&names.drop_publication_sql()).await.map(drop);
    }
    let mut missing: BTreeMap<_, _> =
        ours.iter().flat_map(|plan| plan.leaves()).map(|leaf| (leaf.oid, &leaf.name)).collect();
    let mut statements = Vec::new();
    if db.query("SELECT FROM pg_publication WHERE pubname = $1", &[name]).await?.is_empty() {
        let version = catalog::server(db, name).await?.version;
        let generated = " WITH (publish_generated_columns = stored)";
        let options = if version >= GENERATED_COLUMNS_VERSION { generated } else { "" };
        statements.push(format!("CREATE PUBLICATION {name}{options}"));
    }
    for entry in db.select::<Entry>(ENTRIES, &[name]).await? {
        if missing.remove(&entry.oid).is_none() {
            statements.push(format!(
                "ALTER PUBLICATION {name} DROP TABLE ONLY {}",
                sql::table(&entry.name)
            ));
        }
    }
    let add = |table: &&TableName| {
        format!("ALTER PUBLICATION {name} ADD TABLE ONLY {}", sql::table(table))
    };
    statements.extend(missing.values().map(add));
    // A transaction each: holding one table's lock while waiting for another's could deadlock with DDL.
    for statement in statements {
        db.execute(&statement).await?;
    }
    Ok(())
}

/// A publication that someone else keeps.
#[derive(Default, Deserialize)]
pub(crate) struct Supplied {
    pub name: String,
    sends_every_operation: bool,
    pub sends_generated_columns: bool,
    /// The relations that changes are sent under.
    relations: Vec<u32>,
    /// The relations that have a row filter or a column list.
    narrowed: Vec<u32>,
}

impl Supplied {
    pub async fn read(
        db: &mut Connection,
        name: &str,
        refusals: &mut Vec<Refusal>,
    ) -> Result<Self> {
        // Through JSON, since older servers lack some of these columns.
        const SQL: &str = "
            SELECT pubname AS name,
              pubinsert AND pubupdate AND pubdelete AND pubtruncate AS sends_every_operation,
              coalesce(to_json(p) ->> 'pubgencols' = 's', false) AS sends_generated_columns,
              ARRAY(SELECT c.oid::int8 FROM pg_publication_tables t
                    JOIN pg_namespace n ON n.nspname = t.schemaname
                    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
                    WHERE t.pubname = p.pubname) AS relations,
              ARRAY(SELECT prrelid::int8 FROM pg_publication_rel r WHERE prpubid = p.oid
                    AND coalesce(to_json(r) ->> 'prqual', to_json(r) ->> 'prattrs') IS NOT NULL) AS narrowed
            FROM pg_publication p WHERE pubname = $1";
        let quoted = identifier(name);
        let Some(supplied) = db.select::<Self>(SQL, &[name]).await?.pop() else {
            let message = format!("the publication {quoted} does not exist");
            refusals.push(unusable(message, format!("CREATE PUBLICATION {quoted};")));
            return Ok(Self { name: name.into(), ..Self::default() });
        };
        if !supplied.sends_every_operation {
            refusals.push(unusable(
                format!("the publication {quoted} leaves out an operation"),
                format!(
                    "ALTER PUBLICATION {quoted} SET (publish = 'insert, update, delete, truncate');"
                ),
            ));
        }
        Ok(supplied)
    }

    pub fn sends(&self, relation: u32) -> bool {
        self.relations.contains(&relation)
    }

    pub fn covers(&self, check: &TableCheck<'_>) -> Result<(), Refusal> {
        let (publication, root) = (identifier(&self.name), &check.relations[0]);
        let alter = |verb: &str, name: &TableName| {
            format!("ALTER PUBLICATION {publication} {verb} TABLE {};", sql::table(name))
        };
        if !check.streams_as_root() && !check.leaves().all(|leaf| self.sends(leaf.oid)) {
            let message = format!("the publication {publication} leaves out {}", root.name);
            return Err(unusable(message, alter("ADD", &root.name)));
        }
        match check.relations.iter().find(|relation| self.narrowed.contains(&relation.oid)) {
            None => Ok(()),
            Some(catalog::Relation { name, .. }) => Err(unusable(
                format!(
                    "the publication {publication} has a row filter or a column list for {name}; \
                     use `where` and `columns` in the dataset"
                ),
                format!("{} {}", alter("DROP", name), alter("ADD", name)),
            )),
        }
    }
}

fn unusable(message: String, fix: String) -> Refusal {
    Refusal::new("UnusablePublication", message).fixed_by(fix)
}
