//! The approvals inbox.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ApiError, App, Input};
use crate::{
    runtime::Ruling,
    types::{Approval, Decider, Decision, SpanId},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    decision: Decision,
    #[serde(default)]
    scope: Scope,
}

/// What an `allow` covers: this call, or every call of its tool in the conversation.
#[derive(Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    Call,
    Conversation,
}

#[derive(Serialize, ToSchema)]
pub struct Decided {
    id: SpanId,
    decision: Decision,
}

/// The tool calls that wait for a decision, in all of this server's conversations, oldest first.
#[utoipa::path(get, path = "/api/approvals", responses((status = OK, body = Vec<Approval>)))]
pub async fn list_approvals(State(app): State<App>) -> Json<Vec<Approval>> {
    Json(app.runtime.approvals())
}

/// Allows or denies a call.
#[utoipa::path(post, path = "/api/approvals/{id}", request_body = Answer, responses((status = OK, body = Decided)))]
pub async fn decide_approval(
    State(app): State<App>,
    Path(id): Path<String>,
    Input(Answer { decision, scope }): Input<Answer>,
) -> Result<Json<Decided>, ApiError> {
    if scope == Scope::Conversation && decision == Decision::Deny {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "the scope conversation goes only with allow.",
        ));
    }
    let ruling =
        Ruling { decision, by: Decider::Api, for_conversation: scope == Scope::Conversation };
    Ok(Json(Decided { id: app.runtime.decide(&id, ruling)?, decision }))
}
