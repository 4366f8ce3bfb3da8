//! Where a bucket is, and the checks on what the user wrote.

use std::env;
use std::path::PathBuf;

use url::Url;

use crate::error::{Outcome, Problem};

/// Where a bucket is. Credentials come from the AWS chain, which starts with the `AWS_*` variables.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Location {
    /// `s3://bucket`, `s3://bucket/prefix` or `file:///directory`.
    pub url: String,
    /// The address of a store other than AWS. Default: `AWS_ENDPOINT_URL_S3`, then `AWS_ENDPOINT_URL`.
    pub endpoint: Option<String>,
    /// Default: the AWS chain's region, or else `us-east-1` if there is an endpoint.
    pub region: Option<String>,
    /// Whether the endpoint may be `http://`.
    pub allow_http: bool,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// A directory whose files are named like the `AWS_*` variables. If it has keys, they come first.
    pub keys_directory: Option<PathBuf>,
}

pub(crate) enum Address {
    /// The prefix is empty or ends in `/`.
    S3 {
        bucket: String,
        prefix: String,
    },
    Directory(PathBuf),
}

impl Location {
    pub(crate) fn address(&self) -> Outcome<Address> {
        if let Some(rest) = self.url.strip_prefix("s3://") {
            s3_address(rest)
        } else if self.url.starts_with("file:///") {
            directory_address(&self.url)
        } else {
            Err(Problem::configuration(
                "bad URL; set bucket.url to s3://bucket/prefix or file:///absolute/directory",
            ))
        }
    }

    /// The URL without the places where people put keys by mistake.
    pub(crate) fn printable_url(&self) -> String {
        let url = self.url.replace(char::is_control, " ");
        let url = url.split_once('?').map_or(&*url, |(start, _)| start);
        let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
        match rest.rsplit_once('@') {
            Some((_, host)) if self.address().is_err() => format!("{scheme}***@{host}"),
            _ => url.to_owned(),
        }
    }

    /// The custom endpoint, if there is one and it is allowed.
    pub(crate) fn checked_endpoint(&self) -> Outcome<Option<String>> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let Some(endpoint) = (self.endpoint.clone())
            .or_else(|| variable("AWS_ENDPOINT_URL_S3"))
            .or_else(|| variable("AWS_ENDPOINT_URL"))
        else {
            return Ok(None);
        };
        let url = Url::parse(&endpoint)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .filter(|url| url.username().is_empty() && url.password().is_none())
            .filter(|url| url.query().is_none() && url.fragment().is_none())
            .ok_or_else(|| {
                Problem::configuration(
                    "bad endpoint; write bucket.endpoint as https://host:port, without credentials",
                )
            })?;
        let endpoint = url.as_str().trim_end_matches('/');
        if url.scheme() == "http" && !self.allow_http {
            return Err(Problem::configuration(format!(
                "the endpoint {endpoint} is not encrypted; use https://, or set bucket.allowHTTP: true"
            )));
        }
        Ok(Some(endpoint.to_owned()))
    }
}

/// As in the AWS CLI, the prefix is taken literally and is not percent-decoded.
fn s3_address(rest: &str) -> Outcome<Address> {
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let prefix = prefix.trim_end_matches('/');
    let in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    if !is_valid_key(bucket) || !bucket.chars().all(in_name) {
        return Err(Problem::configuration(
            "bad bucket name; write bucket.url as s3://bucket/prefix, put a host and port in \
             bucket.endpoint, and keys in the credentials",
        ));
    }
    if !prefix.is_empty() && (!is_valid_key(prefix) || prefix.contains('?')) {
        return Err(Problem::configuration(
            "bad prefix; in bucket.url leave out `?`, `//`, control characters and the parts `.` and `..`",
        ));
    }
    Ok(Address::S3 { bucket: bucket.to_owned(), prefix: as_directory(prefix) })
}

fn directory_address(url: &str) -> Outcome<Address> {
    Url::parse(url)
        .ok()
        .filter(|url| url.query().is_none() && url.fragment().is_none())
        .and_then(|url| url.to_file_path().ok())
        .map(Address::Directory)
        .ok_or_else(|| {
            Problem::configuration("bad path; in bucket.url write ? as %3F and # as %23")
        })
}

/// Adds the `/` that keeps the prefix `a` from matching `ab/c`.
pub(crate) fn as_directory(prefix: &str) -> String {
    if prefix.is_empty() || prefix.ends_with('/') {
        prefix.to_owned()
    } else {
        format!("{prefix}/")
    }
}

pub(crate) fn is_valid_key(key: &str) -> bool {
    !key.contains(char::is_control) && key.split('/').all(|part| !matches!(part, "" | "." | ".."))
}
