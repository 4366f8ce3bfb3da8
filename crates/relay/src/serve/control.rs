//! How the operator, which has no keys to the bucket, sets and lifts pins.

use axum::{
    Json, extract,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tablecast::model::Version;
use tablecast_history::{Error, Pin};

use super::routes::Shared;

pub(super) async fn set_pin(
    extract::State((state, _)): Shared,
    Json(version): Json<Option<Version>>,
) -> Response {
    let pin = version.map(|version| Pin { version, is_declared: true });
    answer(state.pins.refresh_after(async move |history| history.set_pin(pin).await).await)
}

pub(super) async fn release_hold(
    extract::State((state, _)): Shared,
    Json(version): Json<Version>,
) -> Response {
    let release = state.pins.refresh_after(async move |history| {
        // A later hold is not the one that the person has seen.
        let is_meant = history.pins().await?.hold.is_some_and(|hold| hold.version == version);
        if is_meant { history.release_hold().await } else { Ok(()) }
    });
    answer(release.await)
}

fn answer(outcome: Result<(), Error>) -> Response {
    match outcome {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(error @ Error::NoSuchVersion(_)) => {
            (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()).into_response()
        }
        Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
    }
}
