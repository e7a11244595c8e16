//! The one form that the server's errors take.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::types::{Conflict, NotFound, SetupError};

#[derive(Clone)]
pub struct ApiError(StatusCode, ErrorBody);

#[derive(Clone, Serialize, ToSchema)]
pub struct ErrorBody {
    error: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, ErrorBody { error: message.into() })
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        let status = match () {
            () if error.is::<NotFound>() => StatusCode::NOT_FOUND,
            () if error.is::<SetupError>() => StatusCode::BAD_REQUEST,
            () if error.is::<Conflict>() => StatusCode::CONFLICT,
            () => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{error:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
