//! OTLP as JSON. Besides what the specification says, real writers use base64 ids, the names of
//! enums, bare 64-bit numbers and snake_case keys, none of which the generated types accept.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList, any_value},
    resource::v1::Resource,
    trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span, status::StatusCode},
};
use serde_json::Value;

use crate::types::text::summarise;

pub fn resource_spans(mut batch: Value) -> Result<ResourceSpans> {
    let attributes = attributes(&mut take(&mut batch, "resource"));
    let scopes = ["scopeSpans", "instrumentationLibrarySpans"].map(|it| list(take(&mut batch, it)));
    let scope_spans = scopes.into_iter().flatten().map(|mut group| {
        let scopes = ["scope", "instrumentationLibrary"].map(|it| take(&mut group, it));
        let scope = scopes.into_iter().find(Value::is_object).map(|mut it| InstrumentationScope {
            name: text(take(&mut it, "name")),
            version: text(take(&mut it, "version")),
            attributes: self::attributes(&mut it),
            ..InstrumentationScope::default()
        });
        let spans = list(take(&mut group, "spans")).into_iter().map(span).collect::<Result<_>>()?;
        Ok(ScopeSpans { scope, spans, schema_url: text(take(&mut group, "schemaUrl")) })
    });
    Ok(ResourceSpans {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_spans: scope_spans.collect::<Result<_>>()?,
        schema_url: text(take(&mut batch, "schemaUrl")),
    })
}

fn span(mut span: Value) -> Result<Span> {
    let attributes = attributes(&mut span);
    let mut field = |name: &str| take(&mut span, name);
    let event = |mut event: Value| {
        Ok(span::Event {
            time_unix_nano: number(take(&mut event, "timeUnixNano"))?,
            name: text(take(&mut event, "name")),
            attributes: self::attributes(&mut event),
            ..span::Event::default()
        })
    };
    let link = |mut link: Value| span::Link {
        trace_id: id(take(&mut link, "traceId"), 16),
        span_id: id(take(&mut link, "spanId"), 8),
        attributes: self::attributes(&mut link),
        ..span::Link::default()
    };
    let (kind, mut status) = (field("kind"), field("status"));
    let code = take(&mut status, "code");
    let named_kind = kind.as_str().and_then(span::SpanKind::from_str_name).map(|it| it as i64);
    let named_code = code.as_str().and_then(StatusCode::from_str_name).map(|it| it as i64);
    Ok(Span {
        trace_id: id(field("traceId"), 16),
        span_id: id(field("spanId"), 8),
        parent_span_id: id(field("parentSpanId"), 8),
        trace_state: text(field("traceState")),
        flags: number(field("flags"))? as u32,
        name: text(field("name")),
        kind: named_kind.or(kind.as_i64()).unwrap_or_default() as i32,
        start_time_unix_nano: number(field("startTimeUnixNano"))?,
        end_time_unix_nano: number(field("endTimeUnixNano"))?,
        attributes,
        dropped_attributes_count: number(field("droppedAttributesCount"))? as u32,
        events: list(field("events")).into_iter().map(event).collect::<Result<_>>()?,
        links: list(field("links")).into_iter().map(link).collect(),
        status: Some(Status {
            code: named_code.or(code.as_i64()).unwrap_or_default() as i32,
            message: text(take(&mut status, "message")),
        }),
        ..Span::default()
    })
}

fn attributes(owner: &mut Value) -> Vec<KeyValue> {
    list(take(owner, "attributes")).into_iter().map(pair).collect()
}

fn pair(mut pair: Value) -> KeyValue {
    let (key, value) = (text(take(&mut pair, "key")), any(take(&mut pair, "value")));
    KeyValue { key, value: Some(value), ..KeyValue::default() }
}

fn any(value: Value) -> AnyValue {
    use any_value::Value::*;
    let Value::Object(fields) = value else { return AnyValue::default() };
    let value = fields.into_iter().find_map(|(kind, mut value)| {
        let mut values = || list(take(&mut value, "values")).into_iter();
        Some(match kind.trim_end_matches("Value").trim_end_matches("_value") {
            "string" => StringValue(text(value)),
            "bool" => BoolValue(value == true),
            "int" => IntValue(text(value).parse().ok()?),
            "double" => DoubleValue(text(value).parse().ok()?),
            "bytes" => BytesValue(BASE64_STANDARD.decode(text(value)).ok()?),
            "array" => ArrayValue(self::ArrayValue { values: values().map(any).collect() }),
            "kvlist" => KvlistValue(KeyValueList { values: values().map(pair).collect() }),
            _ => return None,
        })
    });
    AnyValue { value }
}

/// A field by its lowerCamelCase name, or the same in snake_case. Null if there is none.
pub fn take(object: &mut Value, name: &str) -> Value {
    let is_named = |key: &str| {
        let letters = key.bytes().filter(|byte| *byte != b'_');
        key == name
            || key.contains('_') && letters.eq(name.bytes().map(|it| it.to_ascii_lowercase()))
    };
    let mut fields = object.as_object_mut().into_iter().flatten();
    fields.find(|(key, _)| is_named(key)).map_or_default(|(_, value)| value.take())
}

pub fn list(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { Vec::new() }
}

pub fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub fn number(value: Value) -> Result<u64> {
    let written = text(value);
    let rounded = || written.parse::<f64>().ok().filter(|it| *it >= 0.0).map(|it| it as u64);
    let number = written.parse().ok().or_else(rounded).or(written.is_empty().then_some(0));
    number.with_context(|| format!("{:?} is no time or count", summarise(&written, 40)))
}

/// An id of this many bytes. One that is no such hex or base64 is a byte too long, to be refused with its span.
pub fn id(value: Value, bytes: usize) -> Vec<u8> {
    let written = text(value);
    // Jaeger and Tempo leave out leading zeros. Base64 of either length ends in `=`.
    match u128::from_str_radix(&written, 16) {
        Ok(id) if written.len() <= 2 * bytes => id.to_be_bytes()[16 - bytes..].into(),
        _ => (BASE64_STANDARD.decode(&written).ok())
            .filter(|id| [0, bytes].contains(&id.len()))
            .unwrap_or(vec![0xff; bytes + 1]),
    }
}
