//! A scripted store on loopback, for behaviour that MinIO cannot be made to show.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use tablecast_bucket::Bucket;

use crate::environment;

#[derive(Debug, Clone)]
pub struct Request {
    /// The method and the target, such as `GET /store/prefix/key`.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body_length: u64,
}

#[derive(Default)]
pub struct Reply {
    pub bytes: String,
    stalls: bool,
}

impl Reply {
    pub fn new(status: u16, headers: &str, body: &str) -> Self {
        let length = body.len();
        let bytes = format!(
            "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
        );
        Self { bytes, stalls: false }
    }

    pub fn ok(body: &str) -> Self {
        Self::new(200, "ETag: \"first\"\r\n", body)
    }

    pub fn error(status: u16, code: &str) -> Self {
        let secret = environment::SECRET;
        let body = format!("<Error><Code>{code}</Code><Message>{secret}</Message></Error>");
        Self::new(status, "", &body)
    }

    pub fn without_last(mut self, bytes: usize) -> Self {
        self.bytes.truncate(self.bytes.len() - bytes);
        self
    }

    /// Leaves the connection open and silent afterwards.
    pub fn then_stall(mut self) -> Self {
        self.stalls = true;
        self
    }
}

pub struct Store {
    pub bucket: Bucket,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Store {
    /// `script` gets the number of earlier requests, and the request.
    pub async fn start(script: impl Fn(usize, &Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // With an address in place of a name, the SDK would choose path style by itself.
        let endpoint = format!("http://localhost:{}", listener.local_addr().unwrap().port());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut connection in listener.incoming().flatten() {
                let Ok(request) = read_request(&connection) else {
                    continue;
                };
                let mut seen = seen.lock().unwrap();
                let reply = script(seen.len(), &request);
                seen.push(request);
                if connection.write_all(reply.bytes.as_bytes()).is_ok() && reply.stalls {
                    stalled.push(connection);
                }
            }
        });
        let bucket = environment::open("s3://store/prefix", &endpoint).await;
        Self { bucket, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn read_request(connection: impl Read) -> io::Result<Request> {
    let mut reader = BufReader::new(connection);
    let mut lines = (&mut reader).lines();
    let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next().transpose()?.unwrap_or_default().split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let length = headers.get("content-length").map_or(0, |n| n.parse().unwrap());
    let body_length = io::copy(&mut reader.take(length), &mut io::sink())?;
    Ok(Request { line, headers, body_length })
}
