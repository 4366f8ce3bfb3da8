//! Serves products from the pod's own copy of the database. It has no connection and no cache.

use std::env;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use tablecast::{Dataset, Row, View};
use tokio::net::TcpListener;

#[derive(Serialize)]
struct Product {
    id: i64,
    sku: String,
    title: String,
    price: String,
    category: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // In a pod, the copy is loaded before this program starts.
    let catalog = tablecast::open("catalog")?;
    let routes = Router::new()
        .route("/products/{id}", get(by_id))
        .route("/skus/{sku}", get(by_sku))
        .with_state(catalog);
    let address = env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:8080".to_owned());
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}

async fn by_id(State(catalog): State<Dataset>, Path(id): Path<i64>) -> Response {
    respond(catalog.view().and_then(|view| {
        let row = view.table("products")?.get(id)?;
        row.map(|row| product(&view, row)).transpose()
    }))
}

async fn by_sku(State(catalog): State<Dataset>, Path(sku): Path<String>) -> Response {
    respond(catalog.view().and_then(|view| {
        let row = view.table("products")?.index("by_sku")?.get(&sku)?.next();
        row.map(|row| product(&view, row?)).transpose()
    }))
}

/// Both tables are read in one view, so the answer is a state that the database really had.
fn product(view: &View, row: Row<'_>) -> tablecast::Result<Product> {
    let category_id = row.get_by_name::<i32>("category_id")?;
    let category = view.table("categories")?.get(category_id)?;
    Ok(Product {
        id: row.get_by_name::<i64>("id")?,
        sku: row.get_by_name::<String>("sku")?,
        title: row.get_by_name::<String>("title")?,
        price: row.get_by_name::<String>("price")?,
        category: category.map(|row| row.get_by_name::<String>("name")).transpose()?,
    })
}

fn respond(found: tablecast::Result<Option<Product>>) -> Response {
    match found {
        Ok(Some(product)) => Json(product).into_response(),
        Ok(None) => (StatusCode::NOT_FOUND, "no such product").into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
