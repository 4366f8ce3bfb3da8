//! The webhook's certificate. The replicas share it through a Secret, and each of them tells the
//! API server to trust it before serving it. Or else cert-manager does both.

use std::{convert::Infallible, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use axum_server::tls_rustls::RustlsConfig;
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{Api, Client, Resource, api::PostParams};
use tracing::warn;

use crate::{
    Args,
    certificate::{self, AUTHORITIES, CERTIFICATE, KEY, SecretData},
};

/// Also how long admission can fail after a tool replaced the configuration with one that trusts
/// nobody.
const CHECK_PERIOD: Duration = Duration::from_secs(5);
/// Replicas that start together race, and the losers must read what the winner wrote.
const ATTEMPTS: u32 = 5;

pub struct Identity {
    source: Source,
    data: SecretData,
    tls: RustlsConfig,
}

enum Source {
    Own(Box<Store>),
    Directory(PathBuf),
}

struct Store {
    secrets: Api<Secret>,
    secret: String,
    configurations: Api<MutatingWebhookConfiguration>,
    configuration: String,
    host: String,
}

impl Identity {
    pub async fn establish(client: Client, args: &Args) -> Result<Self> {
        let source = match &args.certificate_dir {
            Some(directory) => Source::Directory(directory.clone()),
            None => {
                let store = Store::new(client, args);
                store.await_restoration().await?;
                Source::Own(store.into())
            }
        };
        let mut outcome = source.read(&SecretData::new()).await;
        for _ in 1..ATTEMPTS {
            if outcome.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
                outcome = source.read(&SecretData::new()).await;
            }
        }
        let data = outcome?;
        let tls = RustlsConfig::from_pem(data[CERTIFICATE].0.clone(), data[KEY].0.clone()).await?;
        Ok(Self { source, data, tls })
    }

    pub fn tls(&self) -> RustlsConfig {
        self.tls.clone()
    }

    pub async fn maintain(mut self) -> Infallible {
        loop {
            tokio::time::sleep(CHECK_PERIOD).await;
            if let Err(error) = self.refresh().await {
                warn!("cannot check the webhook's certificate: {error:#}");
            }
        }
    }

    async fn refresh(&mut self) -> Result<()> {
        let data = self.source.read(&self.data).await?;
        if data != self.data {
            self.tls.reload_from_pem(data[CERTIFICATE].0.clone(), data[KEY].0.clone()).await?;
            self.data = data;
        }
        Ok(())
    }
}

impl Source {
    async fn read(&self, in_use: &SecretData) -> Result<SecretData> {
        let directory = match self {
            Self::Own(store) => return store.synchronize(in_use).await,
            Self::Directory(directory) => directory,
        };
        let read = |name: &str| {
            let path = directory.join(name);
            let pem = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok((name.into(), ByteString(pem)))
        };
        [CERTIFICATE, KEY].into_iter().map(read).collect()
    }
}

impl Store {
    fn new(client: Client, args: &Args) -> Self {
        Self {
            host: format!("{}.{}.svc", args.name, client.default_namespace()),
            secrets: Api::default_namespaced(client.clone()),
            secret: format!("{}-webhook", args.name),
            configurations: Api::all(client),
            configuration: args.webhook_configuration.clone(),
        }
    }

    /// If the Secret is gone though a certificate is trusted, another replica may be serving that
    /// one. A new certificate would cut it off, so it gets time to put the old one back.
    async fn await_restoration(&self) -> Result<()> {
        let configuration = self.configurations.get(&self.configuration).await?;
        let mut webhooks = configuration.webhooks.iter().flatten();
        let trusted = webhooks.any(|webhook| webhook.client_config.ca_bundle.is_some());
        if trusted && self.secrets.get_opt(&self.secret).await?.is_none() {
            tokio::time::sleep(2 * CHECK_PERIOD).await;
        }
        Ok(())
    }

    /// A deleted Secret is restored from `in_use`, so that no replica is left with a stale key.
    async fn synchronize(&self, in_use: &SecretData) -> Result<SecretData> {
        let write = PostParams::default();
        let mut configuration = self.configurations.get(&self.configuration).await?;
        let mut secret = self.secrets.get_opt(&self.secret).await?.unwrap_or_default();
        let data = certificate::renew(
            secret.data.as_ref().unwrap_or(in_use),
            &self.host,
            Timestamp::now(),
        )?;
        if secret.data.replace(data.clone()).as_ref() != Some(&data) {
            if secret.metadata.name.replace(self.secret.clone()).is_some() {
                self.secrets.replace(&self.secret, &write, &secret).await?;
            } else {
                // So that it goes when the chart is uninstalled.
                secret.metadata.owner_references =
                    Some(configuration.owner_ref(&()).into_iter().collect());
                self.secrets.create(&write, &secret).await?;
            }
        }

        let before = configuration.clone();
        for webhook in configuration.webhooks.iter_mut().flatten() {
            webhook.client_config.ca_bundle = Some(data[AUTHORITIES].clone());
        }
        if configuration != before {
            self.configurations.replace(&self.configuration, &write, &configuration).await?;
        }
        Ok(data)
    }
}
