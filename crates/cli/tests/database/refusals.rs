//! Databases that cannot be replicated safely are refused, untouched, with the SQL that mends them.

use tablecast_testbed::Postgres;

use crate::rig::{Rig, T};

/// Checks both `check` and the relay, and that the user's writes go on. Gives the fixes offered.
#[track_caller]
fn assert_refused(rig: &Rig, reason: &str) -> Vec<String> {
    let (code, report) = rig.finish(&["check"]);
    assert!(code == 1 && report.contains(&format!("problem  {reason}: ")), "{reason}: {report}");
    let _relay = rig.relay();
    let message = rig.await_problem(reason);
    assert_eq!(rig.footprint(), "0|0");
    let fixes: Vec<_> = report
        .lines()
        .filter_map(|line| line.strip_prefix("    fix: "))
        .map(String::from)
        .collect();
    assert!(fixes.first().is_none_or(|fix| message.contains(fix)), "{message}");
    fixes
}

/// Each case has a schema to itself: its SQL, the table's fields, the reason, and whether the fix is complete.
fn assert_all_refused(rig: &Rig, source: &str, cases: &[(&str, &str, &str, bool)]) {
    for (sql, fields, reason, is_fixable) in cases {
        rig.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC");
        rig.sql(&format!("DROP PUBLICATION IF EXISTS theirs; {sql}"));
        rig.set_spec(&format!("{source}\ntables: [{{name: t, {fields}}}]"));
        let mut fixes = assert_refused(rig, reason);
        // A fix may uncover the next problem, but they must come to an end.
        for _ in 0..3 * usize::from(*is_fixable) {
            rig.sql(&fixes.concat());
            let report = rig.finish(&["check"]).1;
            let problems = report.split("\nwarning").next().unwrap().lines();
            fixes = problems
                .filter_map(|line| line.strip_prefix("    fix: "))
                .map(String::from)
                .collect();
        }
        assert_eq!(rig.finish(&["check"]).0, i32::from(!is_fixable), "{sql}");
    }
}

const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
                           CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);";

#[test]
fn a_table_whose_writes_would_fail_or_whose_rows_cannot_be_told_apart_is_refused() {
    let rig = Rig::new("", "tables: [{name: t}]");
    let keyed = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, body text);";
    assert_all_refused(
        &rig,
        "",
        &[
            ("CREATE TABLE t (id int)", "", "NoUsableKey", false),
            ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", "", "NoUsableKey", true),
            (
                &format!("{keyed} ALTER TABLE t REPLICA IDENTITY NOTHING"),
                "",
                "NoReplicaIdentity",
                true,
            ),
            (
                &format!("{PARTITIONED} ALTER TABLE t1 REPLICA IDENTITY NOTHING"),
                "",
                "NoReplicaIdentity",
                true,
            ),
            (&format!("{keyed} CREATE TABLE child () INHERITS (t)"), "", "UnsupportedTable", true),
            ("CREATE TABLE t (id int UNIQUE)", "keyColumns: [id]", "NoUsableKey", true),
            (keyed, "keyColumns: [n]", "NoUsableKey", true),
            (
                &format!("{keyed} CREATE UNIQUE INDEX ON t (n) WHERE n > 0"),
                "keyColumns: [n]",
                "NoUsableKey",
                true,
            ),
            (
                &format!(
                    "{keyed} CREATE UNIQUE INDEX i ON t (n); ALTER TABLE t REPLICA IDENTITY USING INDEX i"
                ),
                "",
                "NoReplicaIdentity",
                true,
            ),
            ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)", "", "UnsupportedTable", true),
            ("CREATE VIEW t AS SELECT 1 AS id", "", "UnsupportedTable", false),
            ("CREATE TABLE \"T\" (id int PRIMARY KEY)", "", "TableNotFound", false),
            (keyed, "columns: [id, missing]", "ColumnNotFound", false),
            (keyed, "columns: [n]", "InvalidTable", false),
            (keyed, "columns: [id], indexes: [{name: by_n, columns: [n]}]", "InvalidTable", false),
        ],
    );
}

#[test]
fn a_where_that_the_stream_cannot_decide_is_refused() {
    let rig = Rig::new("", "tables: [{name: t}]");
    let full = &format!("{T} ALTER TABLE t REPLICA IDENTITY FULL;");
    assert_all_refused(
        &rig,
        "",
        &[
            (T, "where: n > 0", "NoReplicaIdentity", true),
            (
                &format!("{PARTITIONED} ALTER TABLE t REPLICA IDENTITY FULL"),
                "where: n > 0",
                "NoReplicaIdentity",
                true,
            ),
            (full, "where: 'n > extract(epoch FROM now())'", "InvalidWhere", false),
            (full, "where: 'n IN (SELECT 1)'", "InvalidWhere", false),
            (full, "where: 'missing = 1'", "InvalidWhere", false),
            (full, "where: 'true; COMMIT; DROP TABLE public.t'", "InvalidWhere", false),
        ],
    );
    assert_eq!(rig.sql("SELECT count(*) FROM t"), "20");
}

#[test]
fn a_supplied_publication_must_send_everything() {
    let rig = Rig::new("", "tables: [{name: t}]");
    let theirs = |rest: &str| format!("{T} CREATE PUBLICATION theirs {rest}");
    let mut cases =
        vec![T.into(), theirs(""), theirs("FOR TABLE t WITH (publish = 'insert, update, delete')")];
    if rig.pg.version() >= 15 {
        cases.extend([theirs("FOR TABLE t WHERE (id > 3)"), theirs("FOR TABLE t (id, n)")]);
    }
    let cases: Vec<_> =
        cases.iter().map(|sql| (sql.as_str(), "", "UnusablePublication", true)).collect();
    assert_all_refused(&rig, "source: {publicationName: theirs}", &cases);
}

#[test]
fn a_generated_column_is_replicated_only_where_the_server_streams_it() {
    let stored =
        "CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
                  ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1);";
    let rig = Rig::new("", "tables: [{name: t}]");
    let mut columns = "*";
    if rig.pg.version() >= 18 {
        let computed = stored.replace("STORED", "VIRTUAL");
        let theirs = format!("{stored} CREATE PUBLICATION theirs FOR TABLE t");
        assert_all_refused(
            &rig,
            "source: {publicationName: theirs}",
            &[(&theirs, "", "GeneratedColumn", true)],
        );
        assert_all_refused(
            &rig,
            "",
            &[
                (&computed.replace("FULL", "DEFAULT"), "", "GeneratedColumn", false),
                (&computed, "columns: [id, n]", "GeneratedColumn", true),
            ],
        );
        rig.sql(&format!("DROP TABLE t; {stored}"));
        rig.set_spec("tables: [{name: t}]");
    } else {
        assert_all_refused(&rig, "", &[(stored, "", "GeneratedColumn", false)]);
        rig.set_spec("tables: [{name: t, columns: [id, n]}]");
        columns = "id, n";
    }
    let _run = rig.run();
    rig.open("copy");
    rig.sql("UPDATE t SET n = 21");
    rig.await_equal_to("copy", "t", &format!("SELECT {columns} FROM t"));
}

#[test]
fn a_role_that_cannot_see_or_publish_every_row_is_refused() {
    let mut rig = Rig::new("CREATE ROLE app LOGIN", "tables: [{name: t}]");
    rig.url = rig.url.replace("postgres@", "app@");
    let theirs = format!("{T} CREATE PUBLICATION theirs FOR TABLE t;");
    let secured =
        format!("{theirs} GRANT SELECT ON t TO app; ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    assert_all_refused(
        &rig,
        "source: {publicationName: theirs}",
        &[(&theirs, "", "MissingPrivilege", true), (&secured, "", "RowLevelSecurity", true)],
    );
    assert_all_refused(
        &rig,
        "",
        &[(&format!("{T} GRANT SELECT ON t TO app"), "", "MissingPrivilege", false)],
    );
}

#[test]
fn a_server_without_logical_decoding_or_room_for_it_is_refused() {
    for (setting, value, reason) in [
        ("wal_level", "replica", "WalLevelTooLow"),
        ("max_replication_slots", "1", "NoFreeSlot"),
        ("max_wal_senders", "0", "NoFreeSender"),
    ] {
        let rig =
            Rig::on(Postgres::builder().setting(setting, value).start(), T, "tables: [{name: t}]");
        assert!(assert_refused(&rig, reason)[0].contains(setting));
    }
}

#[test]
fn the_relay_never_stays_a_synchronous_standby() {
    let rig = Rig::new(T, "tables: [{name: t}]");
    let _roles = rig.start_roles();
    rig.sql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
    rig.await_refusal("SynchronousStandby");
    rig.await_sql("SELECT count(*) FROM pg_stat_replication WHERE state <> 'startup'", "0");
    assert!(rig.finish(&["check"]).1.contains("problem  SynchronousStandby"));

    let epoch = rig.epoch();
    rig.sql("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()");
    rig.sql("SET synchronous_commit = local; DELETE FROM t WHERE id = 1");
    rig.await_equal("t");
    assert_eq!(rig.epoch(), epoch);
}
