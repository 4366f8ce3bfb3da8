//! pgbench moves money, and every view must balance.

use std::{collections::BTreeSet, fs};

use tablecast::View;
use tablecast_testbed::{Process, Signal, output_of, wait_until};

use crate::rig::{DEADLINE, Mode, Rig, Sampler, in_every_mode, setting};

const TABLES: [&str; 3] = ["pgbench_accounts", "pgbench_tellers", "pgbench_branches"];

/// pgbench's own transaction, over fewer accounts so that an unoptimized reader sees many views.
const TRANSFER: &str = r"
    \set account random(1, :accounts)
    \set teller random(1, 10)
    \set amount random(-5000, 5000)
    BEGIN;
    UPDATE pgbench_accounts SET abalance = abalance + :amount WHERE aid = :account;
    UPDATE pgbench_tellers SET tbalance = tbalance + :amount WHERE tid = :teller;
    UPDATE pgbench_branches SET bbalance = bbalance + :amount;
    COMMIT;";

fn balances(view: &View) -> [i64; 3] {
    [
        ("pgbench_accounts", "abalance"),
        ("pgbench_tellers", "tbalance"),
        ("pgbench_branches", "bbalance"),
    ]
    .map(|(table, column)| {
        let table = view.table(table).unwrap();
        let balance = table.column::<i32>(column).unwrap();
        table.scan().map(|row| i64::from(row.unwrap().get(&balance).unwrap())).sum()
    })
}

in_every_mode!(every_view_balances_across_compactions_snapshots_and_kills);

fn every_view_balances_across_compactions_snapshots_and_kills(mode: Mode) {
    let spec = mode.spec(&TABLES.map(|table| format!("name: {table}")));
    let rig = Rig::new("", &spec).with_minio(&spec);
    output_of(rig.pg.command("pgbench").args(["--initialize", "--quiet"])).unwrap();
    let accounts = setting("TABLECAST_TEST_ROWS", 5000);
    rig.sql(&format!("DELETE FROM pgbench_accounts WHERE aid > {accounts}"));
    rig.sql(&TABLES.map(|table| mode.preparation(table)).concat());
    fs::write(rig.path("transfer.sql"), TRANSFER).unwrap();
    let mut pgbench = rig.pg.command("pgbench");
    pgbench
        .arg(format!("--define=accounts={accounts}"))
        .arg("--file")
        .arg(rig.path("transfer.sql"));
    let mut load = Process::spawn(
        "pgbench",
        pgbench.args(["--no-vacuum", "--client=4", "--rate=700", "--time=3000"]),
    );
    let (mut relay, mut sidecar) = rig.start_roles();
    let _second = rig.sidecar("second");
    let readers = ["copy", "second"].map(|directory| Sampler::start(rig.open(directory), balances));
    let epoch = rig.epoch();
    let bases = || {
        let names = fs::read_dir(rig.path("second")).unwrap().map(|entry| entry.unwrap().path());
        names
            .filter(|path| path.extension().is_some_and(|ending| ending == "base"))
            .collect::<BTreeSet<_>>()
    };
    let first_bases = bases();

    for round in 0..setting("TABLECAST_TEST_ROUNDS", 4) {
        let seen = readers[0].count();
        wait_until("more views", DEADLINE, || readers[0].count() > seen + 3);
        if round % 2 == 0 {
            relay.stop(Signal::KILL);
            relay = rig.relay();
        } else {
            sidecar.stop(Signal::KILL);
            sidecar = rig.sidecar("copy");
            rig.succeed(if round % 4 == 1 { &["snapshot"] } else { &["snapshot", "--full"] });
        }
    }
    wait_until("a compaction", DEADLINE, || bases() != first_bases);
    let _late = rig.sidecar("late");
    rig.open("late");
    load.stop(Signal::KILL);
    rig.await_sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'", "0");

    let last = rig.sync();
    for (version, [accounts, tellers, branches]) in readers.into_iter().flat_map(Sampler::finish) {
        assert_eq!((accounts, tellers), (branches, branches), "{version} does not balance");
    }
    for (table, key) in
        [("pgbench_accounts", "aid"), ("pgbench_tellers", "tid"), ("pgbench_branches", "bid")]
    {
        rig.assert_scan_equals_copy(table, key);
    }
    let late = rig.open("late").wait_for_version(last.version(), DEADLINE).unwrap();
    assert_eq!(late.digests().unwrap(), last.digests().unwrap());
    assert_eq!(last.version().epoch, epoch, "a kill must not cost a rebuild");
    let status = rig
        .await_status("three current pods", |status| (status.pods.current == 3).then_some(status));
    assert_eq!((status.drifts, status.pods.repairs), (0, 0));
}
