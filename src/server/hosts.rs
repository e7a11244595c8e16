//! Which `Host` and `Origin` a request may name, so that other sites cannot use the operator's browser.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use url::{Host, Url};

use super::error::ApiError;
use crate::{config, types::text::summarise};

pub struct Hosts {
    /// Each with the port that it names, if it does.
    allowed: Vec<(Host, Option<u16>)>,
    public: Option<Url>,
}

impl Hosts {
    pub fn new(server: &config::Server) -> Self {
        Self { allowed: server.allowed_hosts.clone(), public: server.public_url.clone() }
    }

    /// An address is always safe: only a name can be pointed at this machine by someone else.
    fn admits_host(&self, host: &Host, port: Option<u16>) -> bool {
        let is_public =
            self.public.as_ref().and_then(Url::host).is_some_and(|public| public == *host);
        let is_listed = self
            .allowed
            .iter()
            .any(|it| it.0 == *host && it.1.is_none_or(|only| Some(only) == port));
        is_public || is_listed || !matches!(host, Host::Domain(name) if name != "localhost")
    }

    /// Browsers send a host's cookies from all its ports, so the port has to match too.
    fn admits_origin(&self, origin: &Url, own: &(Host, Option<u16>)) -> bool {
        let Some(host) = origin.host() else { return false };
        let is = |other: &(Host, Option<u16>)| {
            host == other.0
                && (other.1 == origin.port() || other.1 == origin.port_or_known_default())
        };
        let is_public =
            self.public.as_ref().is_some_and(|public| public.origin() == origin.origin());
        is_public || is(own) || self.allowed.iter().any(is)
    }

    fn check(&self, request: &Request) -> Result<(), String> {
        let text = |name| {
            request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        let named = text(header::HOST).unwrap_or_default();
        let host =
            config::host_and_port(&named).filter(|(host, port)| self.admits_host(host, *port));
        let host = host.ok_or_else(|| format!("the host {:?}", summarise(&named, 100)))?;
        match text(header::ORIGIN) {
            Some(origin)
                if !Url::parse(&origin).is_ok_and(|url| self.admits_origin(&url, &host)) =>
            {
                Err(format!("the origin {:?}", summarise(&origin, 100)))
            }
            _ => Ok(()),
        }
    }
}

pub async fn check(State(hosts): State<Arc<Hosts>>, request: Request, next: Next) -> Response {
    match hosts.check(&request) {
        Ok(()) => next.run(request).await,
        Err(what) => {
            let advice = "If it is yours, name it in server.allowed_hosts or server.public_url in the config";
            ApiError::new(StatusCode::FORBIDDEN, format!("{what} is not allowed. {advice}."))
                .into_response()
        }
    }
}
