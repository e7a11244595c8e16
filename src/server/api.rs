//! The routes under `/api`. Each is one library call.

use anyhow::Result;
use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    analysis,
    store::{Reader, Store},
    types::{NotFound, SetupError},
};

const LONGEST_PAGE: u32 = 1000;

pub fn routes(store: Store) -> Router {
    Router::new()
        .route("/traces", get(traces))
        .route("/traces/{trace}", get(trace))
        .route("/traces/{trace}/spans/{span}", get(span))
        .fallback(async || error_response(StatusCode::NOT_FOUND, "there is no such route."))
        .with_state(store)
}

#[derive(Deserialize)]
struct Page {
    limit: Option<u32>,
    before: Option<String>,
}

async fn traces(State(store): State<Store>, Query(page): Query<Page>) -> Response {
    answer(store, move |reader| {
        let before = page.before.map(|prefix| reader.find_trace(&prefix)).transpose()?;
        reader.traces(page.limit.unwrap_or(50).min(LONGEST_PAGE), before)
    })
    .await
}

async fn trace(State(store): State<Store>, Path(trace): Path<String>) -> Response {
    answer(store, move |reader| analysis::tree(reader, reader.find_trace(&trace)?)).await
}

async fn span(State(store): State<Store>, Path((trace, span)): Path<(String, String)>) -> Response {
    answer(store, move |reader| {
        let trace_id = reader.find_trace(&trace)?;
        analysis::detail(reader, trace_id, reader.find_span(trace_id, &span)?)
    })
    .await
}

/// Runs a query, and encodes its answer, off the threads that serve.
async fn answer<T: Serialize>(
    store: Store,
    query: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
) -> Response {
    let run = move || Ok(Json(query(&store.reader()?)?).into_response());
    let answered: Result<Response> =
        tokio::task::spawn_blocking(run).await.unwrap_or_else(|panic| Err(panic.into()));
    answered.unwrap_or_else(|error| {
        let status = match () {
            () if error.is::<NotFound>() => StatusCode::NOT_FOUND,
            () if error.is::<SetupError>() => StatusCode::BAD_REQUEST,
            () => StatusCode::INTERNAL_SERVER_ERROR,
        };
        error_response(status, &format!("{error:#}"))
    })
}

pub fn error_response(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": message}))).into_response()
}
