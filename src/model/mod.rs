//! Calling a model: one attempt at a time, streamed. Retrying is the caller's job.

mod calls;
mod chat;
mod draft;
mod error;
mod format;
mod layout;
mod messages;
mod price;
mod responses;
mod sse;
#[cfg(test)]
mod tests;
mod transcript;

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use reqwest::{Client, Response, header::CONTENT_TYPE};
use url::Url;

pub use draft::Draft;
pub use error::{CONTEXT_OVERFLOW, ModelError, Retry, STALE_REASONING};
pub use price::{Facts, Price};
pub use transcript::Transcript;

use self::{error::Fault, format::Format};
use crate::{
    config::{Api, ModelConfig, Secrets},
    net,
    types::{Body, SetupError},
};

/// Bytes on the wire, where a token takes about 250.
const LONGEST_REPLY: usize = 128 << 20;
/// How much of a body is kept to explain an error.
const LONGEST_ERROR: usize = 64 << 10;

pub struct Model {
    config: ModelConfig,
    format: &'static dyn Format,
    key: Option<String>,
    secrets: Secrets,
    url: Url,
    http: Client,
    /// Connections for calls in the background, so that a user's turn never shares one with them.
    background: OnceLock<Client>,
    reached: AtomicBool,
    /// Cleared when the server refuses one of the format's extras.
    with_extras: AtomicBool,
}

/// What a model is sent.
#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    pub transcript: &'a Transcript,
    pub allow_tools: bool,
    /// Nobody is waiting for it.
    pub in_background: bool,
    /// Hears the answer so far, whenever more of the reply has come.
    pub on_text: &'a (dyn Fn(&str) + Sync),
}

/// All that one attempt brought, whole or not.
pub struct Reply {
    pub body: Body,
    pub finish_reason: Option<String>,
    pub response_id: Option<String>,
    pub response_model: Option<String>,
    pub bill: Bill,
    /// `None` if the server never began a reply.
    pub first_chunk: Option<Duration>,
    /// What had to be put right.
    pub repairs: Vec<&'static str>,
}

/// What the server says a call used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bill {
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub cache_read_tokens: Option<u32>,
    pub cache_creation_tokens: Option<u32>,
    /// Those of them that are kept for an hour, at a higher price.
    pub hour_cache_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    pub cost_usd: Option<f64>,
}

impl Bill {
    fn of(input_tokens: Option<u32>, output_tokens: Option<u32>) -> Self {
        // No prompt is empty: a server that says so did not count.
        let input_tokens = input_tokens.filter(|count| *count > 0);
        let output_tokens = output_tokens.filter(|count| *count > 0 || input_tokens.is_some());
        Self { input_tokens, output_tokens, ..Self::default() }
    }
}

impl Reply {
    /// The server stopped the model before it was done.
    pub fn cut_short(&self) -> Option<&'static str> {
        cut_short(self.finish_reason.as_deref()?)
    }
}

/// What a finish reason says of a reply that the server stopped.
pub fn cut_short(finish_reason: &str) -> Option<&'static str> {
    match finish_reason {
        "length" => Some("the reply was cut off at the model's output limit"),
        "content_filter" => Some("the reply was cut off by the provider's content filter"),
        _ => None,
    }
}

impl Model {
    /// `secrets` are removed from the errors it returns, since servers quote the key they refuse.
    pub fn new(
        config: ModelConfig,
        key: Option<&str>,
        secrets: Secrets,
    ) -> Result<Self, SetupError> {
        let (mut url, format) = (config.base_url.clone(), format::of(config.api()));
        url.set_path(&format.path(url.path().trim_end_matches('/')));
        let http = connect(&url, &config).map_err(|error| {
            SetupError(format!(
                "cannot set up TLS: {}. Install the system's CA certificates.",
                net::root_cause(&error)
            ))
        })?;
        let key = key.map(String::from);
        Ok(Self {
            config,
            format,
            key,
            secrets,
            url,
            http,
            background: OnceLock::new(),
            reached: false.into(),
            with_extras: true.into(),
        })
    }

    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// The convention's name for who serves the model. Any other server goes by the API it speaks.
    pub fn provider(&self) -> &'static str {
        match self.url.host_str().unwrap_or_default() {
            "api.anthropic.com" => "anthropic",
            "api.deepseek.com" => "deepseek",
            "api.groq.com" => "groq",
            "api.mistral.ai" => "mistral_ai",
            "api.x.ai" => "x_ai",
            "generativelanguage.googleapis.com" => "gcp.gemini",
            host if host.ends_with(".openai.azure.com") => "azure.ai.openai",
            _ if self.config.api() == Api::Messages => "anthropic",
            _ => "openai",
        }
    }

    /// Makes one attempt. What arrives goes into `draft`, so it survives failure and cancellation.
    pub async fn call(&self, prompt: Prompt<'_>, draft: &mut Draft) -> Result<(), ModelError> {
        let with_extras = self.with_extras.load(Relaxed);
        let Err(mut fault) = self.attempt(prompt, with_extras, draft).await else {
            return Ok(());
        };
        let mut names_extra = false;
        if let Fault::Reported { error, .. } = &mut fault {
            self.secrets.redact_json(error);
            let words = error.to_string().replace('\'', "\"");
            // A name that is also a plain word counts only in quotes.
            let is_named = |name: &&str| {
                if name.contains('_') {
                    words.contains(name)
                } else {
                    words.contains(&format!("\"{name}\""))
                }
            };
            names_extra = self.format.extras().iter().any(is_named);
        }
        let mut error = fault.explain(&self.config, self.reached.load(Relaxed));
        if with_extras
            && names_extra
            && error.retry == Retry::Never
            && error.kind != STALE_REASONING
        {
            self.with_extras.store(false, Relaxed);
            error.retry = Retry::Adapted;
        }
        Err(error)
    }

    async fn attempt(
        &self,
        prompt: Prompt<'_>,
        with_extras: bool,
        draft: &mut Draft,
    ) -> Result<(), Fault> {
        let body = prompt.transcript.encode(prompt.allow_tools, with_extras);
        let own = || connect(&self.url, &self.config).unwrap_or_else(|_| self.http.clone());
        let http = if prompt.in_background { self.background.get_or_init(own) } else { &self.http };
        let request =
            http.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        let request = self.format.authorise(request, self.key.as_deref());
        let mut response = request.send().await.map_err(Fault::Transport)?;
        self.reached.store(true, Relaxed);
        if response.status().is_success() {
            return read_reply(self.format, response, draft, prompt.on_text).await;
        }
        let mut body = Vec::new();
        while body.len() < LONGEST_ERROR
            && let Ok(Some(bytes)) = response.chunk().await
        {
            body.extend_from_slice(&bytes);
        }
        Err(Fault::from_response(response.status(), std::mem::take(response.headers_mut()), &body))
    }
}

fn connect(url: &Url, config: &ModelConfig) -> reqwest::Result<Client> {
    net::client_for(url).read_timeout(config.idle_timeout).build()
}

async fn read_reply(
    format: &dyn Format,
    mut response: Response,
    draft: &mut Draft,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<(), Fault> {
    let mut decoder = sse::Decoder::default();
    // Kept until the first event, because some servers answer a stream request with plain JSON.
    let mut plain = Vec::new();
    let mut received = 0;
    while !draft.done {
        let bytes = match response.chunk().await {
            Ok(Some(bytes)) => bytes,
            Ok(None) => {
                decoder.finish(|data| add_event(format, draft, data))?;
                let is_stream = response
                    .headers()
                    .get(CONTENT_TYPE)
                    .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
                return match draft.has_begun()
                    || (is_stream && !matches!(plain.trim_ascii().first(), Some(b'{' | b'<')))
                {
                    true => draft.check_complete(),
                    false => format.read_whole(draft, plain.trim_ascii()),
                };
            }
            Err(_) if draft.has_finished() => return Ok(()),
            Err(error) => return Err(Fault::Transport(error)),
        };
        received += bytes.len();
        if received > LONGEST_REPLY {
            return Err(Fault::TooLong(LONGEST_REPLY));
        }
        decoder.feed(&bytes, |data| add_event(format, draft, data))?;
        on_text(draft.answer_so_far());
        if !draft.has_begun() {
            plain.extend_from_slice(&bytes);
        }
    }
    // Only a body that was read to its end frees the connection for the next call.
    let _ = tokio::time::timeout(Duration::from_millis(50), response.chunk()).await;
    Ok(())
}

fn add_event(format: &dyn Format, draft: &mut Draft, data: &[u8]) -> Result<(), Fault> {
    let data = data.trim_ascii();
    draft.done |= data == b"[DONE]";
    // Anything else that is no JSON is a keep-alive.
    if draft.done || !matches!(data.first(), Some(b'{' | b'[')) {
        return Ok(());
    }
    format.read_event(draft, data)
}
