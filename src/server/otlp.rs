//! OTLP/HTTP in.

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State, rejection::BytesRejection},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use serde::Serialize;
use tokio::task::spawn_blocking;

use crate::{
    otlp::{
        self, Receipt,
        decode::{self, TooLarge},
    },
    store::Store,
};

/// Before and after unpacking. It is the limit that the specification recommends.
const LARGEST_BODY: usize = 64 << 20;
/// Room for a Collector's batch of 8,192 spans with 75 attributes each.
const MOST_VALUES: usize = 4_000_000;

/// `google.rpc.Status`, the body of a refusal.
#[derive(Message, Serialize)]
struct Status {
    #[prost(string, tag = 2)]
    message: String,
}

type Refusal = (StatusCode, String);

pub fn routes(store: Store) -> Router {
    let traces = post(receive).layer(DefaultBodyLimit::max(LARGEST_BODY));
    Router::new().route("/v1/traces", traces).with_state(store)
}

async fn receive(
    State(store): State<Store>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Response {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()?.parse().ok());
    let is_json = match kind.as_ref().map(|kind: &mime::Mime| kind.subtype().as_str()) {
        Some("json") => true,
        Some("x-protobuf" | "protobuf") => false,
        _ => {
            let message = "send application/x-protobuf or application/json".into();
            return answer(StatusCode::UNSUPPORTED_MEDIA_TYPE, &Status { message }, true);
        }
    };
    let stored = async {
        let body = body.map_err(|refusal| match refusal.status() {
            StatusCode::PAYLOAD_TOO_LARGE => unreadable(TooLarge::Bytes(LARGEST_BODY).into()),
            status => (status, refusal.body_text()),
        })?;
        let stored = spawn_blocking(move || store_body(&store, body, is_json)).await;
        stored.unwrap_or_else(|error| Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())))
    };
    match stored.await {
        Ok(receipt) => match receipt.complaint() {
            None if is_json => axum::Json(serde_json::Map::new()).into_response(),
            complaint => {
                let rejected_spans = (receipt.invalid + receipt.left_out) as i64;
                let partial_success = complaint.map(|error_message| ExportTracePartialSuccess {
                    rejected_spans,
                    error_message,
                });
                answer(StatusCode::OK, &ExportTraceServiceResponse { partial_success }, is_json)
            }
        },
        Err((status, message)) => answer(status, &Status { message }, is_json),
    }
}

fn store_body(store: &Store, body: Bytes, is_json: bool) -> Result<Receipt, Refusal> {
    let read = if is_json { decode::json } else { decode::protobuf };
    let batches =
        decode::unpack(body.into(), LARGEST_BODY).and_then(|body| read(&body, MOST_VALUES));
    // Of all the statuses for a fault of the server's, senders try again only after this one.
    otlp::receive(store, batches.map_err(unreadable)?, None).map_err(|error| {
        (StatusCode::SERVICE_UNAVAILABLE, format!("the spans cannot be stored now: {error:#}"))
    })
}

fn unreadable(error: anyhow::Error) -> Refusal {
    let is_large = error.is::<TooLarge>();
    let status = if is_large { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST };
    (status, format!("the body: {error:#}"))
}

fn answer(status: StatusCode, body: &(impl Message + Serialize), is_json: bool) -> Response {
    match is_json {
        true => (status, axum::Json(body)).into_response(),
        false => (status, [(header::CONTENT_TYPE, "application/x-protobuf")], body.encode_to_vec())
            .into_response(),
    }
}
