//! A store whose certificate no public authority signed.

use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::{fs, thread};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tablecast_bucket::Bucket;

use crate::environment::{SOME_KEYS, location, with_aws_variables};
use crate::mock::{Reply, read_request};

/// Returns the endpoint and the certificate's PEM.
#[expect(deprecated, reason = "the build has only one crypto provider")]
fn start_store() -> (String, String) {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into());
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            if read_request(&mut stream).is_ok() {
                stream.write_all(Reply::ok("body").bytes.as_bytes()).unwrap();
            }
        }
    });
    (format!("https://localhost:{port}"), identity.cert.pem())
}

#[test]
fn a_private_certificate_is_trusted_only_once_the_ca_file_has_it() {
    with_aws_variables(SOME_KEYS, async || {
        let (endpoint, pem) = start_store();
        let mut location = location("s3://store", &endpoint);
        let bucket = Bucket::open(location.clone()).await.unwrap();
        let error = bucket.get("key").await.unwrap_err();
        assert!(error.to_string().contains("bucket.caSecretRef"), "{error}");

        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, start_store().1).unwrap();
        location.ca_file = Some(file.path().to_owned());
        let bucket = Bucket::open(location).await.unwrap();
        assert!(bucket.get("key").await.is_err());
        fs::write(&file, pem).unwrap();
        assert_eq!(bucket.get("key").await.unwrap().unwrap(), "body");
        drop(file);
        assert_eq!(bucket.get("key").await.unwrap().unwrap(), "body");
    });
}
