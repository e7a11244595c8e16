//! What all of Spanloom's HTTP clients share.

use std::time::{Duration, SystemTime};

use reqwest::{ClientBuilder, header::HeaderMap, redirect::Policy};
use url::{Host, Url};

/// A client for one endpoint. It follows no redirect, so credentials and content go nowhere else.
pub fn client_for(url: &Url) -> ClientBuilder {
    let mut builder = ClientBuilder::new()
        .user_agent(concat!("spanloom/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .redirect(Policy::none());
    if url.scheme() == "http" {
        // Loading the system's certificates takes longer than a short run does.
        builder = builder.tls_certs_only([]);
    }
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

/// The address without the parts that can hold a credential.
pub fn public_url(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

/// The wait that a response asks for.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds = |name: &str, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0)).or_else(|| {
        let date = httpdate::parse_http_date(header("retry-after")?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

/// The wait after this many failures in a row: from half a second, doubling up to `longest`,
/// less up to a quarter at random so that helpers do not retry in step.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    let full = Duration::from_millis(250 << failures.min(16)).min(longest);
    full.mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// The innermost cause, which is the one that says what happened.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
