//! The HTTP API and the embedded viewer.

mod api;
mod auth;
mod error;
mod hosts;
mod openai;
mod otlp;
mod viewer;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    http::{HeaderMap, HeaderValue},
    middleware::{from_fn_with_state, map_response},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
    routing::get,
    serve::ListenerExt,
};
use futures_util::Stream;
use tokio::{net::TcpListener, time};
use tokio_util::sync::CancellationToken;

use crate::{
    config::{Environment, Scope},
    runtime::Runtime,
    types::SpanLink,
};

/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(2);

const SAFETY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub struct Server {
    listener: TcpListener,

    runtime: Runtime,
    auth: Arc<auth::Auth>,
}

impl Server {
    pub fn new(
        listener: TcpListener,
        runtime: Runtime,
        token: &str,
        environment: &Environment,
    ) -> Result<Self> {
        let address = listener.local_addr()?;
        runtime.viewer().serve_at(address);
        Ok(Self {
            listener,
            runtime,
            auth: Arc::new(auth::Auth::new(token, environment, address.port())),
        })
    }

    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let hosts = Arc::new(hosts::Hosts::new(&self.runtime.config().server));
        let app = api::App { runtime: self.runtime, shutdown: shutdown.clone() };
        let only_for = |scope: Scope, routes: Router| {
            routes.route_layer(from_fn_with_state((self.auth.clone(), scope), auth::require_token))
        };
        let app = Router::new()
            .merge(only_for(Scope::Ingest, otlp::routes(app.runtime.store().clone())))
            .merge(only_for(Scope::Chat, openai::routes(app.clone())))
            .merge(only_for(Scope::Operator, api::routes(app)))
            .merge(viewer::routes().layer(from_fn_with_state(self.auth, auth::sign_in)))
            .layer(from_fn_with_state(hosts, hosts::check))
            .route("/healthz", get("ok"))
            .layer(map_response(add_safety_headers));
        // Without this, a streamed word can wait for the acknowledgement of the one before.
        let listener = self.listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let serving =
            axum::serve(listener, app).with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let grace = async {
            shutdown.cancelled().await;
            time::sleep(GRACE).await;
        };
        tokio::select! {
            served = serving => Ok(served?),
            () = grace => Ok(()),
        }
    }
}

async fn add_safety_headers(mut response: Response) -> Response {
    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn event_stream(
    events: impl Stream<Item = Result<Event, axum::Error>> + Send + 'static,
) -> Response {
    let events = Sse::new(events);
    // Without this header, nginx would hold them back.
    ([("x-accel-buffering", "no")], events.keep_alive(KeepAlive::default())).into_response()
}

/// The caller's span, if it names one.
fn parent_span(headers: &HeaderMap) -> Option<SpanLink> {
    SpanLink::from_traceparent(headers.get("traceparent")?.to_str().ok()?)
}
