//! A conversation's events as they happen.

use axum::{
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{Response, sse},
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{ApiError, App, Query};
use crate::{server::event_stream, types::Event};

#[derive(Deserialize, IntoParams)]
pub struct After {
    /// As `Last-Event-ID`, which wins, for clients that cannot send that header at first.
    after: Option<i64>,
}

/// Server-sent events: the kept ones behind `Last-Event-ID`, the approvals that wait, then all that happens.
#[utoipa::path(
    get,
    path = "/api/conversations/{id}/events",
    params(After, ("Last-Event-ID" = Option<i64>, Header)),
    responses((status = OK, body = Event, content_type = "text/event-stream"))
)]
pub async fn follow_events(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(query): Query<After>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let bad = || ApiError::new(StatusCode::BAD_REQUEST, "Last-Event-ID is not the id of an event.");
    let header = headers.get("last-event-id").filter(|value| !value.is_empty());
    let last =
        header.map(|value| value.to_str().ok().and_then(|text| text.parse().ok()).ok_or_else(bad));
    let after = last.transpose()?.or(query.after).unwrap_or_default();

    let follower = app.runtime.follow(app.runtime.find_conversation(&id).await?, after).await?;
    let events = stream::unfold(follower, async |mut follower| {
        let event = follower.next().await?;
        let frame = event
            .id
            .map_or_else(sse::Event::default, |id| sse::Event::default().id(id.to_string()));
        Some((frame.json_data(event), follower))
    });
    // Some proxies hold back the headers until the first bytes.
    let opening = stream::iter([Ok(sse::Event::default().comment("open"))]);
    Ok(event_stream(opening.chain(events).take_until(app.shutdown.cancelled_owned())))
}
