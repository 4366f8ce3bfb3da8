//! Rebuilds that a person causes. Changes keep reaching pods until the new copy is ready.

use std::fs;

use tablecast_testbed::{Signal, wait_until};

use crate::rig::{DEADLINE, Rig, T};

const EXTRA: &str = "CREATE TABLE extra (id int PRIMARY KEY); INSERT INTO extra VALUES (1);";

#[test]
fn changes_flow_while_an_edit_is_rebuilt_and_an_open_transaction_loses_nothing() {
    let rig = Rig::new(&format!("{T} {EXTRA}"), "tables: [{name: t, columns: [id, n]}]");
    let (mut relay, _sidecar) = rig.start_roles();
    let epoch = rig.epoch();
    let mut open = rig.client();
    open.batch_execute("BEGIN; INSERT INTO extra VALUES (2)").unwrap();

    rig.set_spec("tables: [{name: extra}, {name: t, indexes: [{name: by_n, columns: [n]}]}]");
    relay.stop(Signal::TERM);
    let _relay = rig.relay();
    let waiting_pod = rig.sidecar("new");
    rig.await_status("a rebuild", |status| status.rebuild);
    rig.sql("UPDATE t SET n = 0");
    rig.await_equal_to("copy", "t", "SELECT id, n FROM t");
    assert_eq!(rig.epoch(), epoch);
    wait_until("the new pod to wait", DEADLINE, || {
        waiting_pod.log().contains("a snapshot that has the table extra")
    });
    assert!(tablecast::open(rig.path("new")).and_then(|copy| copy.view()).is_err());

    open.batch_execute("INSERT INTO extra VALUES (3); COMMIT").unwrap();
    assert_eq!(rig.take_awaited_snapshot().reason, "ResourceChanged");
    rig.sql("INSERT INTO extra VALUES (4); UPDATE t SET n = id");
    for directory in ["copy", "new"] {
        rig.await_equal_to(directory, "extra", "TABLE extra");
        rig.await_equal_to(directory, "t", "TABLE t");
    }
    assert!(rig.sync().table("t").unwrap().index("by_n").is_ok());
}

#[test]
fn a_table_that_left_the_resource_is_unpublished_once_pods_have_moved() {
    let rig = Rig::new(&format!("{T} {EXTRA}"), "tables: [{name: t}, {name: extra}]");
    let mut run = rig.run();
    let epoch = rig.epoch();
    run.stop(Signal::TERM);
    rig.set_spec("tables: [{name: t}]");
    let _run = rig.run();
    rig.await_sql("SELECT string_agg(tablename, ',') FROM pg_publication_tables", "t");
    assert!(fs::exists(rig.path(&format!("bucket/epochs/{epoch}/end.json"))).unwrap());
    rig.sql("UPDATE t SET n = 0");
    rig.await_equal("t");
    assert!(rig.sync().table("extra").is_err());
}

#[test]
fn an_edit_that_cannot_work_stops_nothing_and_takes_effect_once_it_can() {
    let rig = Rig::new(T, "tables: [{name: t}]");
    let (mut relay, _sidecar) = rig.start_roles();
    rig.set_spec("tables: [{name: t}, {name: extra}]");
    relay.stop(Signal::TERM);
    let _relay = rig.relay();
    rig.await_problem("TableNotFound");
    rig.sql("UPDATE t SET n = 0");
    rig.await_equal("t");
    rig.sql(EXTRA);
    rig.take_awaited_snapshot();
    rig.await_equal("extra");
}

#[test]
fn the_rebuild_command_opens_an_epoch_while_the_old_one_goes_on() {
    let rig = Rig::new(T, "tables: [{name: t}]");
    let _roles = rig.start_roles();
    let epoch = rig.epoch();
    rig.succeed(&["rebuild"]);
    rig.await_status("a rebuild", |status| status.rebuild);
    rig.sql("UPDATE t SET n = 0");
    rig.await_equal("t");
    assert_eq!(rig.epoch(), epoch);
    assert_eq!(rig.take_awaited_snapshot().reason, "Requested");
    wait_until("the new epoch", DEADLINE, || rig.epoch() > epoch);
    rig.await_equal("t");
}
