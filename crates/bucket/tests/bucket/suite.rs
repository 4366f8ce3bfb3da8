//! What holds for every kind of bucket.

use bytes::Bytes;
use tablecast_bucket::{Bucket, ErrorKind};
use tokio::io::AsyncReadExt;

/// Takes an empty bucket through every call.
pub async fn check(bucket: &Bucket) {
    an_empty_bucket_has_nothing(bucket).await;
    objects_come_back_as_they_were_put(bucket).await;
    files_of_any_size_are_stored(bucket).await;
    listings_are_sorted_and_bounded(bucket).await;
    keys_cannot_leave_the_prefix(bucket).await;
}

pub async fn keys(bucket: &Bucket, prefix: &str, start_after: Option<&str>) -> Vec<String> {
    let objects = bucket.list(prefix, start_after).await.unwrap();
    objects.into_iter().map(|object| object.key).collect()
}

/// Bytes in which no part of an upload equals another.
pub fn counting_bytes(length: usize) -> Vec<u8> {
    let cycle: Vec<u8> = (0..251).collect();
    let mut bytes = cycle.repeat(length / cycle.len() + 1);
    bytes.truncate(length);
    bytes
}

async fn an_empty_bucket_has_nothing(bucket: &Bucket) {
    assert_eq!(bucket.get("a/b").await.unwrap(), None);
    assert!(bucket.stream("a/b").await.unwrap().is_none());
    assert_eq!(bucket.list("", None).await.unwrap(), []);
    assert!(bucket.list_directories("").await.unwrap().is_empty());
    bucket.delete("a/b").await.unwrap();
}

async fn objects_come_back_as_they_were_put(bucket: &Bucket) {
    for key in ["plain", "odd/a b+c%20&<d>?#", "odd/Товары"] {
        for body in ["first", ""] {
            bucket.put(key, body.into()).await.unwrap();
            assert_eq!(bucket.get(key).await.unwrap().unwrap(), body);
        }
        assert_eq!(keys(bucket, "", None).await, [key]);
        bucket.delete(key).await.unwrap();
        assert_eq!(bucket.get(key).await.unwrap(), None);
    }
    assert!(keys(bucket, "", None).await.is_empty());
}

async fn files_of_any_size_are_stored(bucket: &Bucket) {
    for length in [0, 1000, (16 << 20) + 1] {
        let (file, body) = (tempfile::NamedTempFile::new().unwrap(), counting_bytes(length));
        std::fs::write(&file, &body).unwrap();
        bucket.put_file("file", file.path()).await.unwrap();
        let mut streamed = Vec::new();
        let mut reader = bucket.stream("file").await.unwrap().unwrap();
        reader.read_to_end(&mut streamed).await.unwrap();
        assert!(streamed == body, "{length} bytes came back changed");
        let listed = bucket.list("file", None).await.unwrap();
        assert_eq!(listed[0].size, length as u64);
    }
}

async fn listings_are_sorted_and_bounded(bucket: &Bucket) {
    for key in ["e/2/x", "e/10/y/z", "e/1/x", "e/1-", "ee/1"] {
        bucket.put(key, Bytes::new()).await.unwrap();
    }
    let all = ["e/1-", "e/1/x", "e/10/y/z", "e/2/x"];
    assert_eq!(keys(bucket, "e/", None).await, all);
    assert_eq!(keys(bucket, "e/1", None).await, all[..3]);
    assert_eq!(keys(bucket, "e/", Some("e/1/x")).await, all[2..]);
    for prefix in ["e", "e/"] {
        let names = bucket.list_directories(prefix).await.unwrap();
        assert_eq!(names, ["1", "10", "2"]);
    }
    // SeaweedFS lists an emptied directory for a while longer.
    let top = bucket.list_directories("").await.unwrap();
    assert!(top == ["e", "ee"] || top == ["e", "ee", "odd"], "{top:?}");
}

async fn keys_cannot_leave_the_prefix(bucket: &Bucket) {
    for key in ["../x", "/x", "a/../../x", "a//b", ""] {
        let error = bucket.put(key, Bytes::new()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Configuration, "{key}");
    }
    assert!(bucket.list("../", None).await.is_err());
    assert!(bucket.list_directories("..").await.is_err());
}
