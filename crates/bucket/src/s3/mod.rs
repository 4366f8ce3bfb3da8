//! A bucket in S3 or a store like it. Only calls that all such stores have are used: no checksum
//! trailers, batch deletes or conditional writes.

mod client;
mod diagnosis;
mod download;
mod keys;
mod upload;

use std::sync::Arc;

use aws_sdk_s3::operation::list_objects_v2::ListObjectsV2Output;
use aws_sdk_s3::operation::list_objects_v2::builders::ListObjectsV2FluentBuilder;

use crate::error::{ErrorKind, Outcome, Problem};
use crate::{Location, Object};
use client::LazyClient;

pub(crate) struct S3 {
    url: Arc<str>,
    bucket: String,
    prefix: String,
    client: LazyClient,
}

impl S3 {
    pub fn new(
        url: Arc<str>,
        bucket: String,
        prefix: String,
        location: &Location,
    ) -> Outcome<Self> {
        Ok(Self { url, bucket, prefix, client: LazyClient::new(location)? })
    }

    pub async fn list(&self, prefix: &str, start_after: Option<&str>) -> Outcome<Vec<Object>> {
        let request = self.listing(prefix).await?;
        let request = request.set_start_after(start_after.map(|key| self.full_key(key)));
        self.all_pages(request, |page, objects| {
            objects.extend(page.contents().iter().filter_map(|object| {
                Some(Object {
                    key: object.key()?.strip_prefix(&self.prefix)?.to_owned(),
                    size: object.size().unwrap_or(0).try_into().ok()?,
                })
            }));
        })
        .await
    }

    pub async fn list_directories(&self, parent: &str) -> Outcome<Vec<String>> {
        let request = self.listing(parent).await?.delimiter("/");
        let parent = self.full_key(parent);
        self.all_pages(request, |page, names| {
            names.extend(page.common_prefixes().iter().filter_map(|common| {
                let name = common.prefix()?.strip_prefix(&parent)?.strip_suffix('/')?;
                Some(name.to_owned())
            }));
        })
        .await
    }

    pub async fn delete(&self, key: &str) -> Outcome<()> {
        let request = self.client.get().await?.delete_object();
        let request = request.bucket(&self.bucket).key(self.full_key(key));
        match request.send().await {
            // AWS calls this a success; Google Cloud Storage does not.
            Err(error) if !diagnosis::is_missing_key(&error) => Err(self.explain(error)),
            _ => Ok(()),
        }
    }

    fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    async fn listing(&self, prefix: &str) -> Outcome<ListObjectsV2FluentBuilder> {
        let request = self.client.get().await?.list_objects_v2();
        Ok(request.bucket(&self.bucket).prefix(self.full_key(prefix)))
    }

    /// The SDK's paginator ends quietly when a store gives no new token, and a listing that is
    /// short would read as lost history.
    async fn all_pages<T>(
        &self,
        mut request: ListObjectsV2FluentBuilder,
        take: impl Fn(&ListObjectsV2Output, &mut Vec<T>),
    ) -> Outcome<Vec<T>> {
        let mut found = Vec::new();
        loop {
            let page = request.clone().send().await;
            let page = page.map_err(|error| self.explain(error))?;
            take(&page, &mut found);
            if page.is_truncated() != Some(true) {
                return Ok(found);
            }
            let token = page.next_continuation_token.filter(|t| !t.is_empty());
            if token.is_none() || token == *request.get_continuation_token() {
                return Err(Problem::new(
                    ErrorKind::Unavailable,
                    "the store cut a listing short with no way to go on; check that it supports \
                     ListObjectsV2",
                ));
            }
            request = request.set_continuation_token(token);
        }
    }
}
