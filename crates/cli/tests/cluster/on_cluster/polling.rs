//! The capture modes that need no slot, under a role that can only read.

use serde_json::json;
use tablecast_testbed::{
    stage::{DEADLINE, Stage, pod},
    wait_until,
};

pub fn version_column_and_reload_follow_the_database(stage: &Stage) {
    stage.postgres.psql(
        "CREATE SEQUENCE versions;
         CREATE TABLE stock (
             id int PRIMARY KEY, amount int,
             version bigint NOT NULL DEFAULT nextval('versions'), gone bool NOT NULL DEFAULT false
         );
         CREATE INDEX ON stock (version);
         INSERT INTO stock (id, amount) SELECT id, id FROM generate_series(1, 100) id;
         CREATE VIEW plenty AS SELECT id, amount FROM stock WHERE amount > 50 AND NOT gone;
         CREATE ROLE poller LOGIN PASSWORD 'polling';
         GRANT SELECT ON stock, plenty TO poller",
    );
    let url = format!("postgresql://poller:polling@{}/postgres", stage.database_address());
    stage.secret("poller", json!({"uri": url}));
    let stock = json!({"name": "stock", "versionColumn": "version", "deletedColumn": "gone"});
    let plenty = json!({"name": "plenty", "keyColumns": ["id"]});
    let modes = [
        ("versions", "VersionColumn", stock, "SELECT * FROM stock WHERE NOT gone"),
        ("reloads", "Reload", plenty, "SELECT * FROM plenty"),
    ];
    for (name, capture, table, _) in &modes {
        let source =
            json!({"capture": capture, "pollInterval": "1s", "urlSecretRef": {"name": "poller"}});
        let relay = json!({"replicas": 2});
        stage.apply(
            stage.dataset(name, json!({"source": source, "tables": [table], "relay": relay})),
        );
    }
    let mut reader = pod("polled", "versions", "exec sleep inf");
    reader["metadata"]["annotations"] = json!({"tablecast.dev/extra-datasets": "reloads"});
    reader["spec"]["terminationGracePeriodSeconds"] = 1.into();
    stage.apply(reader);
    stage.kubectl("wait pod/polled --for=condition=Ready --timeout=4m");

    let change = |sql: &str| {
        stage.postgres.psql(sql);
        for (name, _, table, query) in &modes {
            let copy = format!("COPY ({query} ORDER BY id) TO STDOUT (FORMAT csv, HEADER)");
            let scan = format!(
                "exec polled --container=app -- tablecast scan /var/run/tablecast/{name} {} --format=csv",
                table["name"].as_str().unwrap()
            );
            wait_until(&format!("{name} to equal the database"), DEADLINE, || {
                stage.kubectl(&scan).trim_end() == stage.postgres.psql(&copy)
            });
        }
    };
    change("UPDATE stock SET amount = 99, gone = id = 60, version = DEFAULT WHERE id IN (1, 60)");
    for (name, ..) in &modes {
        let relays = format!("app.kubernetes.io/component=relay,app.kubernetes.io/instance={name}");
        stage.kubectl(&format!("delete pods --selector={relays}"));
    }
    change("INSERT INTO stock (id, amount) VALUES (101, 70)");
    for (name, ..) in &modes {
        stage.await_reason(name, "Serving");
        stage.await_current_pods(name, 1);
    }
    stage.kubectl("delete pod/polled dataset/versions dataset/reloads --timeout=4m");
    assert_eq!(
        stage.list("events --all-namespaces --field-selector=reason=SlotLeftBehind").len(),
        0
    );
}
