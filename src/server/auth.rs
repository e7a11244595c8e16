//! The operator's token, as a bearer header or as the cookie that the printed link sets, and the
//! narrower tokens, each of which opens only its own routes.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderName, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use url::form_urlencoded;

use super::error::ApiError;
use crate::config::{Environment, Scope};

pub struct Auth {
    /// Hashes compare in constant time, whatever the lengths of what they stand for.
    tokens: [(Scope, blake3::Hash); 3],
    /// Browsers share cookies between a host's ports, so each server needs a name of its own.
    cookie_name: String,
    cookie_value: String,
}

impl Auth {
    pub fn new(token: &str, environment: &Environment, port: u16) -> Self {
        let hash = |scope: Scope| (scope, blake3::hash(scope.token(token, environment).as_bytes()));
        Self {
            tokens: Scope::ALL.map(hash),
            cookie_name: format!("spanloom_{port}"),
            cookie_value: blake3::Hash::from(blake3::derive_key(
                "spanloom viewer cookie",
                token.as_bytes(),
            ))
            .to_string(),
        }
    }

    fn opens(&self, offered: &str, scope: Scope) -> bool {
        let offered = blake3::hash(offered.as_bytes());
        [Scope::Operator, scope].iter().any(|scope| self.tokens.contains(&(*scope, offered)))
    }

    fn admits(&self, request: &Request, scope: Scope) -> bool {
        let values = |name: HeaderName| {
            request.headers().get_all(name).into_iter().filter_map(|value| value.to_str().ok())
        };
        let mut bearers = values(header::AUTHORIZATION).filter_map(|value| value.split_once(' '));
        let mut cookies = values(header::COOKIE)
            .flat_map(|list| list.split(';'))
            .filter_map(|pair| pair.trim().split_once('='));
        bearers.any(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && self.opens(token.trim(), scope)
        }) || cookies.any(|(name, value)| {
            name == self.cookie_name
                && blake3::hash(value.as_bytes()) == blake3::hash(self.cookie_value.as_bytes())
        })
    }
}

pub async fn require_token(
    State((auth, scope)): State<(Arc<Auth>, Scope)>,
    request: Request,
    next: Next,
) -> Response {
    if auth.admits(&request, scope) {
        return next.run(request).await;
    }
    let advice = match scope {
        Scope::Operator => {
            "this needs the token. Open the link that `spanloom serve` printed, or send `Authorization: Bearer TOKEN`."
        }
        Scope::Chat => "this needs the API key that `spanloom token chat` prints.",
        Scope::Ingest => {
            "this needs `Authorization: Bearer TOKEN`, with the token that `spanloom token ingest` prints."
        }
    };
    let error = ApiError::new(StatusCode::UNAUTHORIZED, advice);
    let error = if scope == Scope::Chat { error.for_openai() } else { error.into_response() };
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}

/// Trades `?token=` for the cookie, and redirects so that the token leaves the address bar.
pub async fn sign_in(State(auth): State<Arc<Auth>>, request: Request, next: Next) -> Response {
    let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let (tokens, rest): (Vec<_>, Vec<_>) = query.partition(|(name, _)| name == "token");
    let Some((_, offered)) = tokens.first() else { return next.run(request).await };

    let rest = form_urlencoded::Serializer::new(String::new()).extend_pairs(rest).finish();
    let page = request.uri().path().trim_start_matches(['/', '\\']);
    let redirect = Redirect::to(format!("/{page}?{rest}").trim_end_matches('?'));
    let cookie = format!(
        "{}={}; Path=/; HttpOnly; SameSite=Strict; Max-Age=2592000",
        auth.cookie_name, auth.cookie_value
    );
    (auth.opens(offered, Scope::Operator).then_some([(header::SET_COOKIE, cookie)]), redirect)
        .into_response()
}
