//! An incremental snapshot holds what a full one would, and rewrites only the shards that changed.

use std::fs;

use fastrand::Rng;
use jiff::Timestamp;
use tablecast_history::{Manifest, Shard};
use tablecast_parquet::{Codec, MapEncoder};
use tablecast_protocol::SnapshotKind;

use crate::rig::{Rig, T, TOASTED, block_on};

const INDEXED: &str = "tables: [{name: t, indexes: [{name: by_n, columns: [n]}]}]";

impl Rig {
    pub fn newest_manifest(&self) -> Manifest {
        let history = self.history();
        let names = block_on(history.newest_manifests()).unwrap();
        block_on(history.manifest(&names[0])).unwrap()
    }

    /// Stores the newest snapshot again in tiny shards, so that a small table has many.
    pub fn cut_shards(&self, mut rows_a_shard: impl FnMut() -> usize) -> Manifest {
        let (history, mut manifest) = (self.history(), self.newest_manifest());
        for (number, map) in manifest.schema.maps().iter().enumerate() {
            for old in std::mem::take(&mut manifest.maps[number]) {
                let parquet = block_on(history.shard(&old)).unwrap();
                let rows = Codec::new(&manifest.schema, map).decode(parquet).unwrap();
                let mut start = 0;
                while start < rows.len() {
                    let end = rows.len().min(start + rows_a_shard());
                    let mut fence = old.fence.clone();
                    if start > 0 {
                        fence.clear();
                        map.write_own_key(&Vec::from_iter(rows.row(start)), &mut fence);
                    }
                    let mut encoder = MapEncoder::new(&manifest.schema, number);
                    (start..end).for_each(|row| drop(encoder.push(rows.row(row)).unwrap()));
                    let shard = encoder.finish().unwrap().remove(0);
                    let bytes = shard.parquet.len() as u64;
                    let stored = history.put_shard(manifest.version, number, start, shard.parquet);
                    manifest.maps[number].push(Shard {
                        key: block_on(stored).unwrap(),
                        fence,
                        rows: shard.rows,
                        bytes,
                        volume_bytes: shard.volume_bytes,
                    });
                    start = end;
                }
            }
        }
        manifest.finished = Timestamp::now();
        block_on(history.put_manifest(&manifest)).unwrap();
        manifest
    }

    #[track_caller]
    fn snapshot_after(&self, sql: &str) -> Manifest {
        self.store(sql);
        let log = self.succeed(&["snapshot"]);
        assert!(log.contains("wrote a snapshot"), "{log}");
        let manifest = self.newest_manifest();
        assert_eq!(self.pull(manifest.version, "t"), self.rows("t"), "{sql}");
        manifest
    }
}

/// For each map, how many shards of `new` are not in `old`.
fn rewritten(old: &Manifest, new: &Manifest) -> Vec<usize> {
    let is_new = |shard: &&Shard| old.shards().all(|old| old.key != shard.key);
    (new.maps.iter().map(|shards| shards.iter().filter(is_new).count())).collect()
}

#[test]
fn random_changes_across_many_shards_give_the_rows_and_digests_of_a_full_snapshot() {
    // The key's columns are out of order, and one is stored out of line, so it comes as unchanged.
    let rig = Rig::new(
        &format!(
            "CREATE TABLE t (body text, id int, n numeric, tag text, PRIMARY KEY (tag, id));
             ALTER TABLE t ALTER tag SET STORAGE EXTERNAL;
             CREATE TABLE idle (id int PRIMARY KEY); INSERT INTO idle VALUES (1);
             INSERT INTO t SELECT CASE WHEN g % 3 = 0 THEN {TOASTED} END, g * 10, g % 9, repeat('k', 2100)
             FROM generate_series(1, 60) g"
        ),
        "tables: [{name: idle}, {name: t, indexes: [{name: by_n, columns: [n]}]}]",
    );
    let _roles = rig.start_roles();
    let mut rng = Rng::with_seed(5);
    for round in 0..8 {
        rig.cut_shards(|| rng.usize(2..12));
        let mut sql = String::from(if round == 5 { "TRUNCATE t;" } else { "" });
        for _ in 0..5 {
            let (low, n) = (rng.i32(-50..650), rng.i32(0..9));
            let some = format!("id BETWEEN {low} AND {}", low + rng.i32(0..90));
            let to = rng.i32(-100..700);
            sql += &match rng.u8(0..6) {
                0 => format!("DELETE FROM t WHERE {some};"),
                1 => format!("UPDATE t SET n = nullif({n}, 0) WHERE {some};"),
                2 => format!("UPDATE t SET n = n * 1.0 WHERE {some};"),
                3 => format!(
                    "UPDATE t SET id = {to} WHERE id = (SELECT min(id) FROM t WHERE id > {low})
                     AND NOT EXISTS (SELECT FROM t WHERE id = {to});"
                ),
                _ => format!(
                    "INSERT INTO t SELECT 'new', g, g % 9, repeat('k', 2100)
                     FROM generate_series({low}, {low} + 90, 13) g ON CONFLICT DO NOTHING;"
                ),
            };
        }
        rig.snapshot_after(&format!("{sql} INSERT INTO t VALUES ('', {round}, 0, 'z')"));
    }
    rig.cut_shards(|| 4);
    rig.snapshot_after("DELETE FROM t WHERE id < 300");
    let incremental = rig.snapshot_after("INSERT INTO t VALUES ('', -1000, -1, '')");
    rig.succeed(&["snapshot", "--full"]);
    let full = rig.newest_manifest();
    assert_eq!((full.kind, full.digests), (SnapshotKind::Full, incremental.digests));

    assert!(rig.snapshot_after("TRUNCATE t").maps[1..].iter().all(Vec::is_empty));
    rig.snapshot_after("INSERT INTO t VALUES ('', 1, 1, '')");
}

#[test]
fn only_shards_with_a_change_are_read_or_rewritten() {
    let rig = Rig::new(T, INDEXED);
    let _roles = rig.start_roles();
    let cut = rig.cut_shards(|| 4);
    let far = rig.path("bucket").join(&cut.maps[0][4].key);
    let intact = fs::read(&far).unwrap();
    fs::write(&far, vec![0; intact.len()]).unwrap();
    rig.store("UPDATE t SET body = '' WHERE id = 6");
    assert!(
        rig.await_status("a tail", |status| Some(status.delta_bytes).filter(|&bytes| bytes > 0))
            < 4096
    );
    assert!(rig.succeed(&["snapshot"]).contains("wrote a snapshot"));
    fs::write(&far, intact).unwrap();
    let first = rig.newest_manifest();
    assert_eq!(rewritten(&cut, &first), [1, 0]);

    let second = rig.snapshot_after("UPDATE t SET n = 19 WHERE id = 1");
    assert_eq!(rewritten(&first, &second), [1, 2]);
    let third = rig.snapshot_after("UPDATE t SET n = n + 1; UPDATE t SET n = n - 1");
    assert_eq!(rewritten(&second, &third), [0, 0]);

    let (history, epoch) = (rig.history(), third.version.epoch);
    let relabel = || {
        let writing = tablecast_snapshot::write_replicated(&history, epoch, SnapshotKind::Full);
        let runtime = tokio::runtime::Runtime::new().unwrap();
        format!("{:?}", runtime.block_on(writing).unwrap())
    };
    relabel();
    let relabelled = rig.newest_manifest();
    assert_eq!((relabelled.kind, relabelled.maps), (SnapshotKind::Full, third.maps));

    fs::remove_file(far).unwrap();
    assert!(relabel().contains("DamagedObject"));
}

#[test]
fn inserts_into_a_full_shard_split_it_without_leaving_scraps() {
    let wide = |ids: &str| {
        format!(
            "INSERT INTO t SELECT g, g, repeat(md5(g::text), 65536) FROM generate_series({ids}) g;"
        )
    };
    let table = "CREATE TABLE t (id int PRIMARY KEY, n int, body text);";
    let rig = Rig::new(&format!("{table} {}", wide("10, 120, 10")), INDEXED);
    let _roles = rig.start_roles();
    for id in 11..14 {
        rig.store(&wide(&format!("{id}, {id}")));
        rig.succeed(&["snapshot"]);
    }
    let manifest = rig.snapshot_after("DELETE FROM t WHERE id = 120");
    let rows: Vec<_> = manifest.maps[0].iter().map(|shard| shard.rows).collect();
    assert_eq!(rows, [12, 2]);
}
