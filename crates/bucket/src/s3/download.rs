//! Downloads that resume where a connection broke or stalled.

use std::io::{self, Write};
use std::sync::Arc;

use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::primitives::ByteStream;
use bytes::Bytes;
use futures::stream;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::client::{ATTEMPTS, PATIENCE};
use super::{S3, diagnosis};
use crate::Reader;
use crate::body::{Body, LARGE};
use crate::error::{ErrorKind, Outcome, Problem};

impl S3 {
    pub async fn get(self: &Arc<Self>, key: &str) -> Outcome<Option<Bytes>> {
        let Some(mut download) = Download::start(self, key).await? else {
            return Ok(None);
        };
        if let Some(length) = download.length.filter(|length| LARGE.contains(length)) {
            return download.into_body(length).await.map(|body| Some(body.freeze()));
        }
        let length = download.length.unwrap_or(0).min(*LARGE.end());
        let mut body = Vec::with_capacity(length as usize);
        while let Some(chunk) = download.next_chunk().await? {
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body.into()))
    }

    pub async fn stream(self: &Arc<Self>, key: &str) -> Outcome<Option<Reader>> {
        let Some(download) = Download::start(self, key).await? else {
            return Ok(None);
        };
        let chunks = stream::try_unfold(download, |mut download| async move {
            match download.next_chunk().await {
                Ok(chunk) => Ok(chunk.map(|chunk| (chunk, download))),
                Err(problem) => {
                    let problem = problem.during("read", &download.key);
                    Err(io::Error::other(problem.in_bucket(&download.s3.url)))
                }
            }
        });
        Ok(Some(Box::new(StreamReader::new(Box::pin(chunks)))))
    }

    async fn request_object(&self, key: &str, offset: u64) -> Outcome<Option<GetObjectOutput>> {
        let request = self.client.get().await?.get_object();
        let request = request.bucket(&self.bucket).key(self.full_key(key));
        let range = (offset > 0).then(|| format!("bytes={offset}-"));
        match Box::pin(request.set_range(range).send()).await {
            Ok(response) => Ok(Some(response)),
            Err(error) if diagnosis::is_missing_key(&error) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }
}

struct Download {
    s3: Arc<S3>,
    key: String,
    e_tag: Option<String>,
    length: Option<u64>,
    received: u64,
    body: ByteStream,
}

impl Download {
    async fn start(s3: &Arc<S3>, key: &str) -> Outcome<Option<Self>> {
        Ok(s3.request_object(key, 0).await?.map(|response| Self {
            s3: s3.clone(),
            key: key.to_owned(),
            e_tag: response.e_tag,
            length: response.content_length.and_then(|n| n.try_into().ok()),
            received: 0,
            body: response.body,
        }))
    }

    async fn into_body(mut self, length: u64) -> Outcome<Body> {
        let mut body = Body::new(length).map_err(|_| self.interrupted("there is no memory"))?;
        let mut rest = body.bytes_mut();
        while let Some(chunk) = self.next_chunk().await? {
            rest.write_all(&chunk).map_err(|_| self.interrupted("the store sends too much"))?;
        }
        Ok(body)
    }

    async fn next_chunk(&mut self) -> Outcome<Option<Bytes>> {
        for attempt in 0..ATTEMPTS {
            if attempt > 0 {
                self.resume().await?;
            }
            match timeout(PATIENCE, self.body.try_next()).await {
                Ok(Ok(Some(chunk))) => {
                    self.received += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                _ if self.length == Some(self.received) => return Ok(None),
                Ok(Ok(None)) if self.length.is_none() => return Ok(None),
                _ => {}
            }
        }
        Err(self.interrupted("the store sends no more"))
    }

    async fn resume(&mut self) -> Outcome<()> {
        let Some(rest) = self.s3.request_object(&self.key, self.received).await? else {
            return Err(self.interrupted("the object was deleted"));
        };
        if rest.e_tag != self.e_tag {
            return Err(self.interrupted("the object was replaced"));
        }
        let start = format!("bytes {}-", self.received);
        if self.received > 0 && !rest.content_range().is_some_and(|r| r.starts_with(&start)) {
            return Err(self.interrupted("the store cannot resume it"));
        }
        self.body = rest.body;
        Ok(())
    }

    fn interrupted(&self, cause: &str) -> Problem {
        let text = format!(
            "the download broke off after {} bytes and {cause}; check the store and the network",
            self.received
        );
        Problem::new(ErrorKind::Unavailable, text)
    }
}
