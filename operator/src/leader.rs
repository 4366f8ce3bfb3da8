//! Leader election on a Lease. Every write names the version that it read, so two cannot both win.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, api::PostParams};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::Setting;

const RETRY: Duration = Duration::from_secs(2);
/// A leader that cannot renew stops after this long, before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const LEASE_DURATION: Duration = Duration::from_secs(15);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    leading: Gauge,
}

/// The version of the Lease that we last saw, and since when. Only our own clock judges its age.
type Sighting = Option<(Option<String>, Instant)>;

impl Election {
    pub fn new(setting: &Setting) -> Self {
        Self {
            leases: Api::default_namespaced(setting.client.clone()),
            name: setting.args.name.clone(),
            identity: setting.args.pod_name.clone(),
            leading: setting.metrics.leading.clone(),
        }
    }

    /// Runs `work` whenever this replica leads, and drops it when it no longer does, until either
    /// it or `stop` ends.
    pub async fn lead<T>(
        &self,
        work: impl AsyncFn() -> T,
        stop: impl Future<Output = ()>,
    ) -> Option<T> {
        let outcome = tokio::select! {
            outcome = self.campaign(work) => Some(outcome),
            () = stop => None,
        };
        self.resign().await;
        outcome
    }

    async fn campaign<T>(&self, work: impl AsyncFn() -> T) -> T {
        loop {
            let mut sighting = None;
            let won = loop {
                let asked = Instant::now();
                if timeout(RENEW_DEADLINE, self.claim(&mut sighting)).await == Ok(true) {
                    break asked;
                }
                sleep(RETRY).await;
            };
            info!("this replica leads");
            self.leading.set(1);
            tokio::select! {
                outcome = work() => return outcome,
                () = self.renew_while_possible(won) => warn!("this replica no longer leads"),
            }
            self.leading.set(0);
        }
    }

    /// Lets another replica take over at once.
    async fn resign(&self) {
        self.leading.set(0);
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            let holder = &mut lease.spec.get_or_insert_default().holder_identity;
            if holder.take().as_ref() == Some(&self.identity) {
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if let Ok(Err(error)) = timeout(RETRY, release).await {
            warn!(%error, "cannot give up the lease");
        }
    }

    async fn renew_while_possible(&self, mut renewed: Instant) {
        loop {
            let attempt = async {
                sleep(RETRY).await;
                (Instant::now(), self.claim(&mut None).await)
            };
            match timeout_at(renewed + RENEW_DEADLINE, attempt).await {
                Ok((asked, true)) => renewed = asked,
                Ok((_, false)) => {}
                Err(_) => return,
            }
        }
    }

    async fn claim(&self, sighting: &mut Sighting) -> bool {
        match self.try_claim(sighting).await {
            Ok(held) => held,
            Err(kube::Error::Api(status)) if status.code == 409 => false,
            Err(error) => {
                warn!(%error, "cannot claim the lease");
                false
            }
        }
    }

    async fn try_claim(&self, sighting: &mut Sighting) -> kube::Result<bool> {
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        sighting.take_if(|(seen, _)| *seen != version);
        let (_, since) = sighting.get_or_insert((version.clone(), Instant::now()));

        let spec = lease.spec.get_or_insert_default();
        let holder = spec.holder_identity.replace(self.identity.clone());
        if holder.is_some_and(|holder| holder != self.identity) && since.elapsed() < LEASE_DURATION
        {
            return Ok(false);
        }
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        spec.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
        lease.metadata.name = Some(self.name.clone());
        match version {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }
}
