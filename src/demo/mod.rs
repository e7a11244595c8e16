//! The demo's documents and its scripted model: a small Chat Completions server on loopback.
//! The client, loop, tools and store that talk to it are the real ones.

mod script;

use std::{fs, io, net::Ipv4Addr, path::Path, time::Duration};

use axum::{Json, Router, body::Body, http::header, response::IntoResponse, routing::post};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub const PROMPT: &str = "Reconcile Q3: do invoices less refunds match what reached the bank?";
pub const SUGGESTIONS: [&str; 3] =
    [PROMPT, "What was the Q3 invoices total?", "What do the saved notes say?"];
pub const MODEL: &str = "scripted-demo";
/// The figure that the refunds helper reports, and the one in its document.
pub const MISCOPIED: &str = "48,231";
pub const CORRECT: &str = "48,213";
/// A figure that reaches the answer unharmed.
pub const SOUND: &str = "412,550";

const DOCUMENTS: [(&str, &str); 3] = [
    ("invoices.md", include_str!("documents/invoices.md")),
    ("refunds.md", include_str!("documents/refunds.md")),
    ("bank.md", include_str!("documents/bank.md")),
];

pub fn write_documents(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    DOCUMENTS.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
}

/// Starts the scripted model, which runs for the rest of the process, and returns its base URL.
pub async fn start_model() -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let base_url = format!("http://{}/v1", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete)))
            .into_future(),
    );
    Ok(base_url)
}

/// Streams the script's reply at a model's pace, and bills a token for every four bytes.
async fn complete(Json(request): Json<Value>) -> impl IntoResponse {
    let reply = script::reply(request["messages"].as_array().map_or(&[], Vec::as_slice));
    let words = |field: &'static str, text: &str| -> Vec<Value> {
        text.split_inclusive(' ').map(|word| json!({field: word})).collect()
    };
    let calls = reply.calls.iter().enumerate().map(|(index, (name, arguments))| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        json!({"tool_calls": [{"index": index, "id": format!("call_{:08x}", fastrand::u32(..)), "function": function}]})
    });
    let deltas: Vec<Value> =
        [words("reasoning", reply.reasoning), words("content", &reply.text), calls.collect()]
            .concat();
    let written = reply.reasoning.len() + reply.text.len() + json!(reply.calls).to_string().len();
    let ending = json!({
        "choices": [{"delta": {}, "finish_reason": if reply.calls.is_empty() { "stop" } else { "tool_calls" }}],
        "usage": {"prompt_tokens": request.to_string().len() / 4, "completion_tokens": written / 4},
    });

    let chunks = deltas
        .into_iter()
        .map(|delta| json!({"model": MODEL, "choices": [{"delta": delta}]}))
        .chain([ending]);
    let events = stream::iter(chunks).then(async |chunk| {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(4..24))).await;
        Ok::<_, !>(format!("data: {chunk}\n\n"))
    });
    ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(events))
}
