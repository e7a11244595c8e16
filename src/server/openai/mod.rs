//! Spanloom as a model, for Open WebUI and any other client of OpenAI's API.

mod call;

use std::time::{Duration, SystemTime};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response, sse},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::timeout_at;

use self::call::Completion;
use super::{
    api::{App, Input},
    error::ApiError,
    event_stream,
};
use crate::{
    runtime::{ClientReply, Piece},
    types::{MAIN, Usage, unix_nanos},
};

/// A client sends its whole history each time, with any pictures in it.
const LARGEST_BODY: usize = 32 << 20;
/// How long an approval may wait before a reply that is not streamed goes out with the link to it.
const PATIENCE: Duration = Duration::from_secs(30);
const STOPPING: &str = "the server is stopping, so this answer is not complete.";

/// What all parts of one answer have in common.
struct Answer {
    head: Value,
    link: String,
    /// Open WebUI has a status line. Other clients get the news as reasoning.
    is_open_webui: bool,
    has_status: bool,
    wants_usage: bool,
}

pub fn routes(app: App) -> Router {
    Router::new()
        .route("/v1/models", get(list_models))
        .route("/v1/models/{id}", get(get_model))
        .route("/v1/chat/completions", post(complete))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(app)
}

fn models(app: &App) -> Vec<Value> {
    let model = |(id, description): (&str, Option<&str>)| {
        let name = if id == MAIN { "Spanloom".into() } else { format!("Spanloom: {id}") };
        json!({"id": id, "object": "model", "created": 0, "owned_by": "spanloom", "name": name, "description": description})
    };
    app.runtime.agents().map(model).collect()
}

fn model(app: &App, id: &str) -> Result<Value, ApiError> {
    models(app).into_iter().find(|model| model["id"] == id).ok_or_else(|| {
        let known: Vec<_> = app.runtime.agents().map(|(name, _)| name).collect();
        let fault = format!("there is no model {id:?}. The agents are: {}.", known.join(", "));
        ApiError::new(StatusCode::NOT_FOUND, fault)
    })
}

async fn list_models(State(app): State<App>) -> Json<Value> {
    Json(json!({"object": "list", "data": models(&app)}))
}

async fn get_model(State(app): State<App>, Path(id): Path<String>) -> Response {
    model(&app, &id).map_or_else(ApiError::for_openai, |model| Json(model).into_response())
}

async fn complete(
    State(app): State<App>,
    headers: HeaderMap,
    body: Result<Input<Completion>, ApiError>,
) -> Response {
    let answer = async {
        let Input(body) = body?;
        model(&app, &body.model)?;
        let call =
            body.call(&headers).map_err(|cause| ApiError::new(StatusCode::BAD_REQUEST, cause))?;
        // A client that leaves now must not leave its request half placed.
        let runtime = app.runtime.clone();
        let reply = tokio::spawn(async move { runtime.answer_client(call).await });
        let reply = reply.await.map_err(anyhow::Error::from)??;

        let trace = [("x-spanloom-trace-id", reply.trace_id().to_string())];
        let answer = Answer::new(&body, &headers, &reply);
        Ok(match body.stream {
            Some(true) => (trace, answer.streamed(reply, app)).into_response(),
            _ => (trace, answer.whole(reply, &app).await.unwrap_or_else(ApiError::for_openai))
                .into_response(),
        })
    };
    answer.await.unwrap_or_else(ApiError::for_openai)
}

impl Answer {
    fn new(body: &Completion, headers: &HeaderMap, reply: &ClientReply) -> Self {
        let created = unix_nanos(SystemTime::now()) / 1_000_000_000;
        // By default it sends no header of its own, and only its HTTP library gives it away.
        let library = headers.get(header::USER_AGENT).and_then(|it| it.to_str().ok());
        Self {
            head: json!({"id": format!("chatcmpl-{}", reply.trace_id()), "created": created, "model": body.model}),
            link: reply.link(),
            is_open_webui: library.is_some_and(|it| it.contains(" aiohttp/"))
                || headers.keys().any(|name| name.as_str().starts_with("x-openwebui-")),
            has_status: false,
            wants_usage: body.stream_options["include_usage"] == true,
        }
    }

    async fn whole(self, mut reply: ClientReply, app: &App) -> Result<Response, ApiError> {
        let (mut text, mut usage) = (String::new(), Value::Null);
        loop {
            let piece = async {
                match reply.waiting_since {
                    Some(since) => {
                        timeout_at(since + PATIENCE, reply.next()).await.unwrap_or_default()
                    }
                    None => reply.next().await,
                }
            };
            let piece = app.shutdown.run_until_cancelled(piece).await;
            match piece.ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, STOPPING))? {
                Some(Piece::Text(more)) => text.push_str(&more),
                Some(Piece::News(_) | Piece::Step(_)) => {}
                Some(Piece::End { usage: used, error }) => {
                    reply.delivered();
                    error.map_or(Ok(()), |error| {
                        Err(ApiError::new(StatusCode::BAD_GATEWAY, error))
                    })?;
                    usage = usage_of(used);
                }
                None => break,
            }
        }
        let message =
            json!({"role": "assistant", "content": text, "annotations": self.annotations()});
        let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
        let mut whole = self.with("chat.completion", json!([choice]));
        whole["usage"] = usage;
        Ok(Json(whole).into_response())
    }

    fn streamed(self, reply: ClientReply, app: App) -> Response {
        // The link comes first, so that it is there even if the connection breaks.
        let first = self
            .chunk(json!({"role": "assistant", "content": "", "annotations": self.annotations()}));
        let rest = stream::unfold(Some((self, reply, app.shutdown)), async |state| {
            let (mut answer, mut reply, shutdown) = state?;
            // A stream that just ended would pass for a whole answer.
            let Some(piece) = shutdown.run_until_cancelled(reply.next()).await else {
                return Some((stream::iter(vec![failure(STOPPING.into())]), None));
            };
            // The end is asked for only once the chunks before it have been written.
            let Some(piece) = piece else {
                reply.delivered();
                return None;
            };
            Some((stream::iter(answer.chunks(piece)), Some((answer, reply, shutdown))))
        });
        let chunks = stream::iter([first]).chain(rest.flatten()).map(|chunk| chunk.to_string());
        let lines = chunks.chain(stream::iter(["[DONE]".into()]));
        event_stream(lines.map(|line| Ok(sse::Event::default().data(line))))
    }

    fn chunks(&mut self, piece: Piece) -> Vec<Value> {
        match piece {
            Piece::Text(text) => vec![self.chunk(json!({"content": text}))],
            Piece::News(text) | Piece::Step(text) if self.is_open_webui => {
                vec![self.status(&text, false)]
            }
            Piece::News(text) => vec![self.chunk(json!({"reasoning_content": text + "\n"}))],
            Piece::Step(_) => Vec::new(),
            Piece::End { usage, error } => {
                let spent = format!("Done: {}", crate::types::format::spending(&usage));
                let mut chunks = Vec::from_iter(self.has_status.then(|| self.status(&spent, true)));
                let mut last = self.chunk(json!({}));
                last["choices"][0]["finish_reason"] = "stop".into();
                chunks.push(error.map_or(last, failure));
                let mut counted = self.with("chat.completion.chunk", json!([]));
                counted["usage"] = usage_of(usage);
                chunks.extend(self.wants_usage.then_some(counted));
                chunks
            }
        }
    }

    fn status(&mut self, description: &str, done: bool) -> Value {
        self.has_status = true;
        let mut chunk = self.chunk(json!({}));
        chunk["event"] =
            json!({"type": "status", "data": {"description": description, "done": done}});
        chunk
    }

    fn chunk(&self, delta: Value) -> Value {
        self.with(
            "chat.completion.chunk",
            json!([{"index": 0, "delta": delta, "finish_reason": null}]),
        )
    }

    fn with(&self, object: &str, choices: Value) -> Value {
        let mut whole = self.head.clone();
        (whole["object"], whole["choices"]) = (object.into(), choices);
        whole
    }

    fn annotations(&self) -> Value {
        let citation =
            json!({"url": self.link, "title": "Spanloom trace", "start_index": 0, "end_index": 0});
        json!([{"type": "url_citation", "url_citation": citation}])
    }
}

fn failure(message: String) -> Value {
    json!({"error": {"message": message, "type": "server_error"}})
}

/// Of all the request's model calls. The format has no way to say that a count is unknown.
fn usage_of(usage: Usage) -> Value {
    let counts = usage.input_tokens.zip(usage.output_tokens);
    json!(counts.map(|(input, output)| json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output})))
}
