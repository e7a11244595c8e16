//! Spans from elsewhere, into the store and back out of it.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
    time::SystemTime,
};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, KeyValue, any_value},
    trace::v1::{ResourceSpans, ScopeSpans, Span, SpanFlags, span::SpanKind, status::StatusCode},
};
use prost::Message;

use serde_json::Value;

use crate::{
    store::{Reader, Received, Store},
    types::{
        Attributes, OtelKind, SpanEvent, SpanId, SpanLink, SpanRecord, SpanStatus, TraceId,
        format::count, unix_nanos,
    },
};

/// Spans in one commit. Running agents' records wait while it lasts.
const BATCH: usize = 4096;

/// What became of the spans of a request or a file.
#[derive(Debug, Default)]
pub struct Receipt {
    pub trace_ids: Vec<TraceId>,
    pub spans: usize,
    /// Spans without valid ids.
    pub invalid: usize,
    /// Traces that were run in this store, whose record nothing may add to.
    pub own_traces: Vec<TraceId>,
    /// Their spans.
    pub left_out: usize,
}

/// A received span in the store's terms.
pub struct RawSpan {
    /// Of the kind `other`, and without its attributes.
    pub record: SpanRecord,
    pub attributes: Attributes,
    /// The library that made it.
    pub scope: String,
    /// The sender dropped some of its attributes.
    pub is_thinned: bool,
    /// Its parent is another process's, and so may never arrive.
    pub has_remote_parent: bool,
}

impl Receipt {
    /// Why some spans were not taken.
    pub fn complaint(&self) -> Option<String> {
        let invalid =
            format!("{} had no valid trace id or span id", count(self.invalid as u64, "span"));
        let own = self.own_traces.first().map(|id| {
            let spans = count(self.left_out as u64, "span");
            format!("{spans} belonged to traces that were run here, such as {id}, which stay as they are")
        });
        let parts: Vec<_> = (self.invalid > 0).then_some(invalid).into_iter().chain(own).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

/// Commits the spans. Those of a file count as traces of the `workspace` that it was imported in.
pub fn receive(
    store: &Store,
    batches: Vec<ResourceSpans>,
    workspace: Option<&Path>,
) -> Result<Receipt> {
    let (mut receipt, mut spans) = (Receipt::default(), Vec::new());
    for ResourceSpans { resource, scope_spans, schema_url } in batches {
        for mut group in scope_spans {
            let own = std::mem::take(&mut group.spans);
            let (resource, schema_url) = (resource.clone(), schema_url.clone());
            let sender = ResourceSpans { resource, scope_spans: vec![group], schema_url };
            let sender: Arc<[u8]> = sender.encode_to_vec().into();
            for span in own {
                let Some(SpanLink { trace_id, span_id }) = ids(&span.trace_id, &span.span_id)
                else {
                    receipt.invalid += 1;
                    continue;
                };
                let (sender, span) = (sender.clone(), span.encode_to_vec());
                spans.push(Received { trace_id, span_id, sender, span });
            }
        }
    }
    let mut seen = HashSet::new();
    receipt.trace_ids = spans.iter().map(|it| it.trace_id).filter(|id| seen.insert(*id)).collect();

    let places: HashMap<_, _> = receipt.trace_ids.iter().copied().zip(0..).collect();
    spans.sort_by_key(|it| places[&it.trace_id]);

    let now = workspace.is_none().then(|| unix_nanos(SystemTime::now()));
    let (mut receiver, workspace) = (store.receiver()?, workspace.map(Path::to_string_lossy));
    let mut own = HashSet::new();
    for batch in spans.chunks(BATCH) {
        own.extend(receiver.add(batch, now, workspace.as_deref())?);
    }
    receipt.left_out = spans.iter().filter(|span| own.contains(&span.trace_id)).count();
    receipt.spans = spans.len() - receipt.left_out;
    receipt.own_traces = receipt.trace_ids.extract_if(.., |id| own.contains(id)).collect();
    Ok(receipt)
}

/// Calls `take` with each span that was received for a trace, or with `only` one.
pub fn raw_spans(
    reader: &Reader,
    trace_id: TraceId,
    only: Option<SpanId>,
    mut take: impl FnMut(RawSpan),
) -> Result<()> {
    let mut last = (Vec::new(), String::new());
    reader.received(trace_id, only, |sender, span| {
        if last.0 != sender {
            let scope = ResourceSpans::decode(sender)?.scope_spans.pop().and_then(|it| it.scope);
            last = (sender.into(), scope.unwrap_or_default().name);
        }
        raw(Span::decode(span)?, &last.1).into_iter().for_each(&mut take);
        Ok(())
    })
}

/// A received trace as it came.
pub(super) fn as_received(reader: &Reader, trace_id: TraceId) -> Result<Vec<ResourceSpans>> {
    let mut batches: Vec<(Vec<u8>, ResourceSpans)> = Vec::new();
    reader.received(trace_id, None, |sender, span| {
        let index = batches.iter().position(|(known, _)| known == sender).unwrap_or(batches.len());
        if index == batches.len() {
            batches.push((sender.into(), ResourceSpans::decode(sender)?));
        }
        let groups: &mut [ScopeSpans] = &mut batches[index].1.scope_spans;
        groups[0].spans.push(Span::decode(span)?);
        Ok(())
    })?;
    Ok(batches.into_iter().map(|(_, batch)| batch).collect())
}

fn ids(trace_id: &[u8], span_id: &[u8]) -> Option<SpanLink> {
    let trace_id = TraceId(u128::from_be_bytes(trace_id.try_into().ok()?));
    let span_id = SpanId(u64::from_be_bytes(span_id.try_into().ok()?));
    (trace_id.0 != 0 && span_id.0 != 0).then_some(SpanLink { trace_id, span_id })
}

fn raw(span: Span, scope: &str) -> Option<RawSpan> {
    let time = |nanos: u64| nanos.min(i64::MAX as u64 / 2) as i64;
    let (kind, status) = (span.kind(), span.status.unwrap_or_default());
    let has_failed = status.code() == StatusCode::Error;
    let ended_at = time(span.end_time_unix_nano.max(span.start_time_unix_nano));
    let started_at = Some(time(span.start_time_unix_nano)).filter(|at| *at > 0);
    let events = span.events.into_iter().map(|event| SpanEvent {
        name: event.name,
        at: time(event.time_unix_nano),
        attributes: attributes(event.attributes),
    });
    let record = SpanRecord {
        parent_span_id: ids(&span.trace_id, &span.parent_span_id).map(|parent| parent.span_id),
        otel_kind: match kind {
            SpanKind::Unspecified | SpanKind::Internal => OtelKind::Internal,
            SpanKind::Server => OtelKind::Server,
            SpanKind::Client => OtelKind::Client,
            SpanKind::Producer => OtelKind::Producer,
            SpanKind::Consumer => OtelKind::Consumer,
        },
        status: if has_failed { SpanStatus::Error } else { SpanStatus::Ok },
        error: has_failed.then_some(status.message),
        ended_at: Some(ended_at),
        events: events.collect(),
        links: span.links.iter().filter_map(|link| ids(&link.trace_id, &link.span_id)).collect(),
        ..SpanRecord::new(
            ids(&span.trace_id, &span.span_id)?,
            span.name,
            started_at.unwrap_or(ended_at),
        )
    };
    Some(RawSpan {
        record,
        attributes: attributes(span.attributes),
        scope: scope.into(),
        is_thinned: span.dropped_attributes_count > 0,
        has_remote_parent: kind == SpanKind::Server
            || span.flags & SpanFlags::ContextIsRemoteMask as u32 != 0,
    })
}

fn attributes(pairs: Vec<KeyValue>) -> Attributes {
    pairs.into_iter().map(|pair| (pair.key, value(pair.value.unwrap_or_default()))).collect()
}

fn value(any: AnyValue) -> Value {
    use any_value::Value::*;
    match any.value {
        Some(StringValue(text)) => text.into(),
        Some(BoolValue(flag)) => flag.into(),
        Some(IntValue(number)) => number.into(),
        Some(DoubleValue(number)) => number.into(),
        Some(BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        Some(ArrayValue(array)) => array.values.into_iter().map(value).collect(),
        Some(KvlistValue(list)) => attributes(list.values).into(),
        Some(StringValueStrindex(_)) | None => Value::Null,
    }
}
