//! Uploads, whole or in equal parts.

use std::fmt::Display;
use std::path::Path;

use aws_sdk_s3::config;
use aws_sdk_s3::primitives::{ByteStream, Length};
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::S3;
use super::client::deadlines;
use crate::error::{ErrorKind, Outcome, Problem};

const SMALLEST_PART_BYTES: u64 = 8 << 20;
/// S3's limit.
const MOST_PARTS: u64 = 10_000;
const PARTS_IN_FLIGHT: usize = 4;
const READ_BUFFER_BYTES: usize = 256 << 10;

impl S3 {
    pub async fn put(&self, key: &str, body: Bytes) -> Outcome<()> {
        self.put_whole(key, body.len() as u64, body.into()).await
    }

    pub async fn put_file(&self, key: &str, path: &Path) -> Outcome<()> {
        let metadata = tokio::fs::metadata(path).await;
        let size = metadata.map_err(|error| unreadable(path, error))?.len();
        if size <= SMALLEST_PART_BYTES {
            return self.put_whole(key, size, slice(path, 0, size).await?).await;
        }
        let client = self.client.get().await?;
        let key = self.full_key(key);
        let create = client.create_multipart_upload().bucket(&self.bucket);
        let created = create.key(&key).send().await;
        let created = created.map_err(|error| self.explain(error))?;
        let upload = Multipart {
            s3: self,
            key: &key,
            id: created.upload_id().unwrap_or_default(),
            path,
            size,
        };
        let outcome = Box::pin(upload.send()).await;
        if outcome.is_err() {
            // Stores charge for abandoned parts. If this fails too, the first error says more.
            let abort = client.abort_multipart_upload().bucket(&self.bucket);
            let _ = abort.key(&key).upload_id(upload.id).send().await;
        }
        outcome
    }

    async fn put_whole(&self, key: &str, size: u64, body: ByteStream) -> Outcome<()> {
        let request = self.client.get().await?.put_object().bucket(&self.bucket);
        let request = request.key(self.full_key(key)).body(body).customize();
        let sent = Box::pin(request.config_override(time_for(size)).send()).await;
        sent.map(drop).map_err(|error| self.explain(error))
    }
}

struct Multipart<'a> {
    s3: &'a S3,
    key: &'a str,
    id: &'a str,
    path: &'a Path,
    size: u64,
}

impl Multipart<'_> {
    /// All parts but the last have this size, as Cloudflare R2 demands.
    fn part_size(&self) -> u64 {
        self.size.div_ceil(MOST_PARTS).max(SMALLEST_PART_BYTES)
    }

    async fn send(&self) -> Outcome<()> {
        let parts = stream::iter(0..self.size.div_ceil(self.part_size()))
            .map(|index| self.send_part(index))
            .buffered(PARTS_IN_FLIGHT)
            .try_collect()
            .await?;
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts));
        let completed = (self.s3.client.get().await?.complete_multipart_upload())
            .bucket(&self.s3.bucket)
            .key(self.key)
            .upload_id(self.id)
            .multipart_upload(parts.build())
            .customize()
            // Joining the parts can take a store minutes, though far less than receiving them.
            .config_override(time_for(self.size / 100))
            .send()
            .await;
        completed.map(drop).map_err(|error| self.s3.explain(error))
    }

    async fn send_part(&self, index: u64) -> Outcome<CompletedPart> {
        let offset = index * self.part_size();
        let length = self.part_size().min(self.size - offset);
        let number = index as i32 + 1;
        let sent = (self.s3.client.get().await?.upload_part())
            .bucket(&self.s3.bucket)
            .key(self.key)
            .upload_id(self.id)
            .part_number(number)
            .body(slice(self.path, offset, length).await?)
            .customize()
            .config_override(time_for(length))
            .send()
            .await
            .map_err(|error| self.s3.explain(error))?;
        let part = CompletedPart::builder().part_number(number);
        Ok(part.set_e_tag(sent.e_tag).build())
    }
}

fn time_for(bytes: u64) -> config::Builder {
    config::Builder::new().timeout_config(deadlines(bytes))
}

/// A body that reads from the file as it is sent, and again on a retry.
async fn slice(path: &Path, offset: u64, length: u64) -> Outcome<ByteStream> {
    ByteStream::read_from()
        .path(path)
        .offset(offset)
        .length(Length::Exact(length))
        .buffer_size(READ_BUFFER_BYTES)
        .build()
        .await
        .map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: impl Display) -> Problem {
    let text = format!("{}: {error}; check the local disk", path.display());
    Problem::new(ErrorKind::Unavailable, text)
}
