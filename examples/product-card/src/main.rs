//! Serves a product's card at `/cards/ID`, built afresh for each request.

mod card;
#[cfg(test)]
mod tests;

use std::env;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tablecast::Dataset;
use tokio::net::TcpListener;

use card::Cards;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let storefront = tablecast::open("storefront")?;
    let cards = Cards::new(&storefront.view()?)?;
    let routes = Router::new().route("/cards/{id}", get(show));
    let address = env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:8080".to_owned());
    let listener = TcpListener::bind(address).await?;
    Ok(axum::serve(listener, routes.with_state(Arc::new((storefront, cards)))).await?)
}

async fn show(State(state): State<Arc<(Dataset, Cards)>>, Path(id): Path<i64>) -> Response {
    let (storefront, cards) = &*state;
    let response = storefront.view().and_then(|view| {
        Ok(match cards.build(&view, id)? {
            Some(card) => Json(card).into_response(),
            None => (StatusCode::NOT_FOUND, "no such product").into_response(),
        })
    });
    response.unwrap_or_else(|error| {
        (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response()
    })
}
