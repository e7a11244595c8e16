//! Looking into traces: blame, search, forks, comparisons and post-mortems.

use axum::{
    Json,
    extract::{Path, State},
    http::{
        StatusCode,
        header::{CONTENT_DISPOSITION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{ApiError, App, Input, LONGEST_PAGE, Query, among, time};
use crate::{
    analysis::{self, Blame, Comparison, Form, Found},
    runtime::{Correction, Fork},
    store::{Filter, Reader, WriteFilter},
    types::{ConversationId, TraceId, format::short},
};

#[derive(Deserialize, IntoParams)]
pub struct Selection {
    text: String,
    /// Start from this step instead of the final answer.
    at: Option<String>,
}

/// Where some text came from.
#[utoipa::path(get, path = "/api/traces/{id}/blame", params(Selection), responses((status = OK, body = Blame)))]
pub async fn blame(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(Selection { text, at }): Query<Selection>,
) -> Result<Response, ApiError> {
    app.query(move |reader| {
        let trace_id = reader.find_trace(&id)?;
        analysis::blame(
            reader,
            trace_id,
            at.map(|span| reader.find_span(trace_id, &span)).transpose()?,
            &text,
        )
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Words and values, all of which a step must have. Words in quotes must stand together.
    #[serde(default)]
    q: String,
    trace: Option<String>,
    status: Option<String>,
    /// A helper's id. The helpers below it count too.
    helper: Option<String>,
    agent: Option<String>,
    tool: Option<String>,
    model: Option<String>,
    /// RFC 3339, a date, or a span of time such as 7d.
    since: Option<String>,
    until: Option<String>,
    /// 50 by default, and at most 1,000.
    limit: Option<u32>,
    /// Start after this step, given as TRACE/SPAN.
    before: Option<String>,
}

/// The steps of all traces that match, newest first.
#[utoipa::path(get, path = "/api/search", params(Search), responses((status = OK, body = Vec<Found>)))]
pub async fn search(
    State(app): State<App>,
    Query(search): Query<Search>,
) -> Result<Response, ApiError> {
    let Search { q, trace, status, helper, agent, tool, model, since, until, limit, before } =
        search;
    let store = app.runtime.store().clone();
    app.query(move |reader| {
        let WriteFilter { trace, helpers, .. } = among(reader, trace, helper)?;
        let before = before.map(|step| reader.find_step(&step)).transpose()?;
        let filter = Filter {
            trace,
            status,
            helpers,
            agent,
            tool,
            model,
            since: time(since)?,
            until: time(until)?,
            before,
        };
        analysis::search(&store, &q, &filter, limit.unwrap_or(50).clamp(1, LONGEST_PAGE) as usize)
    })
    .await
}

/// With none of these, the step is run again as it was.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkBody {
    /// The tool result, summary or answer that the step should have had.
    output: Option<String>,
    /// Words of the step's output, task or arguments, and what should stand in their place.
    replace: Option<[String; 2]>,
    /// Another task for the step's helper, or another message for the main agent.
    task: Option<String>,
    /// Another model for the step's agent: an entry of `[models]`.
    model: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Forked {
    trace_id: TraceId,
    /// The fork's own, whose events tell how it goes.
    conversation_id: ConversationId,
}

/// Starts a fork at a step, and answers at once. The trace must have run in this server's workspace, or in none.
#[utoipa::path(post, path = "/api/traces/{id}/spans/{span}/fork", request_body = ForkBody, responses((status = OK, body = Forked)))]
pub async fn fork(
    State(app): State<App>,
    Path((id, span)): Path<(String, String)>,
    Input(body): Input<ForkBody>,
) -> Result<Json<Forked>, ApiError> {
    let replace = body.replace.map(|[old, new]| Correction::Replace { old, new });
    let mut changes =
        [body.output.map(Correction::Output), body.task.map(Correction::Task), replace]
            .into_iter()
            .flatten();
    let change = changes.next();
    if changes.next().is_some() {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "give only one of output, replace and task.",
        ));
    }
    let (_, trace_id) = app.runtime.find_request(&id).await?;
    let span_id = app.runtime.store().read(move |reader| reader.find_span(trace_id, &span)).await?;
    let fork = Fork {
        trace_id,
        span_id,
        change,
        model: body.model,
        is_operator: false,
        attended: true,
        allow: Vec::new(),
    };
    let conversation_id = app.runtime.new_conversation().await?;
    let trace_id = app.runtime.fork(conversation_id, fork).await?.trace_id;
    app.runtime.commit().await?;
    Ok(Json(Forked { trace_id, conversation_id }))
}

/// Two runs side by side.
#[utoipa::path(get, path = "/api/traces/{id}/diff/{other}", responses((status = OK, body = Comparison)))]
pub async fn diff(
    State(app): State<App>,
    Path((id, other)): Path<(String, String)>,
) -> Result<Response, ApiError> {
    app.query(move |reader| {
        analysis::diff(reader, reader.find_trace(&id)?, reader.find_trace(&other)?)
    })
    .await
}

#[derive(Deserialize, IntoParams)]
pub struct Report {
    /// `markdown`, which is the default, or `html`.
    #[serde(default)]
    #[param(inline)]
    format: Form,
    /// Text of the answer to blame, besides what the findings name.
    blame: Option<String>,
}

/// A post-mortem, as a file to save.
#[utoipa::path(get, path = "/api/traces/{id}/report", params(Report), responses((status = OK, body = String)))]
pub async fn report(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(Report { format, blame }): Query<Report>,
) -> Result<Response, ApiError> {
    let write = move |reader: &Reader| {
        let trace_id = reader.find_trace(&id)?;
        Ok((trace_id, analysis::postmortem(reader, trace_id, blame.as_slice(), format)?))
    };
    let (trace_id, report) = app.read(write).await?;
    let (kind, extension) = match format {
        Form::Markdown => ("text/markdown; charset=utf-8", "md"),
        Form::Html => ("text/html; charset=utf-8", "html"),
    };
    let name = format!("attachment; filename=\"post-mortem-{}.{extension}\"", short(trace_id));
    Ok(([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, &name)], report).into_response())
}
