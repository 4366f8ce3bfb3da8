//! A dataset on a store other than MinIO.

use tablecast_testbed::{Seaweed, Signal};

use crate::rig::{Rig, T};

#[test]
fn a_dataset_lives_on_seaweedfs() {
    let (store, mut rig) = (Seaweed::start(), Rig::new(T, ""));
    rig.endpoint = Some(store.endpoint());
    rig.set_spec("tables: [{name: t}]\nlocalCopy: {startup: {relayTimeout: 100ms}}");
    let (mut relay, _sidecar) = rig.start_roles();
    let epoch = rig.epoch();
    let store_change = |sql: &str| {
        rig.sql(sql);
        let end = rig.sync().version().position;
        rig.await_sql(
            &format!("SELECT confirmed_flush_lsn - '0/0' >= {end} FROM pg_replication_slots"),
            "t",
        );
    };
    store_change("UPDATE t SET n = 0");
    assert!(rig.succeed(&["snapshot"]).contains("wrote a snapshot"));

    // A new relay, and then a new pod, each go on from what the store lists.
    relay.stop(Signal::KILL);
    relay = rig.relay();
    store_change("DELETE FROM t WHERE id > 10");
    relay.stop(Signal::KILL);
    let _new = rig.sidecar("new");
    rig.await_equal_to("new", "t", "TABLE t");
    rig.await_equal("t");
    assert_eq!(rig.epoch(), epoch);
}
