//! Waiting for and cancelling helpers. A conversation lists its own.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, State},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{ApiError, App, Query};
use crate::runtime::HelperView;

#[derive(Deserialize, IntoParams)]
pub struct Patience {
    /// Seconds to wait for the helper to end.
    #[serde(default)]
    #[param(required = false)]
    wait: u16,
}

/// Where a helper stands.
#[utoipa::path(get, path = "/api/helpers/{id}", params(Patience), responses((status = OK, body = HelperView)))]
pub async fn get_helper(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(Patience { wait }): Query<Patience>,
) -> Result<Json<HelperView>, ApiError> {
    Ok(Json(app.runtime.wait_helper(&id, Duration::from_secs(wait.into())).await?))
}

/// Cancels a helper and those below it, and answers when they have ended.
#[utoipa::path(post, path = "/api/helpers/{id}/cancel", responses((status = OK, body = HelperView)))]
pub async fn cancel_helper(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Json<HelperView>, ApiError> {
    Ok(Json(app.runtime.cancel_helper(&id).await?))
}
