//! Wrong settings give one line with the cause and the next step.

use std::net::TcpListener;

use tablecast_bucket::{Bucket, ErrorKind, Location};

use crate::environment::{SECRET, SOME_KEYS, location, open, with_aws_variables};
use crate::mock::{Reply, Store};

async fn assert_refused(location: Location, remedy: &str) {
    let error = Bucket::open(location).await.unwrap_err();
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Configuration);
    assert!(message.contains(remedy), "{message}");
    assert!(!message.contains(SECRET) && !message.contains('\n'), "{message}");
}

#[tokio::test]
async fn a_bad_url_is_refused_without_repeating_a_secret() {
    for url in [
        "",
        "replicas/catalog",
        "https://localhost/replicas",
        "s3://",
        "s3://localhost:9000/replicas",
        "s3://replicas/a/../b",
        "s3://replicas/a\n",
        "file://relative/path",
        &format!("s3://key:{SECRET}@replicas"),
        &format!("s3://key:{SECRET}/more@replicas"),
        &format!("s3://replicas/a?secret={SECRET}"),
    ] {
        assert_refused(location(url, "https://localhost"), "bucket.url").await;
    }
}

#[tokio::test]
async fn a_bad_or_unencrypted_endpoint_is_refused() {
    for endpoint in ["localhost:9000", &format!("https://key:{SECRET}@localhost")] {
        assert_refused(location("s3://store", endpoint), "bucket.endpoint").await;
    }
    let mut unencrypted = location("s3://store", "http://localhost:9000");
    unencrypted.allow_http = false;
    assert_refused(unencrypted, "allowHTTP").await;
}

#[test]
fn an_endpoint_from_the_environment_needs_allow_http_too() {
    with_aws_variables(&[("AWS_ENDPOINT_URL", "http://localhost:9000")], async || {
        let url = "s3://store".to_owned();
        assert_refused(Location { url, ..Location::default() }, "allowHTTP").await;
    });
}

#[tokio::test]
async fn a_ca_file_without_a_certificate_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in ["", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"] {
        std::fs::write(&file, text).unwrap();
        let mut location = location("s3://store", "https://localhost");
        location.ca_file = Some(file.path().to_owned());
        assert_refused(location, "caSecretRef").await;
    }
}

#[test]
fn missing_credentials_are_named() {
    with_aws_variables(&[], async || {
        let store = Store::start(|_, _| Reply::ok("")).await;
        let error = store.bucket.get("key").await.unwrap_err();
        assert!(error.to_string().contains("no credentials"), "{error}");
        assert_eq!(error.kind(), ErrorKind::Access);
    });
}

#[test]
fn an_endpoint_that_is_down_is_named() {
    with_aws_variables(SOME_KEYS, async || {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let endpoint = format!("http://{}", address.unwrap());
        let bucket = open("s3://store", &endpoint).await;
        let message = bucket.get("key").await.unwrap_err().to_string();
        let cause = format!("cannot reach {endpoint} (Connection refused");
        assert!(message.contains(&cause), "{message}");
    });
}

#[test]
fn the_region_comes_from_the_environment_if_the_location_has_none() {
    let variables = [SOME_KEYS, &[("AWS_REGION", "eu-north-1")]].concat();
    with_aws_variables(&variables, async || {
        let store = Store::start(|_, _| Reply::ok("")).await;
        store.bucket.get("key").await.unwrap();
        assert!(store.requests()[0].headers["authorization"].contains("/eu-north-1/s3/"));
    });
}
