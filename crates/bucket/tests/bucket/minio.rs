//! A real S3 server.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tablecast_bucket::{Bucket, ErrorKind};
use tablecast_testbed::Minio;

use crate::environment::{SECRET, open, with_aws_variables};
use crate::suite;

const KEYS: &[(&str, &str)] =
    &[("AWS_ACCESS_KEY_ID", Minio::ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", Minio::SECRET_KEY)];

async fn under(minio: &Minio, prefix: &str) -> Bucket {
    open(&format!("s3://{}/{prefix}", Minio::BUCKET), &minio.endpoint()).await
}

#[test]
fn minio_passes_the_suite_beside_a_prefix_that_starts_alike() {
    with_aws_variables(KEYS, async || {
        let minio = Minio::start();
        let whole = under(&minio, "").await;
        whole.put("my data+2/stray", Bytes::new()).await.unwrap();
        suite::check(&under(&minio, "my data+").await).await;
        assert!(whole.get("my data+/ee/1").await.unwrap().is_some());
    });
}

#[test]
fn more_than_a_thousand_objects_are_all_listed() {
    with_aws_variables(KEYS, async || {
        let minio = Minio::start();
        let bucket = under(&minio, "many").await;
        let keys: Vec<_> = (0..1010).map(|number| format!("{number:04}/x")).collect();
        let puts = stream::iter(&keys).map(|key| bucket.put(key, Bytes::new()));
        puts.buffer_unordered(8).try_collect::<()>().await.unwrap();
        assert_eq!(suite::keys(&bucket, "", None).await, keys);
        assert_eq!(suite::keys(&bucket, "", Some(&keys[2])).await, keys[3..]);
        assert_eq!(bucket.list_directories("").await.unwrap().len(), keys.len());
    });
}

#[test]
fn a_missing_bucket_is_an_error_and_not_a_missing_key() {
    with_aws_variables(KEYS, async || {
        let minio = Minio::start();
        let bucket = open("s3://absent/prefix", &minio.endpoint()).await;
        let expected = format!(
            "bucket s3://absent/prefix: {} has no such bucket; create it, or correct bucket.url",
            minio.endpoint()
        );
        for error in [
            bucket.get("key").await.err(),
            bucket.stream("key").await.err(),
            bucket.put("key", "x".into()).await.err(),
            bucket.list("", None).await.err(),
            bucket.delete("key").await.err(),
        ] {
            assert_eq!(error.unwrap().to_string(), expected);
        }
    });
}

#[test]
fn a_wrong_secret_key_is_named_and_not_shown() {
    with_aws_variables(&[KEYS[0], ("AWS_SECRET_ACCESS_KEY", SECRET)], async || {
        let minio = Minio::start();
        let error = under(&minio, "").await.get("key").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Access);
        assert!(error.to_string().contains("rejects the credentials"), "{error}");
        assert!(!format!("{error:?}").contains(SECRET));
    });
}
