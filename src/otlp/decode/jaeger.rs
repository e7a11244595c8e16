//! A trace as Jaeger's page and query API give it, turned back into OTLP.

use anyhow::Result;
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value},
    resource::v1::Resource,
    trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span, status::StatusCode},
};
use serde_json::{Value, json};

use super::json::{id, list, number, take, text};

pub fn trace(mut trace: Value) -> Result<Vec<ResourceSpans>> {
    let processes = take(&mut trace, "processes");
    let one = |mut span: Value| {
        let mut process = processes[text(take(&mut span, "processID"))].clone();
        let service = json!({"key": "service.name", "value": process["serviceName"]});
        let tags = list(take(&mut process, "tags")).into_iter().chain([service]);
        let resource = Resource { attributes: tags.map(tag).collect(), ..Resource::default() };
        let (scope, span) = self::span(span)?;
        let group = ScopeSpans { scope: Some(scope), spans: vec![span], ..ScopeSpans::default() };
        Ok(ResourceSpans {
            resource: Some(resource),
            scope_spans: vec![group],
            schema_url: "".into(),
        })
    };
    list(take(&mut trace, "spans")).into_iter().map(one).collect()
}

fn span(mut span: Value) -> Result<(InstrumentationScope, Span)> {
    let mut field = |name: &str| take(&mut span, name);
    let nanos = |micros: Value| number(micros).map(|micros| micros.saturating_mul(1000));
    let (trace_id, mut tags) = (id(field("traceID"), 16), list(field("tags")));
    // These stand for OTLP's own fields.
    let mut special = |key: &str| {
        let found = tags.extract_if(.., |tag| tag["key"] == key).last();
        found.map_or_default(|mut tag| text(take(&mut tag, "value")))
    };
    let kind = format!("SPAN_KIND_{}", special("span.kind").to_uppercase());
    let code = match (special("error").as_str(), special("otel.status_code").as_str()) {
        ("true", _) | (_, "ERROR") => StatusCode::Error,
        (_, "OK") => StatusCode::Ok,
        _ => StatusCode::Unset,
    };
    let status = Status { code: code.into(), message: special("otel.status_description") };
    let (name, version) = (special("otel.scope.name"), special("otel.scope.version"));

    let link = |mut reference: Value| span::Link {
        trace_id: id(take(&mut reference, "traceID"), 16),
        span_id: id(take(&mut reference, "spanID"), 8),
        ..span::Link::default()
    };
    let mut references = list(field("references"));
    references.sort_by_key(|reference| reference["refType"] != "CHILD_OF");
    let mut links: Vec<_> = references.into_iter().map(link).collect();
    let parent = links.iter().position(|link| link.trace_id == trace_id);
    let event = |mut log: Value| {
        let mut fields = list(take(&mut log, "fields"));
        let name = fields.extract_if(.., |field| field["key"] == "event").last();
        Ok(span::Event {
            time_unix_nano: nanos(take(&mut log, "timestamp"))?,
            name: name.map_or_default(|mut name| text(take(&mut name, "value"))),
            attributes: fields.into_iter().map(tag).collect(),
            ..span::Event::default()
        })
    };
    let start = nanos(field("startTime"))?;
    let span = Span {
        trace_id,
        span_id: id(field("spanID"), 8),
        parent_span_id: parent.map_or_default(|index| links.remove(index).span_id),
        name: text(field("operationName")),
        kind: span::SpanKind::from_str_name(&kind).unwrap_or_default().into(),
        start_time_unix_nano: start,
        end_time_unix_nano: start.saturating_add(nanos(field("duration"))?),
        attributes: tags.into_iter().map(tag).collect(),
        events: list(field("logs")).into_iter().map(event).collect::<Result<_>>()?,
        links,
        status: Some(status),
        ..Span::default()
    };
    Ok((InstrumentationScope { name, version, ..InstrumentationScope::default() }, span))
}

fn tag(mut tag: Value) -> KeyValue {
    use any_value::Value::{BoolValue, DoubleValue, IntValue, StringValue};
    let value = match take(&mut tag, "value") {
        Value::Bool(flag) => BoolValue(flag),
        Value::Number(it) => {
            it.as_i64().map_or(DoubleValue(it.as_f64().unwrap_or_default()), IntValue)
        }
        other => StringValue(text(other)),
    };
    let value = Some(AnyValue { value: Some(value) });
    KeyValue { key: text(take(&mut tag, "key")), value, ..KeyValue::default() }
}
