//! The Chat Completions wire format, as compatible servers really speak it.

mod calls;
mod reply;
mod request;

pub use reply::Draft;
pub use request::Transcript;

pub const PATH: &str = "/chat/completions";

/// Fields of [`crate::types::Opaque::data`]: OpenRouter's signed reasoning, and Gemini's
/// signature for each call in order.
const REASONING_DETAILS: &str = "reasoning_details";
const EXTRA_CONTENT: &str = "extra_content";

/// A string's text. Servers send `""`, `null` or nothing to mean the same.
fn present(value: &serde_json::Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
