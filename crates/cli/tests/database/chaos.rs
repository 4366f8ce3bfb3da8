//! Random DML, DDL, kills, slot loss and restarts. Every view must be a state that the database had.
//!
//! `TABLECAST_TEST_SEED` picks the run, and `TABLECAST_TEST_SECONDS` makes it last that long.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use postgres::Client;
use tablecast_testbed::{Process, Shutdown, Signal};

use crate::rig::{Rig, Rows, Sampler, TOASTED, copy_rows, query_rows, setting, status_on};

const STEPS: u64 = 500;
/// Each table, and the query that its copy must equal.
const TABLES: [(&str, &str); 3] = [
    ("plain", "TABLE plain"),
    ("parted", "TABLE parted"),
    ("filtered", "SELECT id, body FROM filtered WHERE n % 2 = 0"),
];
const SPEC: &str =
    "tables: [{name: plain, indexes: [{name: by_n, columns: [n]}]}, {name: parted}, \
                    {name: filtered, columns: [id, body], where: 'n % 2 = 0'}]
                    localCopy: {startup: {relayTimeout: 2s}}";
const SCHEMA: &str = "
    CREATE TABLE plain (id int PRIMARY KEY, n int, body text);
    CREATE TABLE filtered (LIKE plain INCLUDING ALL); ALTER TABLE filtered REPLICA IDENTITY FULL;
    CREATE TABLE parted (LIKE plain INCLUDING ALL) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (20);
    CREATE TABLE high PARTITION OF parted FOR VALUES FROM (20) TO (MAXVALUE);";

fn state_hash(tables: impl Iterator<Item = Rows>) -> u64 {
    let mut hasher = DefaultHasher::new();
    tables.for_each(|rows| rows.hash(&mut hasher));
    hasher.finish()
}

fn dml(rng: &mut Rng) -> String {
    let (table, id, n) = (TABLES[rng.usize(..3)].0, rng.i32(0..40), rng.i32(0..1000));
    match rng.u8(..20) {
        0..7 => format!(
            "INSERT INTO {table} (id, n, body) VALUES ({id}, {n}, 'v{n}') ON CONFLICT (id) DO UPDATE SET n = {n}"
        ),
        7..11 => format!("UPDATE {table} SET n = n + 1 WHERE id % 7 = {id} % 7"),
        11..13 => format!("UPDATE {table} SET body = {TOASTED} WHERE id = {id}"),
        13..16 => format!("UPDATE {table} SET id = {} WHERE id = {id}", rng.i32(0..40)),
        16..19 => format!("DELETE FROM {table} WHERE id = {id}"),
        _ => format!(
            "TRUNCATE {table}; INSERT INTO {table} (id, n) SELECT g, {n} + g FROM generate_series(0, 39, 3) g"
        ),
    }
}

fn ddl(rng: &mut Rng) -> String {
    let (table, n) = (TABLES[rng.usize(..3)].0, rng.i32(1..1000));
    match rng.u8(..10) {
        0 => format!("ALTER TABLE {table} ADD extra int DEFAULT {n}"),
        1 => format!("ALTER TABLE {table} DROP extra"),
        2 => format!("ALTER TABLE {table} ALTER n TYPE {} USING n + 1", ["int", "bigint"][rng.usize(..2)]),
        3 => "ALTER TABLE parted DETACH PARTITION high".into(),
        4 | 5 => "ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (20) TO (MAXVALUE)".into(),
        6 => "TRUNCATE low".into(),
        7 => format!("VACUUM FULL {table}"),
        8 => format!("REINDEX TABLE {table}"),
        _ => "CREATE TABLE next (LIKE plain INCLUDING ALL); INSERT INTO next SELECT * FROM plain WHERE id % 2 = 0;
              DROP TABLE plain; ALTER TABLE next RENAME TO plain"
            .into(),
    }
}

/// The sessions of the one writer, which therefore knows every state that the database has had.
struct Writer {
    main: Client,
    /// Holds a transaction open across others.
    slow: Client,
    states: HashSet<u64>,
}

impl Writer {
    fn connect(rig: &Rig, states: HashSet<u64>) -> Self {
        let [main, slow] = [(); 2].map(|()| {
            let mut client = rig.client();
            client.batch_execute("SET lock_timeout = '20ms'").unwrap();
            client
        });
        let mut writer = Self { main, slow, states };
        writer.note_state();
        writer
    }

    fn note_state(&mut self) {
        self.main.batch_execute("SET lock_timeout = 0").unwrap();
        self.states
            .insert(state_hash(TABLES.iter().map(|(_, query)| query_rows(&mut self.main, query))));
        self.main.batch_execute("SET lock_timeout = '20ms'").unwrap();
    }

    /// One transaction. It may well fail, on a duplicate key or a lock, but never through Tablecast.
    fn commit(&mut self, sql: &str) {
        if let Err(error) = self.main.batch_execute(sql) {
            let error = error.as_db_error().unwrap();
            assert!(
                !error.message().contains("replica identity") && error.code().code() != "40P01",
                "{error}"
            );
        }
        self.note_state();
    }

    fn toggle_slow_transaction(&mut self, rng: &mut Rng) {
        let _ = self.slow.batch_execute("COMMIT");
        self.note_state();
        let change = dml(rng);
        if rng.bool() && !change.contains("TRUNCATE") {
            let _ = self.slow.batch_execute(&format!("BEGIN; {change}"));
        }
    }
}

#[test]
fn every_view_is_a_state_that_the_database_had() {
    let seed = setting("TABLECAST_TEST_SEED", 1);
    let shortest = Duration::from_secs(setting("TABLECAST_TEST_SECONDS", 0));
    let rng = &mut Rng::with_seed(seed);
    let mut rig = Rig::new(SCHEMA, SPEC);
    let (mut relay, first) = rig.start_roles();
    let mut sidecars = [("copy", first), ("second", rig.sidecar("second"))];
    let samplers = ["copy", "second"].map(|directory| {
        Sampler::start(rig.open(directory), |view| {
            state_hash(TABLES.iter().map(|(name, _)| copy_rows(view, name).unwrap()))
        })
    });
    let mut writer = Writer::connect(&rig, HashSet::new());
    let (port, mut full, mut incremental) =
        (rig.relay_port, rig.command(&["snapshot", "--full"]), rig.command(&["snapshot"]));
    let done = AtomicBool::new(false);

    thread::scope(|scope| {
        let _stop_jobs = SetOnDrop(&done);
        // The operator's part. A Job may fail, as the next one follows.
        scope.spawn(|| {
            for turn in (0u64..).take_while(|_| !done.load(Ordering::Relaxed)) {
                let awaited = status_on(port).and_then(|status| status.rebuild).is_some();
                let command = if awaited || turn % 40 == 0 { &mut full } else { &mut incremental };
                if awaited || turn % 20 == 0 {
                    let mut job = Process::spawn("snapshot", command);
                    while job.is_running() && !done.load(Ordering::Relaxed) {
                        thread::sleep(Duration::from_millis(10));
                    }
                    assert!(
                        !job.log().contains("asked for a rebuild"),
                        "seed {seed}: {}",
                        job.log()
                    );
                }
                thread::sleep(Duration::from_millis(50));
            }
        });
        let started = Instant::now();
        for step in (1..).take_while(|&step| step <= STEPS || started.elapsed() < shortest) {
            match rng.u16(..1000) {
                0..860 => writer.commit(&(0..rng.u8(1..4)).map(|_| dml(rng) + ";").collect::<String>()),
                860..940 => writer.toggle_slow_transaction(rng),
                940..965 => writer.commit(&ddl(rng)),
                965..975 => {
                    relay.stop(Signal::KILL);
                    relay = rig.relay();
                }
                975..988 => {
                    let (directory, sidecar) = &mut sidecars[rng.usize(..2)];
                    sidecar.stop(Signal::KILL);
                    *sidecar = rig.sidecar(directory);
                }
                988..992 => drop(rig.pg.try_psql(
                    "SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot(slot_name)
                     FROM pg_replication_slots WHERE NOT temporary",
                )),
                992..995 => drop(rig.finish(&["rebuild"])),
                _ => {
                    rig.pg.stop([Shutdown::Fast, Shutdown::Immediate][rng.usize(..2)]);
                    rig.pg.start_again();
                    writer = Writer::connect(&rig, std::mem::take(&mut writer.states));
                }
            }
            // Lets pods catch up often enough that most steps are streamed, not rebuilt.
            if step % 25 == 0 {
                let _ = writer.slow.batch_execute("COMMIT");
                writer.note_state();
                for (directory, (table, query)) in
                    ["copy", "second"].into_iter().flat_map(|d| TABLES.map(|t| (d, t)))
                {
                    rig.await_equal_to(directory, table, query);
                }
            }
        }
        let _ = writer.slow.batch_execute("COMMIT");
        writer.note_state();
        TABLES.iter().for_each(|(table, query)| rig.await_equal_to("copy", table, query));
        rig.assert_scan_equals_copy("plain", "id");
        rig.assert_scan_equals_copy("parted", "id");
    });

    let [first, second] = samplers.map(Sampler::finish);
    for (version, state) in first.iter().chain(&second) {
        assert!(
            writer.states.contains(state),
            "seed {seed}: {version} is no state that the database had"
        );
        assert_eq!(
            first.get(version).unwrap_or(state),
            state,
            "seed {seed}: {version} names two states"
        );
    }
    let epochs = HashSet::<_>::from_iter(first.keys().map(|version| version.epoch)).len();
    println!(
        "{} states, {} views checked, {epochs} epochs",
        writer.states.len(),
        first.len() + second.len()
    );
    assert!(first.len() > 20, "too few views to show anything");
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
