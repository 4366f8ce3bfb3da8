//! The admission webhook. It asks the API server for each dataset rather than a cache, so a pod
//! that is made after an edit is bound to the edited dataset.

mod identity;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    routing::{get, post},
};
use axum_server::{Handle, accept::NoDelayAcceptor, tls_rustls::RustlsAcceptor};
use kube::{
    Client,
    api::DynamicObject,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use serde_json::json;
use tablecast_spec::ReplicatedDataset;

use crate::{
    Args, controller,
    plan::{Image, injection},
};
use identity::Identity;

/// How long the API server may still send requests to a pod that was told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Above the API server's limit on an object.
const LARGEST_REVIEW: usize = 4 << 20;

pub struct Webhook {
    address: SocketAddr,
    identity: Identity,
    injector: Injector,
}

struct Injector {
    client: Client,
    image: Image,
}

impl Webhook {
    /// Gets a certificate that the API server trusts.
    pub async fn start(client: Client, args: &Args) -> Result<Self> {
        let identity = Identity::establish(client.clone(), args).await;
        Ok(Self {
            address: args.listen,
            identity: identity.context("cannot set up the webhook's certificate")?,
            injector: Injector { client, image: args.image.clone() },
        })
    }

    /// Serves until a little after `stop` ends.
    pub async fn serve_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let routes = Router::new()
            .route("/healthz", get(StatusCode::OK))
            .route("/inject", post(review))
            .layer(DefaultBodyLimit::max(LARGEST_REVIEW))
            .with_state(Arc::new(self.injector));
        let handle = Handle::new();
        let acceptor = RustlsAcceptor::new(self.identity.tls()).acceptor(NoDelayAcceptor::new());
        let server = axum_server::bind(self.address).acceptor(acceptor).handle(handle.clone());
        let upkeep = async {
            tokio::select! {
                () = stop => {}
                never = self.identity.maintain() => match never {},
            }
            tokio::time::sleep(DRAIN_TIME).await;
            handle.graceful_shutdown(Some(DRAIN_TIME));
            std::future::pending().await
        };
        tokio::select! {
            served = server.serve(routes.into_make_service()) => {
                served.with_context(|| format!("cannot listen on {}", self.address))
            }
            never = upkeep => never,
        }
    }
}

async fn review(
    State(injector): State<Arc<Injector>>,
    Json(review): Json<AdmissionReview<DynamicObject>>,
) -> Json<AdmissionReview<DynamicObject>> {
    let response = match review.try_into() {
        Ok(request) => (injector.admit(&request).await)
            .unwrap_or_else(|why| AdmissionResponse::from(&request).deny(why)),
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

impl Injector {
    async fn admit(
        &self,
        request: &AdmissionRequest<DynamicObject>,
    ) -> Result<AdmissionResponse, String> {
        let namespace = request.namespace.as_deref().unwrap_or_default();
        let datasets = controller::datasets(self.client.clone(), Some(namespace));
        let original = json!(request.object);
        let mut pod = original.clone();
        let mut warnings = Vec::new();
        for name in injection::requested(&original)? {
            let stored = datasets.get_opt(&name).await;
            let stored =
                stored.map_err(|error| format!("cannot read the dataset {name}: {error}"))?;
            let dataset =
                stored.map(|stored| ReplicatedDataset::from_value(&json!(stored))).transpose();
            let dataset =
                dataset.map_err(|error| format!("the dataset {name} is not valid: {error:#}"))?;
            if dataset.is_none() {
                warnings
                    .push(format!("the pod will wait until the ReplicatedDataset {name} exists"));
            }
            injection::inject(&mut pod, namespace, &name, dataset.as_ref(), &self.image)?;
        }
        let mut response = AdmissionResponse::from(request);
        response.warnings = Some(warnings);
        response.with_patch(json_patch::diff(&original, &pod)).map_err(|error| error.to_string())
    }
}
