//! Copies that would get their pod killed for its memory, or evicted for its disk.

use serde_json::json;
use tablecast_testbed::stage::{Stage, pod, row};

use crate::app;

pub fn a_copy_that_outgrows_its_room_goes_stale_and_the_pod_lives(stage: &Stage) {
    stage.postgres.psql(
        "CREATE TABLE pages (id int PRIMARY KEY, body text);
         INSERT INTO pages VALUES (0, 'first');
         ALTER TABLE pages OWNER TO shop",
    );
    let rooms = [
        ("in-memory", json!({"medium": "Memory", "resources": {"limits": {"memory": "96Mi"}}})),
        ("on-disk", json!({"sizeLimit": "32Mi"})),
    ];
    for (name, room) in &rooms {
        stage.apply(stage.dataset(name, json!({"tables": [{"name": "pages"}], "localCopy": room})));
    }
    let mut reader = pod("cramped", "in-memory", "exec sleep inf");
    reader["metadata"]["annotations"] = json!({"tablecast.dev/extra-datasets": "on-disk"});
    stage.apply(reader);
    stage.kubectl("wait pod/cramped --for=condition=Ready --timeout=4m");

    // 112 MiB, in transactions of half a MiB.
    stage.postgres.psql(
        "SELECT format('INSERT INTO pages VALUES (%s, repeat(md5(%1$s::text), 16384))', id)
         FROM generate_series(1, 224) id \\gexec",
    );
    for (name, _) in &rooms {
        stage.await_status(name, "a full volume", |status| {
            status["pods"]["laggards"][0]["reason"] == "VolumeFull"
        });
        let get = format!("tablecast get /var/run/tablecast/{name} pages 0");
        assert_eq!(row(&app::run(stage, "cramped", &get))["body"], "first");
    }
    // The kubelet looks at a volume only once a minute.
    let used = app::run(stage, "cramped", "du -sk /var/run/tablecast/on-disk | cut -f1");
    assert!(used.trim().parse::<u32>().unwrap() < 32 << 10, "{used}");
    let status = &stage.get("pod/cramped")["status"];
    for sidecar in status["initContainerStatuses"].as_array().unwrap() {
        assert!(sidecar["restartCount"] == 0 && sidecar["ready"] == true, "{status}");
    }
    stage.kubectl("delete pod/cramped dataset/in-memory dataset/on-disk --wait=false");
}
