//! The life of a dataset and of ten pods that read it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tablecast_testbed::{Minio, Process, wait_until};

use crate::stage::{DEADLINE, OPERATOR_NAMESPACE, PASSWORD, Stage, get_product, pod, row};

const PODS: usize = 10;

#[test]
fn ten_pods_follow_the_database_from_install_to_deletion() {
    let stage = Stage::start(&[]);
    let jobs = watch_jobs(&stage);
    let catalog = |columns: &[&str]| {
        let tables = json!([{"name": "products", "columns": columns}]);
        stage.dataset(
            "catalog",
            json!({"tables": tables, "relay": null, "snapshot": {"interval": "5s"}}),
        )
    };
    stage.apply(catalog(&["id", "price"]));
    stage.await_reason("catalog", "Serving");

    let pods = deploy(&stage);
    for pod in &pods {
        let first_read = stage.kubectl(&format!("logs {pod} --container=app"));
        assert_eq!(row(&first_read), json!({"id": 7, "price": 70}));
    }
    the_application_holds_no_secret_and_cannot_write(&stage, &pods[0]);

    let first = stage.get("dataset/catalog")["status"]["lastSnapshot"]["version"].clone();
    change_price(&stage, &pods, 71);
    await_current_pods(&stage, PODS);
    let table = stage.kubectl("get replicateddataset catalog");
    let columns: Vec<Vec<&str>> =
        table.lines().map(|line| line.split_whitespace().take(5).collect()).collect();
    assert_eq!(
        columns,
        [
            ["NAME", "READY", "REASON", "PODS", "CURRENT"],
            ["catalog", "True", "Serving", "10", "10"]
        ]
    );
    stage.await_status("catalog", "a second snapshot", |status| {
        status["lastSnapshot"]["version"] != first
    });
    let folds_changes_in = |job: &Value| {
        let args = &job["spec"]["template"]["spec"]["containers"][0]["args"];
        !args.as_array().unwrap().contains(&json!("--full"))
    };
    assert!(stage.list("jobs").iter().any(folds_changes_in));

    // A new operator, token, certificate and schema, under pods that keep running.
    let token = stage.reader_secret("catalog", "token");
    stage.kubectl(
        r#"patch secret/tablecast-writer-catalog --patch={"data":{"token":null,"tls.crt":null}}"#,
    );
    stage.helm("upgrade", &["podLabels.revision=second"]);
    stage.apply(catalog(&["id", "price", "title"]));
    stage.apply(pod("after-the-edit", "catalog", &get_product("catalog", 7)));
    assert_eq!(
        row(&stage.output_of_pod("after-the-edit")),
        json!({"id": 7, "price": 71, "title": "product 7"})
    );
    change_price(&stage, &pods, 72);
    assert_ne!(stage.reader_secret("catalog", "token"), token);
    for pod in stage.list("pods --selector=app=web") {
        let volumes = pod["spec"]["volumes"].as_array().unwrap();
        assert!(volumes.iter().any(|volume| volume["emptyDir"]["sizeLimit"].is_string()));
        let restarts = |list: &str| pod["status"][list][0]["restartCount"].as_u64();
        assert_eq!(
            (restarts("initContainerStatuses"), restarts("containerStatuses")),
            (Some(0), Some(0))
        );
    }
    no_secret_is_in_sight(&stage);
    no_two_jobs_were_unfinished_at_once(&jobs.log());

    assert_eq!(stage.leftovers().lines().count(), 2);
    stage.kubectl("delete secret/db dataset/catalog --timeout=4m");
    assert_eq!(stage.leftovers(), "");
    wait_until("the dataset's objects to go", DEADLINE, || {
        stage.list("all,secrets,poddisruptionbudgets --selector=app.kubernetes.io/managed-by=tablecast").is_empty()
    });
    assert_eq!(price(&stage, &pods[0]), 72);
}

/// Logs a line for every change to a Job.
fn watch_jobs(stage: &Stage) -> Process {
    let line = r#"--output=jsonpath=job {.object.metadata.name} {.type} {.object.status.conditions[*].type}{"\n"}"#;
    let mut kubectl = stage.cluster.command("kubectl");
    Process::spawn("jobs", kubectl.args(["get", "jobs", "--watch", "--output-watch-events", line]))
}

fn no_two_jobs_were_unfinished_at_once(log: &str) {
    let (mut all, mut unfinished) = (BTreeSet::new(), BTreeSet::new());
    for line in log.lines().filter_map(|line| line.strip_prefix("job ")) {
        let mut words = line.split(' ');
        let name = words.next().unwrap();
        all.insert(name);
        if words.any(|word| ["DELETED", "Complete", "Failed"].contains(&word)) {
            unfinished.remove(name);
        } else {
            unfinished.insert(name);
        }
        assert!(unfinished.len() <= 1, "{log}");
    }
    assert!(all.len() >= 3, "{log}");
}

/// An application that reads a row the moment it starts, and fails if it cannot.
fn deploy(stage: &Stage) -> Vec<String> {
    let mut spec =
        pod("", "", &format!("{}; exec sleep inf", get_product("catalog", 7)))["spec"].clone();
    spec["restartPolicy"] = "Always".into();
    let labels = json!({"app": "web", "tablecast.dev/dataset": "catalog"});
    stage.apply(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"replicas": PODS, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    }));
    stage.kubectl("rollout status deployment/web --timeout=4m");
    let pods: Vec<String> = stage
        .kubectl("get pods --selector=app=web --output=name")
        .lines()
        .map(Into::into)
        .collect();
    assert_eq!(pods.len(), PODS);
    for pod in &pods {
        wait_until("the first read", DEADLINE, || {
            !stage.kubectl(&format!("logs {pod} --container=app")).is_empty()
        });
    }
    pods
}

fn price(stage: &Stage, pod: &str) -> Value {
    row(&stage.kubectl(&format!(
        "exec {pod} --container=app -- {}",
        get_product("catalog", 7)
    )))["price"]
        .clone()
}

fn change_price(stage: &Stage, pods: &[String], new: i32) {
    stage.postgres.psql(&format!("UPDATE products SET price = {new} WHERE id = 7"));
    for pod in pods {
        wait_until(&format!("the price {new} in {pod}"), DEADLINE, || price(stage, pod) == new);
    }
}

fn await_current_pods(stage: &Stage, count: usize) {
    stage.await_status("catalog", "current pods", |status| {
        status["pods"]["current"] == count && status["pods"]["total"] == count
    });
}

fn the_application_holds_no_secret_and_cannot_write(stage: &Stage, pod: &str) {
    let script = "id -u; ls /var/run/secrets; env | grep -c -e AWS_SECRET -e TABLECAST_DATABASE; touch /var/run/tablecast/catalog/x 2>&1; true";
    let seen = stage.cluster.kubectl(&["exec", pod, "--container=app", "--", "sh", "-c", script]);
    assert_eq!(
        seen,
        "4321\nkubernetes.io\n0\ntouch: /var/run/tablecast/catalog/x: Read-only file system\n"
    );
    let sidecar_user = stage.kubectl(&format!("exec {pod} --container=tablecast-catalog -- id -u"));
    assert_eq!(sidecar_user, "65532\n");
}

fn no_secret_is_in_sight(stage: &Stage) {
    let token = stage.reader_secret("catalog", "token");
    let logs = "logs --all-containers --tail=-1 --ignore-errors --selector=!none";
    for line in [
        logs,
        &format!("{logs} --namespace={OPERATOR_NAMESPACE}"),
        "get all,datasets,events --output=yaml",
    ] {
        let text = stage.kubectl(line);
        assert!(text.contains("catalog"), "{line}");
        for secret in [PASSWORD, Minio::SECRET_KEY, Minio::READER_SECRET_KEY, &token] {
            assert!(!text.contains(secret), "`kubectl {line}` shows a secret");
        }
    }
}
