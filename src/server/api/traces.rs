//! Reading traces, and stopping or resuming their requests.

use axum::{
    Json,
    extract::{Path, State},
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    ApiError, App, LONGEST_PAGE, Query,
    conversations::{Accepted, Stopped},
    time,
};
use crate::{
    analysis::{self, Findings, Outline, StepDetail, Tree},
    runtime::Resumer,
    store::TraceFilter,
    types::{Origin, RunStatus, TraceSummary},
};

/// Spans, of the traces whose findings a page of the list waits for.
const COUNTED_AT_ONCE: u32 = 3000;

#[derive(Deserialize, IntoParams)]
pub struct Page {
    /// 50 by default, and at most 1,000.
    limit: Option<u32>,
    /// Start after this trace.
    before: Option<String>,
    #[param(inline)]
    status: Option<RunStatus>,
    #[param(inline)]
    origin: Option<Origin>,
    /// RFC 3339, a date, or a span of time such as 7d.
    since: Option<String>,
    /// Only those whose findings are known to have a warning.
    #[serde(default)]
    warnings: bool,
}

/// The traces, newest first.
#[utoipa::path(get, path = "/api/traces", params(Page), responses((status = OK, body = Vec<TraceSummary>)))]
pub async fn list_traces(
    State(app): State<App>,
    Query(page): Query<Page>,
) -> Result<Response, ApiError> {
    let store = app.runtime.store().clone();
    app.query(move |reader| {
        let before = page.before.map(|prefix| reader.find_trace(&prefix)).transpose()?;
        let filter = TraceFilter {
            before,
            since: time(page.since)?,
            status: page.status,
            origin: page.origin,
            has_warnings: page.warnings,
            is_uncounted: false,
        };
        let mut traces = reader.traces(page.limit.unwrap_or(50).min(LONGEST_PAGE), &filter)?;
        // The server counts the others' when it is idle.
        let mut spans = 0;
        for trace in traces.iter_mut().filter(|trace| trace.warnings.is_none()) {
            spans += trace.span_count;
            if spans < COUNTED_AT_ONCE {
                // One that is damaged must not hide the others.
                let _ = analysis::count_warnings(&store, trace);
            }
        }
        Ok(traces)
    })
    .await
}

/// A trace's call tree.
#[utoipa::path(get, path = "/api/traces/{id}", responses((status = OK, body = Tree)))]
pub async fn get_trace(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    let json = app.read(move |reader| analysis::tree_json(reader, reader.find_trace(&id)?)).await?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

/// The same in fewer bytes, and without the findings.
#[utoipa::path(get, path = "/api/traces/{id}/outline", responses((status = OK, body = Outline)))]
pub async fn get_outline(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    app.query(move |reader| analysis::outline(reader, reader.find_trace(&id)?)).await
}

/// What deserves a look in a trace, and whether the answer's statements have sources.
#[utoipa::path(get, path = "/api/traces/{id}/findings", responses((status = OK, body = Findings)))]
pub async fn get_findings(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    app.query(move |reader| analysis::findings(reader, reader.find_trace(&id)?)).await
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
