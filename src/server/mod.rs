//! The HTTP API and the embedded viewer.

mod api;
mod auth;
mod viewer;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    http::HeaderValue,
    middleware::{from_fn_with_state, map_response},
    response::Response,
    routing::get,
};
use tokio::{net::TcpListener, task::spawn_blocking, time};
use tokio_util::sync::CancellationToken;

use crate::store::Store;

/// How often the server looks for processes that died with spans open.
const RECOVERY: Duration = Duration::from_secs(2);
/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(2);

const SAFETY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    store: Store,
    auth: Arc<auth::Auth>,
}

impl Server {
    pub fn new(listener: TcpListener, store: Store, token: String) -> Result<Self> {
        let address = listener.local_addr()?;
        Ok(Self {
            listener,
            address,
            store,
            auth: Arc::new(auth::Auth::new(token, address.port())),
        })
    }

    /// The address of one of the viewer's pages.
    pub fn url(&self, path: &str) -> String {
        match self.address.ip().is_unspecified() {
            true => format!("http://localhost:{}{path}", self.address.port()),
            false => format!("http://{}{path}", self.address),
        }
    }

    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let app = Router::new()
            .nest(
                "/api",
                api::routes(self.store.clone())
                    .layer(from_fn_with_state(self.auth.clone(), auth::require_token)),
            )
            .route("/healthz", get("ok"))
            .merge(viewer::routes().layer(from_fn_with_state(self.auth, auth::sign_in)))
            .layer(map_response(add_safety_headers));
        let serving = axum::serve(self.listener, app)
            .with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let upkeep = async {
            while shutdown.run_until_cancelled(time::sleep(RECOVERY)).await.is_some() {
                let store = self.store.clone();
                // A store that is busy or full now is tried again in a moment.
                let _ = spawn_blocking(move || store.recover()).await;
            }
            time::sleep(GRACE).await;
        };
        tokio::select! {
            served = serving => Ok(served?),
            () = upkeep => Ok(()),
        }
    }
}

async fn add_safety_headers(mut response: Response) -> Response {
    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
