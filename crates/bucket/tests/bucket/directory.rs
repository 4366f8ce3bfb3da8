//! `file://` buckets.

use std::fs;
use std::path::Path;

use tablecast_bucket::{Bucket, ErrorKind, Location};

use crate::suite;

async fn open(root: &Path) -> Bucket {
    let location = Location { url: format!("file://{}", root.display()), ..Location::default() };
    Bucket::open(location).await.unwrap()
}

#[tokio::test]
async fn a_directory_passes_the_suite_and_is_created_by_the_first_write() {
    let parent = tempfile::tempdir().unwrap();
    let root = parent.path().join("not yet/there");
    let bucket = open(&root).await;
    assert_eq!(bucket.list("", None).await.unwrap(), []);
    assert!(!root.exists());
    suite::check(&bucket).await;
    assert!(root.join("ee/1").is_file());
}

#[tokio::test]
async fn what_a_killed_writer_left_is_not_listed() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("a")).unwrap();
    fs::write(root.path().join("a/.unfinished-x"), "half").unwrap();
    let bucket = open(root.path()).await;
    assert_eq!(bucket.list("", None).await.unwrap(), []);
    assert!(bucket.list_directories("").await.unwrap().is_empty());
}

#[tokio::test]
async fn deletes_that_empty_a_directory_do_not_fail_writes_to_it() {
    let root = tempfile::tempdir().unwrap();
    let bucket = open(root.path()).await;
    let churn = async |key| {
        for _ in 0..100 {
            bucket.put(key, "x".into()).await.unwrap();
            assert_eq!(bucket.get(key).await.unwrap().unwrap(), "x");
            bucket.delete(key).await.unwrap();
        }
    };
    tokio::join!(churn("a/b/1"), churn("a/b/2"), churn("a/c/3"));
}

#[tokio::test]
async fn a_file_in_place_of_the_directory_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = open(file.path()).await.get("a").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Configuration);
    assert!(error.to_string().contains("set bucket.url to a directory"));
}
