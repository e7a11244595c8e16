//! The routes under `/api`, and their OpenAPI description. Each calls the runtime or analysis.

mod approvals;
mod conversations;
mod events;
mod helpers;
mod inquiry;
mod ledger;
mod overview;
mod traces;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request},
    http::{StatusCode, header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;
use utoipa::openapi::{
    ContentBuilder, InfoBuilder, OpenApiBuilder, Ref, ResponseBuilder,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

#[cfg(test)]
pub use self::{ledger::Undone, overview::ServerStatus};
use super::error::{ApiError, ErrorBody};
use crate::{
    analysis,
    runtime::Runtime,
    store::{Reader, WriteFilter},
    types::{SetupError, parse_time},
};

const LARGEST_BODY: usize = 2 << 20;
const LONGEST_PAGE: u32 = 1000;

#[derive(Clone)]
pub struct App {
    pub runtime: Runtime,
    /// Ends the answers that would otherwise never end.
    pub shutdown: CancellationToken,
}

pub fn routes(app: App) -> Router {
    let info = InfoBuilder::new().title("Spanloom").version(env!("CARGO_PKG_VERSION"));
    let token = [SecurityRequirement::new("token", Vec::<String>::new())];
    let (router, mut description) =
        OpenApiRouter::with_openapi(OpenApiBuilder::new().info(info).security(Some(token)).build())
            .routes(routes!(conversations::list_conversations, conversations::create_conversation))
            .routes(routes!(conversations::get_conversation))
            .routes(routes!(conversations::send_message))
            .routes(routes!(conversations::stop_conversation))
            .routes(routes!(events::follow_events))
            .routes(routes!(helpers::get_helper))
            .routes(routes!(helpers::cancel_helper))
            .routes(routes!(approvals::list_approvals))
            .routes(routes!(approvals::decide_approval))
            .routes(routes!(traces::list_traces))
            .routes(routes!(traces::get_trace))
            .routes(routes!(traces::get_span))
            .routes(routes!(traces::stop_request))
            .routes(routes!(traces::resume_request))
            .routes(routes!(inquiry::blame))
            .routes(routes!(inquiry::search))
            .routes(routes!(inquiry::fork))
            .routes(routes!(inquiry::diff))
            .routes(routes!(inquiry::report))
            .routes(routes!(traces::get_outline))
            .routes(routes!(traces::get_findings))
            .routes(routes!(ledger::list_writes))
            .routes(routes!(ledger::get_write))
            .routes(routes!(ledger::get_lines))
            .routes(routes!(ledger::verify_ledger))
            .routes(routes!(ledger::undo))
            .routes(routes!(overview::get_status))
            .routes(routes!(overview::get_usage))
            .split_for_parts();

    let components = description.components.get_or_insert_default();
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.schemas.insert("Error".into(), <ErrorBody as utoipa::PartialSchema>::schema());
    let error = ContentBuilder::new().schema(Some(Ref::from_schema_name("Error"))).build();
    let error = ResponseBuilder::new()
        .description("Why it failed")
        .content("application/json", error)
        .build();
    for path in description.paths.paths.values_mut() {
        for operation in path.get.iter_mut().chain(&mut path.post) {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    let description = description.to_json().expect("it is plain data");

    router
        .route("/api/openapi.json", get(([(CONTENT_TYPE, "application/json")], description)))
        .route(
            "/api/{*rest}",
            axum::routing::any(ApiError::new(StatusCode::NOT_FOUND, "there is no such route.")),
        )
        .method_not_allowed_fallback(ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this route takes another method.",
        ))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(app)
}

impl App {
    /// Runs a query, and encodes its answer, off the threads that serve.
    async fn query<T: Serialize>(
        &self,
        query: impl FnOnce(&Reader) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<Response, ApiError> {
        self.read(|reader| Ok(Json(query(reader)?).into_response())).await
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Reader) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        // What a client has just sent or heard of must be there. A record that cannot be written can still be read.
        let (_, store) = (self.runtime.commit().await, self.runtime.store().clone());
        let read = move || {
            let _ = analysis::settle(&store);
            query(&store.reader()?)
        };
        Ok(tokio::task::spawn_blocking(read).await.map_err(anyhow::Error::from)??)
    }
}

fn time(text: Option<String>) -> anyhow::Result<Option<i64>> {
    Ok(text
        .map(|it| parse_time(&it).map_err(|cause| SetupError(format!("{it:?}: {cause}."))))
        .transpose()?)
}

fn among(
    reader: &Reader,
    trace: Option<String>,
    helper: Option<String>,
) -> anyhow::Result<WriteFilter> {
    analysis::among(reader, trace.map(|id| reader.find_trace(&id)).transpose()?, helper)
}

/// A JSON body, whatever its `Content-Type` says. An empty one counts as `{}`.
pub struct Input<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Input<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let body = Bytes::from_request(request, state).await.map_err(|refusal| {
            match refusal.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(
                    status,
                    format!("the body is larger than this route takes: {} MiB, or 32 MiB from a chat client.", LARGEST_BODY >> 20),
                ),
                status => ApiError::new(status, refusal.body_text()),
            }
        })?;
        let bad =
            |cause: String| ApiError::new(StatusCode::BAD_REQUEST, format!("the body: {cause}."));
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&body);
        if malformed {
            return Err(bad("it is not UTF-8".into()));
        }
        let json =
            Json::<T>::from_bytes(if text.trim().is_empty() { b"{}" } else { text.as_bytes() });
        json.map(|Json(value)| Self(value)).map_err(|refusal| bad(crate::net::root_cause(&refusal)))
    }
}

/// The query string, refused in the form that all errors have.
struct Query<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|refusal| ApiError::new(refusal.status(), refusal.body_text()))
    }
}
