//! Reading traces, and stopping or resuming their requests.

use axum::{
    Json,
    extract::{Path, State},
    response::Response,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    ApiError, App, LONGEST_PAGE, Query,
    conversations::{Accepted, Stopped},
};
use crate::{
    analysis::{self, StepDetail, Tree},
    runtime::Resumer,
    types::TraceSummary,
};

#[derive(Deserialize, IntoParams)]
pub struct Page {
    /// 50 by default, and at most 1,000.
    limit: Option<u32>,
    /// Start after this trace.
    before: Option<String>,
}

/// The traces, newest first.
#[utoipa::path(get, path = "/api/traces", params(Page), responses((status = OK, body = Vec<TraceSummary>)))]
pub async fn list_traces(
    State(app): State<App>,
    Query(page): Query<Page>,
) -> Result<Response, ApiError> {
    app.query(move |reader| {
        let before = page.before.map(|prefix| reader.find_trace(&prefix)).transpose()?;
        reader.traces(page.limit.unwrap_or(50).min(LONGEST_PAGE), before)
    })
    .await
}

/// A trace's call tree.
#[utoipa::path(get, path = "/api/traces/{id}", responses((status = OK, body = Tree)))]
pub async fn get_trace(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    app.query(move |reader| analysis::tree(reader, reader.find_trace(&id)?)).await
}

/// One step with its inputs and output.
#[utoipa::path(get, path = "/api/traces/{id}/spans/{span}", responses((status = OK, body = StepDetail)))]
pub async fn get_span(
    State(app): State<App>,
    Path((id, span)): Path<(String, String)>,
) -> Result<Response, ApiError> {
    app.query(move |reader| {
        let trace_id = reader.find_trace(&id)?;
        analysis::detail(reader, trace_id, reader.find_span(trace_id, &span)?)
    })
    .await
}

/// Stops a request, with its helpers, and answers when it has ended.
#[utoipa::path(post, path = "/api/traces/{id}/cancel", responses((status = OK, body = Stopped)))]
pub async fn stop_request(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Json<Stopped>, ApiError> {
    let (conversation, trace_id) = app.runtime.find_request(&id).await?;
    Ok(Json(Stopped { stopped: app.runtime.stop(conversation, Some(trace_id)).await? }))
}

/// Goes on with an interrupted request. It must have run in this server's workspace, or in none.
#[utoipa::path(post, path = "/api/traces/{id}/resume", responses((status = OK, body = Accepted)))]
pub async fn resume_request(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Json<Accepted>, ApiError> {
    let (_, trace_id) = app.runtime.find_request(&id).await?;
    app.runtime.resume(trace_id, Resumer::Client).await?;
    Ok(Json(Accepted { trace_id }))
}
