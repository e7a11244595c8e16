//! `web_fetch` and `web_search`.

mod address;
mod page;

use std::{error::Error, sync::Arc};

use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use reqwest::{
    Client, ClientBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, LOCATION},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::OnceCell, task::spawn_blocking};
use url::{Host, Url};

use self::address::{Guard, NotPublic};
use super::{ToolError, parse_arguments, spec};
use crate::{
    config, net,
    types::{Body, Role, ToolSpec, text},
};

const LARGEST_BODY: usize = 5 << 20;
const MOST_REDIRECTS: usize = 10;
const MOST_RESULTS: usize = 10;

pub struct Web {
    guard: Guard,
    search_url: Option<Url>,
    /// Each is built at its first use.
    http: OnceCell<Client>,
    https: OnceCell<Client>,
    search: OnceCell<Client>,
}

impl Web {
    pub fn new(config: &config::Web) -> Self {
        Self {
            guard: Guard(config.allow_private.as_slice().into()),
            search_url: config.search_url.clone(),
            http: OnceCell::new(),
            https: OnceCell::new(),
            search: OnceCell::new(),
        }
    }

    pub fn fetch_spec() -> ToolSpec {
        spec("web_fetch", "Read a web page.", json!({"url": {"type": "string"}}), &["url"])
    }

    pub fn search_spec() -> ToolSpec {
        spec("web_search", "Search the web.", json!({"query": {"type": "string"}}), &["query"])
    }

    /// The address that a call of `web_fetch` asks for.
    pub fn address(arguments: &Value) -> Result<Url, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            url: String,
        }
        fetchable(Url::parse(&parse_arguments::<Arguments>(arguments.clone())?.url))
    }

    /// `may_follow` says whether a redirect may lead to another host.
    pub async fn fetch(
        &self,
        mut url: Url,
        may_follow: impl Fn(&str) -> bool,
    ) -> Result<Body, ToolError> {
        let asked = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let response = self.get(&url).await?;
            let location = header(&response, LOCATION);
            let Some(next) = location.filter(|_| response.status().is_redirection()) else {
                return read(response, url != asked).await;
            };
            url = fetchable(url.join(&next))
                .map_err(|_| ToolError::Failed(format!("it redirects to {next}")))?;
            if url.host() != asked.host() && !may_follow(url.host_str().unwrap_or_default()) {
                let cause = format!("it redirects to {url}, on another host");
                return Err(ToolError::Failed(format!("{cause}. Fetch that in a call of its own")));
            }
        }
        Err(ToolError::Failed(format!("it redirects more than {MOST_REDIRECTS} times")))
    }

    async fn get(&self, url: &Url) -> Result<Response, ToolError> {
        let checked = match url.host() {
            Some(Host::Ipv4(address)) => self.guard.check(&address.to_string(), address.into()),
            Some(Host::Ipv6(address)) => self.guard.check(&address.to_string(), address.into()),
            _ => Ok(()),
        };
        checked.map_err(|refusal| ToolError::Denied(refusal.to_string()))?;
        // A proxy would resolve the name itself, past the guard.
        let builder = || net::client_for(url).no_proxy().dns_resolver(Arc::new(self.guard.clone()));
        let cell = if url.scheme() == "https" { &self.https } else { &self.http };
        let request = client(cell, builder).await?.get(url.clone());
        let request = request.header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.5");
        request.send().await.map_err(failure)
    }

    pub async fn search(&self, arguments: Value) -> Result<Body, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            query: String,
        }
        let Arguments { query } = parse_arguments(arguments)?;
        if query.trim().is_empty() {
            return Err(ToolError::Arguments("query is empty".into()));
        }
        let mut url = self.search_url.clone().expect("it is offered only with a server");
        let base = url.path().trim_end_matches('/').trim_end_matches("/search");
        url.set_path(&format!("{base}/search"));
        url.query_pairs_mut().append_pair("q", &query).append_pair("format", "json");
        let request = client(&self.search, || net::client_for(&url)).await?.get(url.clone());
        let response = request.send().await.map_err(failure)?;
        let fault =
            |cause: String| ToolError::Failed(format!("the server at web.search_url {cause}"));
        match response.status() {
            StatusCode::OK => {}
            StatusCode::FORBIDDEN => {
                return Err(fault(
                    "refuses JSON. The user can add json to its search.formats".into(),
                ));
            }
            status => return Err(fault(format!("answered {status}"))),
        }
        let found: Found = serde_json::from_slice(&content(response).await?.0)
            .map_err(|error| fault(format!("does not answer as SearXNG does: {error}")))?;
        found.body().map_err(fault)
    }
}

/// SearXNG's answer.
#[derive(Deserialize)]
struct Found {
    results: Vec<Hit>,
    #[serde(default)]
    unresponsive_engines: Vec<Value>,
}

#[derive(Deserialize)]
struct Hit {
    url: Option<String>,
    title: Option<String>,
    content: Option<String>,
}

impl Found {
    fn body(self) -> Result<Body, String> {
        let hits =
            self.results.into_iter().take(MOST_RESULTS).map(|Hit { url, title, content }| {
                let lines = [title, url, content].into_iter().flatten().filter(|it| !it.is_empty());
                lines.map(|line| text::summarise(&line, 1000)).collect::<Vec<_>>().join("\n")
            });
        match hits.collect::<Vec<_>>() {
            hits if !hits.is_empty() => Ok(Body::new(Role::Tool, hits.join("\n\n"))),
            _ if self.unresponsive_engines.is_empty() => {
                Ok(Body::framed(Role::Tool, "No results."))
            }
            _ => {
                Err(format!("had no answer from its engines: {}", json!(self.unresponsive_engines)))
            }
        }
    }
}

fn fetchable(url: Result<Url, url::ParseError>) -> Result<Url, ToolError> {
    let refuse = |why: &str| Err(ToolError::Arguments(why.into()));
    match url.ok().filter(|url| ["http", "https"].contains(&url.scheme())) {
        None => refuse("url must be a whole address that starts with https:// or http://"),
        // `https://trusted.example@other.example` would mislead whoever approves it.
        Some(url) if !url.username().is_empty() || url.password().is_some() => {
            refuse("url must not hold a user name or password")
        }
        Some(url) => Ok(url),
    }
}

async fn read(response: Response, has_moved: bool) -> Result<Body, ToolError> {
    let (url, status) = (response.url().clone(), response.status());
    if !status.is_success() {
        return Err(ToolError::Failed(format!("{url} answered {status}")));
    }
    let kind: Mime =
        header(&response, CONTENT_TYPE).and_then(|it| it.parse().ok()).unwrap_or(mime::TEXT_HTML);
    let is_html = ["html", "xhtml"].contains(&kind.subtype().as_str());
    let is_data = ["json", "xml", "yaml", "x-yaml", "toml", "javascript"]
        .contains(&kind.suffix().unwrap_or(kind.subtype()).as_str());
    if kind.type_() != mime::TEXT && !is_data {
        return Err(ToolError::Failed(format!("{url} is {}, not text", kind.essence_str())));
    }
    let (bytes, is_cut) = content(response).await?;
    let convert = move || {
        let label = kind.get_param(mime::CHARSET).map_or("", |charset| charset.as_str());
        let (text, encoding, is_garbled) =
            Encoding::for_label(label.as_bytes()).unwrap_or(UTF_8).decode(&bytes);
        let (text, has_more) =
            if is_html { page::markdown(&text, url.clone())? } else { (text.into_owned(), false) };
        // First, so that they are on the first page of a long result.
        let notes = [
            has_moved.then(|| format!("redirected to {url}")),
            (is_cut || has_more).then(|| "too large: only the start was read".into()),
            (is_garbled && !is_cut).then(|| format!("not all of it is valid {}", encoding.name())),
            text.trim().is_empty().then(|| "it has no text, or needs JavaScript to show it".into()),
        ];
        let mut body = Body::new(Role::Tool, "");
        notes.iter().flatten().for_each(|note| body.frame(&format!("[{note}]\n")));
        body.text.push_str(&text);
        Ok(body)
    };
    spawn_blocking(convert).await.map_err(ToolError::crashed)?
}

/// The body up to the cap, and whether there is more.
async fn content(mut response: Response) -> Result<(Vec<u8>, bool), ToolError> {
    let mut bytes = Vec::new();
    while bytes.len() <= LARGEST_BODY
        && let Some(chunk) = response.chunk().await.map_err(failure)?
    {
        bytes.extend_from_slice(&chunk);
    }
    let is_cut = bytes.len() > LARGEST_BODY;
    bytes.truncate(LARGEST_BODY);
    Ok((bytes, is_cut))
}

async fn client(
    cell: &OnceCell<Client>,
    builder: impl FnOnce() -> ClientBuilder,
) -> Result<&Client, ToolError> {
    cell.get_or_try_init(async || builder().build().map_err(failure)).await
}

fn header(response: &Response, name: HeaderName) -> Option<String> {
    response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into())
}

fn failure(error: reqwest::Error) -> ToolError {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let host = error.url().and_then(Url::host_str).unwrap_or("the server");
    match causes.find(|cause| cause.is::<NotPublic>()) {
        Some(refusal) => ToolError::Denied(refusal.to_string()),
        None => ToolError::Failed(format!("cannot read from {host}: {}", net::root_cause(&error))),
    }
}
