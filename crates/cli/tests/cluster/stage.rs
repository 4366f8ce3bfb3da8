//! A cluster with the chart installed, a database and a bucket, driven as a person would.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};
use tablecast_testbed::{Cluster, Minio, Postgres, output_of, wait_for, wait_until};

pub const DEADLINE: Duration = Duration::from_secs(240);
pub const NAMESPACE: &str = "shop";
pub const OPERATOR_NAMESPACE: &str = "operator";
pub const PASSWORD: &str = "password-of-the-database";
const REPOSITORY: &str = "testbed.invalid/tablecast";

pub struct Stage {
    pub postgres: Postgres,
    minio: Minio,
    pub cluster: Cluster,
}

impl Stage {
    /// Both namespaces enforce Pod Security `restricted`. `values` are for Helm's `--set`.
    pub fn start(values: &[&str]) -> Self {
        // The cluster's network reaches no package.
        Minio::install_client().unwrap();
        let cluster = Cluster::start();
        cluster
            .add_image(&format!("{REPOSITORY}:1"), &[Path::new(env!("CARGO_BIN_EXE_tablecast"))]);
        let postgres = Postgres::builder()
            .setting("listen_addresses", format!("127.0.0.1,{}", Cluster::NODE_IP))
            .hba(&format!("host all all {} scram-sha-256", Cluster::POD_NETWORK))
            .start();
        postgres.psql(&format!(
            "CREATE ROLE shop LOGIN REPLICATION PASSWORD '{PASSWORD}';
             GRANT CREATE ON DATABASE postgres TO shop;
             CREATE TABLE products (id int PRIMARY KEY, price int, title text);
             INSERT INTO products SELECT id, id * 10, 'product ' || id FROM generate_series(1, 1000) id;
             ALTER TABLE products OWNER TO shop"
        ));
        let stage = Self { postgres, minio: Minio::start_on(Cluster::NODE_IP.into()), cluster };

        for name in [OPERATOR_NAMESPACE, NAMESPACE] {
            let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
            stage.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}));
        }
        stage.kubectl(&format!("config set-context --current --namespace={NAMESPACE}"));
        stage.helm("install", values);
        stage.secret("db", json!({"uri": stage.database_url()}));
        stage.secret("s3", json!({"AWS_ACCESS_KEY_ID": Minio::ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": Minio::SECRET_KEY}));
        stage.minio.add_reader();
        stage.secret("s3-ro", json!({"AWS_ACCESS_KEY_ID": Minio::READER_ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": Minio::READER_SECRET_KEY}));
        stage
    }

    /// Installs or upgrades the chart, and waits until pods can be admitted.
    pub fn helm(&self, verb: &str, values: &[&str]) {
        let mut helm = self.cluster.command("helm");
        helm.args([
            verb,
            "tablecast",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/tablecast"),
        ]);
        helm.args(["--namespace", OPERATOR_NAMESPACE, "--wait", "--timeout=4m"]);
        helm.arg(format!("--set=image.repository={REPOSITORY},image.tag=1"));
        output_of(helm.args(values.iter().map(|value| format!("--set={value}")))).unwrap();
        // kube-proxy learns of a ready pod a moment after Helm does.
        wait_until("the webhook", DEADLINE, || self.try_admission().is_ok());
    }

    /// Has a labelled pod admitted, without making it.
    pub fn try_admission(&self) -> anyhow::Result<String> {
        let pod = pod("trial", "none", "true").to_string();
        let args = ["run", "trial", "--image=none", "--dry-run=server", "--overrides", &pod];
        self.cluster.try_kubectl(&args)
    }

    pub fn database_url(&self) -> String {
        format!(
            "postgresql://shop:{PASSWORD}@{}:{}/postgres\n",
            Cluster::NODE_IP,
            self.postgres.port()
        )
    }

    /// Runs `kubectl` with arguments that hold no spaces.
    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.cluster.kubectl(&line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} --output=json"))).unwrap()
    }

    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        self.get(what)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn apply(&self, resource: Value) {
        self.cluster.apply(&resource.to_string()).unwrap();
    }

    pub fn secret(&self, name: &str, entries: Value) {
        self.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": entries}));
    }

    /// An entry of the Secret that a dataset's sidecars get.
    pub fn reader_secret(&self, dataset: &str, entry: &str) -> String {
        let template = format!("--output=go-template={{{{index .data {entry:?} | base64decode}}}}");
        self.cluster.kubectl(&["get", &format!("secret/tablecast-reader-{dataset}"), &template])
    }

    /// A dataset of the table `products`, with `patch` merged into its spec.
    pub fn dataset(&self, name: &str, patch: Value) -> Value {
        let mut spec = json!({
            "source": {"urlSecretRef": {"name": "db", "key": "uri"}},
            "tables": [{"name": "products"}],
            "bucket": {
                "url": format!("s3://{}/{name}", Minio::BUCKET),
                "endpoint": self.minio.endpoint(),
                "region": Minio::REGION,
                "allowHTTP": true,
                "credentialsSecretRef": {"name": "s3"},
                "readerCredentialsSecretRef": {"name": "s3-ro"},
            },
            "relay": {"replicas": 1},
        });
        json_patch::merge(&mut spec, &patch);
        json!({"apiVersion": "tablecast.dev/v1alpha1", "kind": "ReplicatedDataset", "metadata": {"name": name}, "spec": spec})
    }

    /// Waits until the status describes the present spec and passes `test`, and returns it.
    #[track_caller]
    pub fn await_status(&self, dataset: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{dataset}: {what}"), DEADLINE, || {
            let dataset = self.get(&format!("dataset/{dataset}"));
            let current =
                dataset["status"]["observedGeneration"] == dataset["metadata"]["generation"];
            (current && test(&dataset["status"])).then(|| dataset["status"].clone())
        })
    }

    /// Waits until the `Ready` condition has this reason, and returns its message.
    #[track_caller]
    pub fn await_reason(&self, dataset: &str, reason: &str) -> String {
        let status = self
            .await_status(dataset, reason, |status| status["conditions"][0]["reason"] == reason);
        assert_eq!(status["conditions"][0]["type"], "Ready");
        status["conditions"][0]["message"].as_str().unwrap().into()
    }

    /// Waits until a pod has ended well, and returns what its application printed.
    #[track_caller]
    pub fn output_of_pod(&self, name: &str) -> String {
        let phase = wait_for(&format!("the end of {name}"), DEADLINE, || {
            let phase = self.get(&format!("pod/{name}"))["status"]["phase"].clone();
            (phase == "Succeeded" || phase == "Failed").then_some(phase)
        });
        let output = self.kubectl(&format!("logs {name} --container=app"));
        assert_eq!(phase, "Succeeded", "{output}");
        output
    }

    /// The slots and publications in the database.
    pub fn leftovers(&self) -> String {
        self.postgres.psql("SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication")
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let logs = "logs --all-containers --prefix --tail=15 --ignore-errors";
        for line in [
            "get datasets --output=jsonpath={.items[*].status}",
            "get pods,jobs,datasets --all-namespaces",
            "get events --field-selector=type=Warning",
            &format!("{logs} --selector=!none"),
            &format!("{logs} --selector=!none --namespace={OPERATOR_NAMESPACE}"),
        ] {
            let output = self.cluster.try_kubectl(&line.split(' ').collect::<Vec<_>>());
            eprintln!(
                "---- kubectl {line} ----\n{}",
                output.unwrap_or_else(|error| error.to_string())
            );
        }
    }
}

/// A labelled pod that runs a script once, as a user of its own.
pub fn pod(name: &str, dataset: &str, script: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"tablecast.dev/dataset": dataset}},
        "spec": {
            "restartPolicy": "Never",
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container("app", script)],
        },
    })
}

pub fn container(name: &str, script: &str) -> Value {
    json!({
        "name": name,
        "image": format!("{REPOSITORY}:1"),
        "command": ["sh", "-ec", script],
        "securityContext": {"runAsUser": 4321, "runAsGroup": 4321, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    })
}

/// A command that prints one product from a dataset's copy.
pub fn get_product(dataset: &str, id: u32) -> String {
    format!("tablecast get /var/run/tablecast/{dataset} products {id}")
}

#[track_caller]
pub fn row(printed: &str) -> Value {
    serde_json::from_str(printed).unwrap_or_else(|_| panic!("not a row: {printed}"))
}
