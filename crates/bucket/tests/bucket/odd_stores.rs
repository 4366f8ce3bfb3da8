//! Stores that lack features, page oddly, fail or stall.

use tablecast_bucket::ErrorKind;
use tokio::io::AsyncReadExt;

use crate::environment::{SECRET, SOME_KEYS, with_aws_variables};
use crate::mock::{Reply, Request, Store};
use crate::suite::keys;

fn page(keys: &[&str], truncated: bool, token: Option<&str>) -> Reply {
    let contents: String = (keys.iter())
        .map(|key| format!("<Contents><Key>{key}</Key><Size>1</Size></Contents>"))
        .collect();
    let token = token.map_or(String::new(), |token| {
        format!("<NextContinuationToken>{token}</NextContinuationToken>")
    });
    Reply::ok(&format!(
        "<ListBucketResult><IsTruncated>{truncated}</IsTruncated>{token}{contents}</ListBucketResult>"
    ))
}

fn accept_uploads(request: &Request) -> Reply {
    match &request.line {
        line if line.contains("?uploads") => Reply::ok(
            "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>",
        ),
        line if line.starts_with("POST") => {
            Reply::ok("<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
        }
        _ => Reply::ok(""),
    }
}

fn file_of(bytes: u64) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(bytes).unwrap();
    file
}

fn last_six_digits(e_tag: &str) -> Reply {
    let headers = format!("ETag: \"{e_tag}\"\r\nContent-Range: bytes 4-9/10\r\n");
    Reply::new(206, &headers, "456789")
}

#[test]
fn requests_use_paths_equal_parts_single_deletes_and_no_checksum_trailers() {
    with_aws_variables(SOME_KEYS, async || {
        let store = Store::start(|_, request| accept_uploads(request)).await;
        store.bucket.put("key", "x".into()).await.unwrap();
        for size in [5, (24 << 20) + 7] {
            store.bucket.put_file("key", file_of(size)).await.unwrap();
        }
        store.bucket.delete("key").await.unwrap();

        let mut requests = store.requests();
        assert!(requests.last().unwrap().line.starts_with("DELETE "));
        for Request { line, headers, .. } in &requests {
            assert!(line.contains(" /store/prefix/key?"), "{line}");
            assert!(headers["authorization"].contains("/us-east-1/s3/"));
            let unusual = ["checksum", "trailer", "content-encoding"];
            let is_unusual = |name: &String| unusual.iter().any(|word| name.contains(word));
            assert!(!headers.keys().any(is_unusual), "{headers:?}");
        }
        requests.retain(|request| request.line.contains("partNumber="));
        requests.sort_by_key(|request| request.line.clone());
        let parts: Vec<_> = requests.iter().map(|part| part.body_length).collect();
        assert_eq!(parts, [8 << 20, 8 << 20, 8 << 20, 7]);
    });
}

#[test]
fn an_upload_that_fails_is_aborted() {
    with_aws_variables(SOME_KEYS, async || {
        let store = Store::start(|_, request| match request.line.contains("partNumber=2") {
            true => Reply::error(403, "AccessDenied"),
            false => accept_uploads(request),
        })
        .await;
        let error = store.bucket.put_file("key", file_of(9 << 20)).await;
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Access);
        let last = store.requests().pop().unwrap().line;
        assert!(last.starts_with("DELETE ") && last.contains("uploadId=u"));
    });
}

#[test]
fn a_listing_goes_on_past_an_empty_page_and_skips_strays() {
    with_aws_variables(SOME_KEYS, async || {
        let store = Store::start(|_, request| match &request.line {
            line if line.contains("token=two") => page(&["prefix/a", "other/x"], false, None),
            line if line.contains("token=one") => page(&[], true, Some("two")),
            _ => page(&["prefix/", "prefix/folder/", "prefix/b"], true, Some("one")),
        })
        .await;
        assert_eq!(keys(&store.bucket, "", None).await, ["a", "b"]);
    });
}

#[test]
fn a_listing_that_cannot_go_on_is_an_error_and_not_a_short_list() {
    with_aws_variables(SOME_KEYS, async || {
        for token in [None, Some("always-the-same")] {
            let store = Store::start(move |_, _| page(&["prefix/a"], true, token)).await;
            let error = store.bucket.list("", None).await.unwrap_err();
            assert!(error.to_string().contains("cut a listing short"), "{error}");
        }
    });
}

#[test]
fn slow_down_answers_are_retried_with_the_whole_body() {
    with_aws_variables(SOME_KEYS, async || {
        let store = Store::start(|earlier, _| match earlier {
            0..3 => Reply::error(503, "SlowDown"),
            _ => Reply::ok(""),
        })
        .await;
        store.bucket.put_file("key", file_of(99)).await.unwrap();
        let sent: Vec<_> = store.requests().iter().map(|r| r.body_length).collect();
        assert_eq!(sent, [99; 4]);
    });
}

#[test]
fn refusals_name_a_remedy_and_never_quote_the_store() {
    with_aws_variables(SOME_KEYS, async || {
        for (status, code, remedy) in [
            (301, "PermanentRedirect", "set bucket.region"),
            (403, "AccessDenied", "allow these credentials"),
            (404, "NotAStore", "bucket.endpoint is the store's S3 API"),
            (500, "InternalError", "check the store's health"),
        ] {
            let store = Store::start(move |_, _| Reply::error(status, code)).await;
            let error = store.bucket.get("key").await.unwrap_err();
            assert!(error.to_string().contains(remedy), "{error}");
            assert!(!format!("{error:?}").contains(SECRET));
        }
    });
}

#[test]
fn a_download_that_is_cut_resumes_where_it_stopped() {
    with_aws_variables(SOME_KEYS, async || {
        let store = Store::start(|earlier, _| match earlier {
            0 => Reply::ok("0123456789").without_last(6),
            _ => last_six_digits("first"),
        })
        .await;
        let body = store.bucket.get("key").await.unwrap();
        assert_eq!(body.unwrap(), "0123456789");
        assert_eq!(store.requests()[1].headers["range"], "bytes=4-");
    });
}

#[test]
fn a_download_that_cannot_resume_is_an_error_and_not_a_short_or_mixed_body() {
    with_aws_variables(SOME_KEYS, async || {
        for cause in ["deleted", "replaced", "cannot resume", "sends no more"] {
            let store = Store::start(move |earlier, _| match (earlier, cause) {
                (0, _) => Reply::ok("0123456789").without_last(6),
                (_, "deleted") => Reply::error(404, "NoSuchKey"),
                (_, "replaced") => last_six_digits("second"),
                (_, "cannot resume") => Reply::ok("0123456789"),
                _ => last_six_digits("first").without_last(6),
            })
            .await;
            let mut reader = store.bucket.stream("key").await.unwrap().unwrap();
            let error = reader.read_to_end(&mut Vec::new()).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    });
}

#[test]
fn a_stall_is_retried_and_a_silent_store_is_an_error() {
    with_aws_variables(SOME_KEYS, async || {
        let silent = Store::start(|_, _| Reply::default().then_stall()).await;
        let halting = Store::start(|earlier, _| match earlier {
            0 => Reply::default().then_stall(),
            1 => Reply::ok("0123456789").without_last(6).then_stall(),
            _ => last_six_digits("first"),
        })
        .await;
        let (read, written, resumed) = tokio::join!(
            silent.bucket.get("key"),
            silent.bucket.put("key", "x".into()),
            halting.bucket.get("key"),
        );
        for error in [read.unwrap_err(), written.unwrap_err()] {
            assert!(error.to_string().contains("did not answer"), "{error}");
        }
        assert_eq!(resumed.unwrap().unwrap(), "0123456789");
    });
}
