//! `capture: VersionColumn` and `capture: Reload`, with a role that can only read.

use std::{collections::HashSet, fs};

use fastrand::Rng;
use tablecast_testbed::{Postgres, Shutdown, Signal, wait_until};

use crate::rig::{DEADLINE, Rig, Sampler, T, copy_rows, query_rows};

const TRACKED: &str = "source: {capture: VersionColumn, pollInterval: 50ms}
                           tables: [{name: t, columns: [id, n, body], versionColumn: version, deletedColumn: gone}]";
const RELOADED: &str = "source: {capture: Reload, pollInterval: 50ms}
                            tables: [{name: t, columns: [id, n, body], where: NOT gone}]";
const LIVE: &str = "SELECT id, n, body FROM t WHERE NOT gone";

/// A server without logical decoding, whose `t` is prepared with the SQL that `check` prints.
fn prepared(spec: &str) -> Rig {
    let server = Postgres::builder().setting("wal_level", "replica").start();
    let role = "CREATE ROLE app LOGIN; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO app;";
    let mut rig = Rig::on(server, &format!("{role} {T}"), TRACKED);
    rig.url = rig.url.replace("postgres@", "app@");
    for _column in ["version", "gone"] {
        let (code, report) = rig.finish(&["check"]);
        assert_eq!(code, 1, "{report}");
        rig.sql(report.lines().find_map(|line| line.strip_prefix("    fix: ")).unwrap());
    }
    assert!(!rig.succeed(&["check"]).contains("warning"));
    rig.set_spec(spec);
    rig
}

#[test]
fn every_view_is_a_state_that_the_database_had_across_ddl_kills_and_restarts() {
    for spec in [TRACKED, RELOADED] {
        let mut rig = prepared(spec);
        let (rng, mut run, mut client) = (&mut Rng::with_seed(5), rig.run(), rig.client());
        let mut states = HashSet::from([query_rows(&mut client, LIVE)]);
        let sampler = Sampler::start(rig.open("copy"), |view| copy_rows(view, "t").unwrap());
        for step in 1..=120 {
            let mut change = || match (rng.u8(..4), rng.u8(..30), rng.u8(..)) {
                (0, id, n) => format!(
                    "INSERT INTO t VALUES ({id}, {n}) ON CONFLICT (id) DO UPDATE SET gone = false;"
                ),
                (1, id, _) => format!("UPDATE t SET gone = true WHERE id = {id};"),
                (_, id, n) => {
                    format!("UPDATE t SET n = {n}, body = 'v{n}' WHERE id % 5 = {id} % 5;")
                }
            };
            let sql = match step {
                35 => "ALTER TABLE t ALTER n TYPE numeric(9, 1) USING n + 0.5".into(),
                75 => "TRUNCATE t; INSERT INTO t VALUES (1, 1)".into(),
                _ => change() + &change(),
            };
            client.batch_execute(&sql).unwrap();
            states.insert(query_rows(&mut client, LIVE));
            if step % 50 == 3 {
                run.stop(Signal::KILL);
                run = rig.run();
            } else if step == 92 {
                rig.pg.stop(Shutdown::Immediate);
                rig.pg.start_again();
                client = rig.client();
            } else if step % 6 == 0 {
                rig.await_equal_to("copy", "t", LIVE);
            }
        }
        let samples = sampler.finish();
        assert!(samples.len() > 15 && samples.values().all(|rows| states.contains(rows)), "{spec}");
        assert_eq!(rig.footprint(), "0|0");
    }
}

#[test]
fn a_lower_version_that_commits_later_is_not_missed() {
    let counter = "DROP TRIGGER tablecast_version ON t; CREATE TABLE counter AS SELECT 0 AS n;
                   CREATE FUNCTION take() RETURNS int BEGIN ATOMIC UPDATE counter SET n = n + 1 RETURNING n; END";
    let sequence = "DROP TRIGGER tablecast_version ON t; CREATE FUNCTION take() RETURNS int RETURN nextval('t_version')";
    for (setup, can_be_overtaken) in [(sequence, true), (counter, false)] {
        let rig = prepared(TRACKED);
        rig.sql(setup);
        let _run = rig.run();
        rig.sql("UPDATE t SET version = take() WHERE id = 1");
        rig.sync();
        // It has only its number so far: no row, and perhaps no transaction id.
        let mut slow = rig.client();
        slow.batch_execute("BEGIN").unwrap();
        let taken: i32 = slow.query_one("SELECT take()", &[]).unwrap().get(0);
        for n in 0..5 {
            if can_be_overtaken {
                rig.sql(&format!("UPDATE t SET n = {n}, version = take() WHERE id = 2"));
            }
            rig.sync();
        }
        slow.batch_execute(&format!(
            "UPDATE t SET body = 'late', version = {taken} WHERE id = 3; COMMIT"
        ))
        .unwrap();
        rig.await_equal_to("copy", "t", LIVE);
    }
}

#[test]
fn any_number_of_rows_with_one_version_arrive_at_once() {
    let rig = prepared(TRACKED);
    let _roles = rig.start_roles();
    rig.sync();
    // Enough bytes that followers are sent to the bucket for them.
    rig.sql("SET session_replication_role = replica;
             INSERT INTO t SELECT -g, g, repeat(md5(g::text), 100), 77 FROM generate_series(1, 12000) g");
    assert!(copy_rows(&rig.sync(), "t") == Some(query_rows(&mut rig.client(), LIVE)));
}

#[test]
fn a_hard_delete_is_repaired_by_a_full_snapshot_with_the_digests_of_a_new_one() {
    let rig = prepared(TRACKED);
    let _roles = rig.start_roles();
    let epoch = rig.sync().version().epoch;
    rig.sql("DELETE FROM t WHERE id = 1");
    assert_eq!(rig.sync().table("t").unwrap().row_count().unwrap(), 20);
    assert!(rig.succeed(&["snapshot", "--full"]).contains("wrote a snapshot"));
    let _new = rig.sidecar("new");
    ["copy", "new"].iter().for_each(|directory| rig.await_equal_to(directory, "t", LIVE));
    let (digests, same_epoch) = (rig.sync().digests().unwrap(), rig.epoch() == epoch);
    rig.succeed(&["rebuild"]);
    rig.take_awaited_snapshot();
    wait_until("the new epoch", DEADLINE, || rig.epoch() > epoch);
    assert!(same_epoch && rig.sync().digests().unwrap() == digests);
}

#[test]
fn a_version_column_that_could_miss_rows_is_refused() {
    let rig = prepared(TRACKED);
    for sql in [
        "ALTER TABLE t ALTER version DROP NOT NULL",
        "ALTER TABLE t DROP version, ADD version timestamptz NOT NULL DEFAULT now()",
    ] {
        rig.sql(sql);
        assert!(rig.finish(&["check"]).1.contains("problem  NoVersionColumn"), "{sql}");
    }
}

#[test]
fn views_are_reloaded_and_pods_get_only_the_difference() {
    let spec = "source: {capture: Reload, pollInterval: 50ms}
                tables: [{name: doubled, keyColumns: [id]}, {name: totals, keyColumns: [odd]}]";
    let rig = prepared(spec);
    rig.sql("INSERT INTO t SELECT -g, g, md5(g::text) FROM generate_series(1, 2000) g;
             CREATE VIEW doubled AS SELECT id, n * 2 AS twice, body FROM t;
             CREATE MATERIALIZED VIEW totals AS SELECT id % 2 <> 0 AS odd, sum(n) FROM t GROUP BY 1");
    let (mut relay, _sidecar) = rig.start_roles();
    let first = rig.sync().version();
    assert_eq!(rig.sync().version(), first, "no difference, no version");
    rig.sql("UPDATE t SET n = 0 WHERE id = 5; DELETE FROM t WHERE id = 6; REFRESH MATERIALIZED VIEW totals");
    ["doubled", "totals"].iter().for_each(|name| rig.await_equal(name));
    let deltas = fs::read_dir(rig.path(&format!("bucket/epochs/{}/deltas", first.epoch))).unwrap();
    assert!(deltas.map(|entry| entry.unwrap().metadata().unwrap().len()).sum::<u64>() < 1000);

    let last = rig.version();
    rig.sql("CREATE OR REPLACE VIEW doubled AS SELECT id / 2 AS id, n * 2 AS twice, body FROM t");
    assert!(rig.await_problem("RelayFailed").contains("two rows have the same key"));
    assert_eq!(rig.version(), last);
    assert_eq!(
        relay.log().matches("capturing").count(),
        1,
        "a failed poll does not start the session over"
    );

    // The old epoch goes on failing, which must not hold up the corrected one.
    rig.edit_file("keyColumns: [id]", "keyColumns: [body]");
    relay.stop(Signal::TERM);
    let _relay = rig.relay();
    rig.take_awaited_snapshot();
    rig.sql("UPDATE t SET n = 1 WHERE id = 7");
    rig.await_equal("doubled");
}

#[test]
fn a_slow_poll_gives_way_to_ddl_and_an_unrelated_writer_holds_up_nothing() {
    let rig = prepared(
        "source: {capture: Reload, pollInterval: 50ms}\ntables: [{name: slow, keyColumns: [id]}]",
    );
    rig.sql(
        "CREATE TABLE pause AS SELECT 0 AS seconds;
             CREATE VIEW slow AS SELECT id FROM t, pause, pg_sleep(seconds)",
    );
    let _roles = rig.start_roles();
    rig.sql("UPDATE pause SET seconds = 3000");
    rig.await_sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND now() - xact_start > '1s'", "1");
    rig.sql("UPDATE pause SET seconds = 0; SET lock_timeout = '60s'; ALTER TABLE t ADD more int; DELETE FROM t WHERE id = 1");
    rig.await_equal("slow");

    let rig = prepared(TRACKED);
    let mut unrelated = rig.client();
    unrelated.batch_execute("CREATE TABLE other (id int PRIMARY KEY)").unwrap();
    unrelated.batch_execute("BEGIN; INSERT INTO other VALUES (1)").unwrap();
    let _roles = rig.start_roles();
    rig.sql("UPDATE t SET n = 0");
    rig.await_equal_to("copy", "t", LIVE);
}
