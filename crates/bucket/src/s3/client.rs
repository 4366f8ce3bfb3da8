//! The SDK's client: endpoint, region, trust, retries and deadlines.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{
    self, IdentityCache, RequestChecksumCalculation, ResponseChecksumValidation, SharedHttpClient,
    StalledStreamProtectionConfig,
};
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Mutex;

use super::keys::KeyFiles;
use crate::Location;
use crate::error::{Outcome, Problem};

/// How long a store may stay silent before the request is made again.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
pub(super) const ATTEMPTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// An upload slower than this counts as stalled.
const SLOWEST_BYTES_PER_SECOND: u64 = 128 << 10;

/// Built on first use, because finding the region may ask the instance's metadata service, and
/// again when the CA file changes.
pub(super) struct LazyClient {
    pub endpoint: Option<String>,
    region: Option<String>,
    keys: Option<KeyFiles>,
    ca_file: Option<PathBuf>,
    built: Mutex<Built>,
}

struct Built {
    authorities: Option<Vec<u8>>,
    http: SharedHttpClient,
    client: Option<Client>,
}

impl Built {
    fn trusting(ca_file: Option<&Path>) -> Outcome<Self> {
        let authorities = ca_file.map(read_certificates).transpose()?;
        Ok(Self { http: http_client(authorities.clone())?, authorities, client: None })
    }
}

impl LazyClient {
    pub fn new(location: &Location) -> Outcome<Self> {
        Ok(Self {
            endpoint: location.checked_endpoint()?,
            region: location.region.clone(),
            keys: location.keys_directory.clone().and_then(KeyFiles::new),
            ca_file: location.ca_file.clone(),
            built: Mutex::new(Built::trusting(location.ca_file.as_deref())?),
        })
    }

    pub async fn get(&self) -> Outcome<Client> {
        let mut built = self.built.lock().await;
        if let Some(path) = &self.ca_file
            && fs::read(path).ok() != built.authorities
            // A file that has gone or is spoilt leaves the last authorities in use.
            && let Ok(renewed) = Built::trusting(Some(path))
        {
            *built = renewed;
        }
        if let Some(client) = &built.client {
            return Ok(client.clone());
        }
        let client = Box::pin(self.build(built.http.clone())).await?;
        Ok(built.client.insert(client).clone())
    }

    async fn build(&self, http: SharedHttpClient) -> Outcome<Client> {
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http);
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        } else if self.endpoint.is_some() {
            // The region that this machine runs in says nothing about another vendor's store.
            let chain = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
                .or_else(ProfileFileRegionProvider::new())
                .or_else(Region::from_static("us-east-1"));
            loader = loader.region(chain);
        }
        if let Some(keys) = self.keys.clone() {
            loader = loader.credentials_provider(keys).identity_cache(IdentityCache::no_cache());
        }
        let shared = loader.load().await;
        if shared.region().is_none() {
            return Err(Problem::configuration(
                "no region; set bucket.region or AWS_REGION, or bucket.endpoint if the store is not AWS",
            ));
        }
        let retries =
            RetryConfig::standard().with_max_attempts(ATTEMPTS).with_initial_backoff(FIRST_BACKOFF);
        let mut config = config::Builder::from(&shared)
            .force_path_style(self.endpoint.is_some())
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .retry_config(retries)
            .timeout_config(deadlines(0))
            // Downloads watch for stalls themselves, so that they can resume.
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        config.set_endpoint_url(self.endpoint.clone());
        Ok(Client::from_conf(config.build()))
    }
}

/// The deadlines of a request that makes the store take in `bytes`.
pub(super) fn deadlines(bytes: u64) -> TimeoutConfig {
    let attempt = PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
    TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .operation_attempt_timeout(attempt)
        .operation_timeout(attempt * 5 / 2)
        .build()
}

fn http_client(authorities: Option<Vec<u8>>) -> Outcome<SharedHttpClient> {
    let mut trust = TrustStore::default();
    if let Some(pem) = authorities {
        trust.add_pem_certificate(pem);
    }
    let context = TlsContext::builder().with_trust_store(trust).build();
    let context = context.map_err(|error| Problem::configuration(error.to_string()))?;
    Ok(aws_smithy_http_client::Builder::new()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .tls_context(context)
        .build_https())
}

/// The SDK panics on a certificate that it cannot parse, so each is tried here first.
fn read_certificates(path: &Path) -> Outcome<Vec<u8>> {
    let problem = |cause: String| {
        Problem::configuration(format!(
            "cannot use the CA file {}: {cause}; check bucket.caSecretRef",
            path.display()
        ))
    };
    let pem = fs::read(path).map_err(|error| problem(error.to_string()))?;
    let mut roots = RootCertStore::empty();
    let all_parse = CertificateDer::pem_slice_iter(&pem)
        .all(|certificate| certificate.is_ok_and(|certificate| roots.add(certificate).is_ok()));
    if !all_parse || roots.is_empty() {
        return Err(problem("it does not hold PEM certificates".to_owned()));
    }
    Ok(pem)
}
