//! `pull`, `versions` and `diff`.

use tablecast::Version;
use tablecast_history::History;
use tablecast_spec::ReplicatedDataset;
use tablecast_testbed::{Signal, wait_until};

use crate::rig::{DEADLINE, Rig, Rows, T, block_on, copy_rows, query_rows};

impl Rig {
    pub fn history(&self) -> History {
        let dataset = ReplicatedDataset::read(self.path("dataset.yaml")).unwrap();
        block_on(History::open(&dataset.spec.bucket)).unwrap()
    }

    /// Runs `sql`, and gives the version after it once that is in the bucket.
    pub fn store(&self, sql: &str) -> Version {
        self.sql(sql);
        let version = self.sync().version();
        self.sql(&format!("SELECT pg_logical_emit_message(true, '{}', '')", self.slot()));
        let history = self.history();
        wait_until("a segment", DEADLINE, || {
            !block_on(history.segments(version.epoch, version.position)).unwrap().is_empty()
        });
        version
    }

    /// A table as `pull` gives it, from a copy whose digests and indexes are sound.
    #[track_caller]
    pub fn pull(&self, version: Version, table: &str) -> Rows {
        self.succeed(&["pull", "--dir", "pulled", "--version", &version.to_string()]);
        let view = self.open("pulled").view().unwrap();
        assert_eq!(view.version(), version);
        view.verify().unwrap();
        copy_rows(&view, table).unwrap()
    }

    pub fn rows(&self, table: &str) -> Rows {
        query_rows(&mut self.client(), &format!("TABLE {table}"))
    }
}

#[test]
fn pull_rebuilds_any_version_with_only_the_bucket_up() {
    let mut rig = Rig::new(T, "tables: [{name: t}]");
    let (code, text) = rig.finish(&["pull", "--dir", "pulled"]);
    assert!(code == 2 && text.contains("has no snapshot"), "{text}");
    let (mut relay, _sidecar) = rig.start_roles();
    let mut states = Vec::new();
    for round in 0..4 {
        // The first of these is not at the end of a segment.
        rig.sql("UPDATE t SET n = n + 1");
        states.push((rig.sync().version(), rig.rows("t")));
        let version = rig.store("DELETE FROM t WHERE id = (SELECT min(id) FROM t)");
        states.push((version, rig.rows("t")));
        if round == 1 {
            rig.succeed(&["snapshot"]);
        }
    }
    relay.stop(Signal::KILL);
    rig.pg.stop(tablecast_testbed::Shutdown::Immediate);

    for (version, rows) in states.iter().rev() {
        assert_eq!(&rig.pull(*version, "t"), rows);
    }
    let (first, (last, rows)) = (states[0].0, states.last().unwrap());
    for position in [1, first.position - 1, u64::MAX] {
        let unknown = Version { position, ..first }.to_string();
        let (code, text) = rig.finish(&["pull", "--dir", "pulled", "--version", &unknown]);
        assert!(code == 2 && text.contains("has no version"), "{text}");
        assert_eq!(rig.open("pulled").view().unwrap().version(), first);
    }
    let newest = rig.succeed(&["pull", "--dir", "pulled"]);
    assert!(newest.trim().parse::<Version>().unwrap() >= *last);
    rig.await_rows("pulled", "t", rows);

    let listed = rig.succeed(&["versions"]);
    let kinds: Vec<_> = listed.lines().filter_map(|line| line.split(' ').next_back()).collect();
    assert_eq!(kinds, ["SNAPSHOT", "-", "incremental", "full"]);
    assert!(listed.lines().nth(1).unwrap().starts_with(newest.trim()));
    let all = rig.succeed(&["versions", "--all"]);
    assert!(all.lines().count() > listed.lines().count());
    for line in all.lines().skip(1) {
        let rows = rig.pull(line[..34].parse().unwrap(), "t");
        assert!((17..=21).contains(&rows.len()));
    }
}

#[test]
fn diff_counts_and_prints_the_rows_that_differ_even_across_epochs() {
    let rig = Rig::new(T, "tables: [{name: t}]");
    let _roles = rig.start_roles();
    let old = rig.version();
    let new = rig.store(
        "DELETE FROM t WHERE id = 2; UPDATE t SET n = 0 WHERE id = 3; UPDATE t SET n = n;
         INSERT INTO t VALUES (30, NULL, 'new'), (31, 1, '')",
    );
    let diff =
        |old: Version, new: Version| rig.succeed(&["diff", &old.to_string(), &new.to_string()]);
    let expected = r#"public.t: 2 inserted, 1 updated, 1 deleted
- public.t {"id":2,"n":2,"body":"row 2"}
- public.t {"id":3,"n":3,"body":"row 3"}
+ public.t {"id":3,"n":0,"body":"row 3"}
+ public.t {"id":30,"n":null,"body":"new"}
+ public.t {"id":31,"n":1,"body":""}
"#;
    assert_eq!(diff(old, new), expected);
    assert!(diff(new, old).starts_with("public.t: 1 inserted, 1 updated, 2 deleted\n"));

    rig.succeed(&["rebuild"]);
    rig.take_awaited_snapshot();
    let rebuilt = block_on(rig.history().newest_manifests()).unwrap()[0].version;
    assert_ne!(rebuilt.epoch, old.epoch);
    assert_eq!(diff(old, rebuilt), expected);
    assert_eq!(diff(new, rebuilt), "public.t: 0 inserted, 0 updated, 0 deleted\n");
}
