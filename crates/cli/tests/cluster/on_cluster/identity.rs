//! Workload identity, with a token service of our own in place of AWS's.

use std::{
    collections::{BTreeSet, HashMap},
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::mpsc::{self, Receiver},
    thread,
};

use serde_json::{Value, json};
use tablecast_testbed::{
    Minio,
    stage::{Stage, get_product, pod, row},
};

const AUDIENCE: &str = "sts.testbed.invalid";

pub fn every_role_reaches_the_bucket_by_its_service_account(stage: &Stage) {
    let (address, requests) = token_service(stage);
    // What EKS's webhook adds to each container that it sees.
    let identity = |role: &str, container: &mut Value, spec: &mut Value| {
        container["env"] = json!([
            {"name": "AWS_ROLE_ARN", "value": format!("arn:aws:iam::000000000000:role/{role}")},
            {"name": "AWS_WEB_IDENTITY_TOKEN_FILE", "value": "/var/run/aws/token"},
            {"name": "AWS_ENDPOINT_URL_STS", "value": format!("http://{address}")},
        ]);
        container["volumeMounts"] = json!([{"name": "aws", "mountPath": "/var/run/aws"}]);
        let token = json!({"serviceAccountToken": {"audience": AUDIENCE, "path": "token"}});
        spec["volumes"] = json!([{"name": "aws", "projected": {"sources": [token]}}]);
        spec["containers"] = json!([container]);
        stage.kubectl(&format!("create serviceaccount {role}"));
    };
    let mut template = json!({});
    identity("writer", &mut json!({"name": "tablecast"}), &mut template["spec"]);
    stage.apply(stage.dataset(
        "keyless",
        json!({
            "serviceAccountName": "writer",
            "bucket": {"credentialsSecretRef": null, "readerCredentialsSecretRef": null},
            "relay": {"podTemplate": template},
            "snapshot": {"podTemplate": template},
        }),
    ));
    let mut reader = pod("keyless", "keyless", &get_product("keyless", 3));
    identity("reader", &mut reader["spec"]["containers"][0].clone(), &mut reader["spec"]);
    reader["spec"]["serviceAccountName"] = "reader".into();
    stage.apply(reader);
    assert_eq!(row(&stage.output_of_pod("keyless"))["price"], 30);
    stage.kubectl("delete dataset/keyless --wait=false");

    let asked: BTreeSet<_> = requests.try_iter().collect();
    let expected =
        ["reader", "writer"].map(|it| (it.into(), format!("system:serviceaccount:shop:{it}")));
    assert_eq!(asked, expected.into());
}

/// Answers `AssumeRoleWithWebIdentity`, and passes on each role with the subject of its token.
fn token_service(stage: &Stage) -> (SocketAddr, Receiver<(String, String)>) {
    let listener = TcpListener::bind((stage.cluster.network().node, 0)).unwrap();
    let (address, (sender, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let form = read_form(&stream);
            let role = form["RoleArn"].rsplit("%2F").next().unwrap();
            let (id, key) = match role {
                "writer" => (Minio::ACCESS_KEY, Minio::SECRET_KEY),
                _ => (Minio::READER_ACCESS_KEY, Minio::READER_SECRET_KEY),
            };
            let _ = sender.send((role.to_owned(), subject(&form["WebIdentityToken"])));
            let body = format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{key}</SecretAccessKey>\
                 <SessionToken></SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>\
                 </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
            );
            let head = format!("Connection: close\r\nContent-Length: {}", body.len());
            let _ = write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}");
        }
    });
    (address, requests)
}

fn read_form(stream: &TcpStream) -> HashMap<String, String> {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.map(|line| line.to_lowercase()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = String::new();
    reader.take(length.parse().unwrap()).read_to_string(&mut body).unwrap();
    let pairs = body.split('&').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

fn subject(token: &str) -> String {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    assert_eq!(claims["aud"], json!([AUDIENCE]));
    claims["sub"].as_str().unwrap().into()
}
