//! Attributes and span kinds, between OpenTelemetry's form and the store's.

use opentelemetry::{Array, KeyValue, StringValue, Value, trace::SpanKind};
use serde::Serializer;
use serde_json::Value as Json;

use crate::types::{Attributes, OtelKind};

pub fn to_json(attributes: impl IntoIterator<Item = KeyValue>) -> Attributes {
    attributes.into_iter().map(|pair| (pair.key.into(), json_value(pair.value))).collect()
}

/// The same object as [`to_json`] gives, written out without being built.
pub(super) fn to_json_text(attributes: &[KeyValue]) -> String {
    let mut text = Vec::with_capacity(48 * attributes.len());
    let pairs = attributes.iter().map(|pair| (pair.key.as_str(), json_value(pair.value.clone())));
    serde_json::Serializer::new(&mut text).collect_map(pairs).expect("every key is a string");
    String::from_utf8(text).expect("JSON is UTF-8")
}

pub fn from_json(attributes: Attributes) -> impl Iterator<Item = KeyValue> {
    attributes.into_iter().map(|(key, value)| KeyValue::new(key, otel_value(value)))
}

pub fn strings(texts: impl IntoIterator<Item = impl Into<StringValue>>) -> Value {
    Value::Array(Array::String(texts.into_iter().map(Into::into).collect()))
}

fn json_value(value: Value) -> Json {
    match value {
        Value::Bool(flag) => flag.into(),
        Value::I64(number) => number.into(),
        Value::F64(number) => number.into(),
        Value::String(text) => String::from(text).into(),
        Value::Array(Array::String(texts)) => texts.into_iter().map(String::from).collect(),
        other => other.to_string().into(),
    }
}

fn otel_value(value: Json) -> Value {
    let text = |value: Json| match value {
        Json::String(text) => StringValue::from(text),
        other => other.to_string().into(),
    };
    match value {
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Value::I64)
        }
        Json::Array(items) => Value::Array(Array::String(items.into_iter().map(text).collect())),
        other => text(other).into(),
    }
}

pub(super) fn stored_kind(kind: &SpanKind) -> OtelKind {
    match kind {
        SpanKind::Internal => OtelKind::Internal,
        SpanKind::Server => OtelKind::Server,
        SpanKind::Client => OtelKind::Client,
        SpanKind::Producer => OtelKind::Producer,
        SpanKind::Consumer => OtelKind::Consumer,
    }
}

pub fn span_kind(kind: OtelKind) -> SpanKind {
    match kind {
        OtelKind::Internal => SpanKind::Internal,
        OtelKind::Server => SpanKind::Server,
        OtelKind::Client => SpanKind::Client,
        OtelKind::Producer => SpanKind::Producer,
        OtelKind::Consumer => SpanKind::Consumer,
    }
}
