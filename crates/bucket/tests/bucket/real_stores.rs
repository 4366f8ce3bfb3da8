//! Real S3 servers.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tablecast_bucket::{Bucket, ErrorKind};
use tablecast_testbed::{Minio, Seaweed};

use crate::environment::{SECRET, open, with_aws_variables};
use crate::suite;

const KEYS: &[(&str, &str)] =
    &[("AWS_ACCESS_KEY_ID", Minio::ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", Minio::SECRET_KEY)];

async fn under(endpoint: &str, prefix: &str) -> Bucket {
    open(&format!("s3://{}/{prefix}", Minio::BUCKET), endpoint).await
}

#[test]
fn minio_passes_the_suite() {
    with_aws_variables(KEYS, async || check(&Minio::start().endpoint()).await);
}

#[test]
fn seaweedfs_passes_the_suite() {
    with_aws_variables(KEYS, async || check(&Seaweed::start().endpoint()).await);
}

async fn check(endpoint: &str) {
    the_suite_passes_beside_a_prefix_that_starts_alike(endpoint).await;
    more_than_a_thousand_objects_are_all_listed(endpoint).await;
    a_missing_bucket_is_an_error_and_not_a_missing_key(endpoint).await;
}

async fn the_suite_passes_beside_a_prefix_that_starts_alike(endpoint: &str) {
    let whole = under(endpoint, "").await;
    whole.put("my data+2/stray", Bytes::new()).await.unwrap();
    suite::check(&under(endpoint, "my data+").await).await;
    assert!(whole.get("my data+/ee/1").await.unwrap().is_some());
}

async fn more_than_a_thousand_objects_are_all_listed(endpoint: &str) {
    let bucket = under(endpoint, "many").await;
    let keys: Vec<_> = (0..1010).map(|number| format!("{number:04}/x")).collect();
    let puts = stream::iter(&keys).map(|key| bucket.put(key, Bytes::new()));
    puts.buffer_unordered(8).try_collect::<()>().await.unwrap();
    assert_eq!(suite::keys(&bucket, "", None).await, keys);
    assert_eq!(suite::keys(&bucket, "", Some(&keys[2])).await, keys[3..]);
    assert_eq!(bucket.list_directories("").await.unwrap().len(), keys.len());
}

async fn a_missing_bucket_is_an_error_and_not_a_missing_key(endpoint: &str) {
    let bucket = open("s3://absent/prefix", endpoint).await;
    let expected = format!(
        "bucket s3://absent/prefix: {endpoint} has no such bucket; create it, or correct bucket.url"
    );
    for error in [
        bucket.get("key").await.err(),
        bucket.stream("key").await.err(),
        bucket.list("", None).await.err(),
        bucket.delete("key").await.err(),
    ] {
        assert_eq!(error.unwrap().to_string(), expected);
    }
    // SeaweedFS makes the bucket for an administrator's first write.
    match bucket.put("key", "x".into()).await {
        Ok(()) => assert_eq!(bucket.get("key").await.unwrap().unwrap(), "x"),
        Err(error) => assert_eq!(error.to_string(), expected),
    }
}

#[test]
fn a_wrong_secret_key_is_named_and_not_shown() {
    with_aws_variables(&[KEYS[0], ("AWS_SECRET_ACCESS_KEY", SECRET)], async || {
        let (minio, seaweed) = (Minio::start(), Seaweed::start());
        for endpoint in [minio.endpoint(), seaweed.endpoint()] {
            let error = under(&endpoint, "").await.get("key").await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Access);
            assert!(error.to_string().contains("rejects the credentials"), "{error}");
            assert!(!format!("{error:?}").contains(SECRET));
        }
    });
}
