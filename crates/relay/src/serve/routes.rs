//! The HTTP interface.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{self, DefaultBodyLimit, Query, Request},
    http::{StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use serde::Deserialize;
use tablecast::model::Version;
use tablecast_protocol::{
    PodReport, RelayStatus,
    delta::{FrameWriter, Record},
    route,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::credentials::Credentials;
use crate::{feed::Follower, fleet::MAX_PODS, state::State};

/// Keeps proxies from cutting an idle stream, and lets a follower tell silence from a dead relay.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const MAX_REPORT_BYTES: usize = 4 << 10;

type Shared = extract::State<(Arc<State>, Arc<Credentials>)>;

pub(super) fn router(state: Arc<State>, credentials: Arc<Credentials>) -> Router {
    let shared = (state, credentials);
    Router::new()
        .route(route::DELTAS, get(deltas))
        .route(route::PODS, post(report).delete(leave))
        .route_layer(from_fn_with_state(shared.clone(), only_while_capturing))
        .route(route::STATUS, get(status))
        .layer(DefaultBodyLimit::max(MAX_REPORT_BYTES))
        .layer(from_fn_with_state(shared.clone(), only_with_token))
        .with_state(shared)
}

async fn only_with_token(
    extract::State((_, credentials)): Shared,
    request: Request,
    next: Next,
) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION);
    if !credentials
        .admits(authorization.and_then(|value| value.as_bytes().strip_prefix(b"Bearer ")))
    {
        return turn_away(
            StatusCode::UNAUTHORIZED,
            "the token is missing, or is not this dataset's".into(),
        );
    }
    next.run(request).await
}

async fn only_while_capturing(
    extract::State((state, _)): Shared,
    request: Request,
    next: Next,
) -> Response {
    if !state.is_capturing() {
        return turn_away(StatusCode::SERVICE_UNAVAILABLE, "it is not capturing".into());
    }
    next.run(request).await
}

/// Closes the connection, so that the next attempt may reach another relay.
fn turn_away(status: StatusCode, why: String) -> Response {
    (status, [(header::CONNECTION, "close")], why).into_response()
}

async fn status(extract::State((state, _)): Shared) -> Json<RelayStatus> {
    Json(state.status())
}

async fn report(extract::State((state, _)): Shared, Json(report): Json<PodReport>) -> Response {
    if !state.fleet.record(report) {
        return turn_away(
            StatusCode::TOO_MANY_REQUESTS,
            format!("it tracks {MAX_PODS} pods at most"),
        );
    }
    StatusCode::NO_CONTENT.into_response()
}

async fn leave(extract::State((state, _)): Shared, Json(name): Json<String>) -> StatusCode {
    state.fleet.forget(&name);
    StatusCode::NO_CONTENT
}

#[derive(Deserialize)]
struct Cursor {
    after: Version,
}

async fn deltas(
    extract::State((state, credentials)): Shared,
    Query(Cursor { after }): Query<Cursor>,
) -> Response {
    let feed = state.capture().feeds.get(&after.epoch).cloned();
    let Some(follower) = feed.and_then(|feed| feed.follow(after.position)) else {
        return (StatusCode::GONE, Json(*state.newest_snapshot.borrow())).into_response();
    };
    let stream = DeltaStream {
        follower,
        snapshot: state.newest_snapshot.subscribe(),
        token: credentials.token.subscribe(),
        ready: VecDeque::new(),
        announced: None,
        next_heartbeat: Instant::now(),
    };
    let frames = futures::stream::unfold(stream, async |mut stream| {
        Some((Ok::<_, Infallible>(stream.next().await?), stream))
    });
    Body::from_stream(frames).into_response()
}

/// One follower's frames, with the relay's own heartbeats between them.
struct DeltaStream {
    follower: Follower,
    snapshot: watch::Receiver<Option<Version>>,
    token: watch::Receiver<Option<String>>,
    ready: VecDeque<Bytes>,
    announced: Option<Record<'static>>,
    next_heartbeat: Instant,
}

impl DeltaStream {
    async fn next(&mut self) -> Option<Bytes> {
        while self.ready.is_empty() {
            self.token.has_changed().ok().filter(|replaced| !replaced)?;
            self.ready.extend(self.follower.read()?);
            let snapshot = *self.snapshot.borrow_and_update();
            let head = Record::Head { snapshot, caught_up: self.follower.has_caught_up() };
            if self.announced.replace(head) != Some(head) || Instant::now() >= self.next_heartbeat {
                self.ready.push_back(FrameWriter::only(head));
            }
            if self.ready.is_empty() {
                tokio::select! {
                    () = self.follower.changed() => {}
                    _ = self.snapshot.changed() => {}
                    () = sleep_until(self.next_heartbeat) => {}
                }
            }
        }
        self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        self.ready.pop_front()
    }
}
