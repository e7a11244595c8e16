//! Queued rows as the SDK's spans, in batches sized by bytes.

use std::{
    collections::HashMap,
    sync::LazyLock,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use opentelemetry::{
    InstrumentationScope, KeyValue, Value,
    trace::{Event, Link, Status},
};
use opentelemetry_sdk::{
    Resource,
    trace::{SpanData, SpanEvents, SpanLinks},
};

use super::{Collector, content};
use crate::{
    config::{ExportConfig, Viewer},
    store::{Cursor, QueueId, Queued, Recorder},
    telemetry::{context, names, values},
    types::{
        ConversationId, Kind, REQUEST_SPAN, SpanId, SpanLink, SpanRecord, SpanStatus, TraceId,
        mask::masked,
    },
};

/// Well under the 4 MiB that gRPC receivers accept.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_SPANS: usize = 256;

pub struct Batch {
    pub resource: Resource,
    pub spans: Vec<(QueueId, SpanData)>,
}

/// What the back ends take.
#[derive(Clone)]
pub struct Limits {
    content: bool,
    attribute_bytes: usize,
    trace_bytes: usize,
    viewer: Viewer,
    /// The bytes that have gone of each trace that has not ended.
    sent: HashMap<TraceId, usize>,
}

impl Limits {
    pub fn new(Collector { config, viewer, .. }: &Collector) -> Self {
        let ExportConfig { content, attribute_bytes, trace_bytes, .. } = *config;
        Self { content, attribute_bytes, trace_bytes, viewer: viewer.clone(), sent: HashMap::new() }
    }

    pub fn count(&mut self, span: &SpanData) {
        let trace_id = TraceId(u128::from_be_bytes(span.span_context.trace_id().to_bytes()));
        match span.name == REQUEST_SPAN {
            true => drop(self.sent.remove(&trace_id)),
            false => *self.sent.entry(trace_id).or_default() += size(span),
        }
    }

    /// A request's own span always has room, since it has the answer.
    fn has_room(&self, span: &SpanRecord) -> bool {
        let sent = self.sent.get(&span.trace_id).copied().unwrap_or_default();
        span.kind == Kind::Request || sent < self.trace_bytes
    }
}

/// The spans that are next behind `cursor`. Content goes only where it was allowed when the
/// span was recorded, and is allowed now.
pub fn next_batch(
    recorder: &Recorder,
    cursor: Cursor,
    mut limits: Limits,
) -> Result<Option<Batch>> {
    let reader = recorder.store().reader()?;
    reader.mask_keys();
    let Some(backlog) = reader.backlog(recorder, cursor, BATCH_SPANS)? else { return Ok(None) };

    let mut conversations: HashMap<TraceId, Option<ConversationId>> = HashMap::new();
    let mut spans = Vec::new();
    let mut bytes = 0;
    for Queued { id, span, with_content } in backlog.spans {
        let conversation = match conversations.get(&span.trace_id) {
            Some(known) => *known,
            None => *conversations
                .entry(span.trace_id)
                .or_insert(reader.trace(span.trace_id)?.conversation_id),
        };
        // Content that cannot be read must not hold up the queue.
        let message = |id| Ok(reader.message(id)?.map(Box::new));
        let read = || content::attributes(&span, limits.attribute_bytes, message).ok();
        let lacking = || vec![KeyValue::new(names::CONTENT_CUT, true)];
        let content = (with_content && limits.content)
            .then(|| limits.has_room(&span).then(read).flatten().unwrap_or_else(lacking));
        let page = format!("/traces/{}?span={}", span.trace_id, span.span_id);
        let link = (span.kind != Kind::Iteration)
            .then(|| KeyValue::new(names::URL, limits.viewer.link(&page)));
        let mut data = span_data(span, conversation, content);
        data.attributes.retain(|pair| match &pair.value {
            Value::String(text) => text.as_str().len() <= limits.attribute_bytes,
            _ => true,
        });
        data.attributes.extend(link);
        limits.count(&data);
        bytes += size(&data);
        spans.push((id, data));
        if bytes > BATCH_BYTES {
            break;
        }
    }
    let resource =
        Resource::builder_empty().with_attributes(values::from_json(backlog.resource)).build();
    Ok(Some(Batch { resource, spans }))
}

pub fn span_data(
    span: SpanRecord,
    conversation: Option<ConversationId>,
    content: Option<Vec<KeyValue>>,
) -> SpanData {
    static SCOPE: LazyLock<InstrumentationScope> = LazyLock::new(|| {
        InstrumentationScope::builder("spanloom").with_version(env!("CARGO_PKG_VERSION")).build()
    });
    let count = |tokens: Option<u64>| tokens.map(|tokens| Value::I64(tokens as i64));
    // Jaeger takes any span with a `gen_ai.` attribute for a GenAI operation, which an iteration is not.
    let conversation = conversation.filter(|_| span.kind != Kind::Iteration);
    let columns = [
        (names::KIND, Some(span.kind.as_str().into())),
        (names::STATUS, Some(span.status.as_str().into())),
        (names::OUTCOME, span.outcome.map(|outcome| outcome.as_str().into())),
        (names::MARK, span.mark.map(|mark| mark.as_str().into())),
        (names::HELPER_ID, span.helper.map(|id| id.to_string().into())),
        (names::ITERATION, span.iteration.map(|number| Value::I64(number.into()))),
        (names::CONVERSATION_ID, conversation.map(|id| id.to_string().into())),
        (names::INPUT_TOKENS, count(span.input_tokens)),
        (names::OUTPUT_TOKENS, count(span.output_tokens)),
        (names::ESTIMATED_TOKENS, count(span.estimated_tokens)),
        (names::COST_USD, span.cost_usd.map(Value::from)),
    ];
    let mut stored = span.attributes();
    let is_content =
        |name: &str| [names::USER_NAME, names::USER_EMAIL, names::RESULT_SCHEMA].contains(&name);
    stored.retain(|name, _| content.is_some() || !is_content(name));
    let status = match span.status {
        SpanStatus::Running | SpanStatus::Ok | SpanStatus::Cancelled => Status::Unset,
        SpanStatus::Error | SpanStatus::Denied | SpanStatus::Interrupted => {
            // An error's message can quote arguments or a prompt, so it counts as content.
            let error_type = stored.get(names::ERROR_TYPE).and_then(|name| name.as_str());
            let message = span.error.as_deref().filter(|_| content.is_some());
            Status::error(masked(message.or(error_type).unwrap_or(span.status.as_str()).into()))
        }
    };
    let columns = columns.into_iter().filter_map(|(name, value)| Some(KeyValue::new(name, value?)));
    let attributes = values::from_json(stored).chain(columns).chain(content.into_iter().flatten());

    let mut events = SpanEvents::default();
    events.events.extend(span.events.into_iter().map(|event| {
        Event::new(event.name, time(event.at), values::from_json(event.attributes).collect(), 0)
    }));
    let mut links = SpanLinks::default();
    links.links.extend(span.links.into_iter().map(|link| Link::with_context(context(link))));
    SpanData {
        span_context: context(SpanLink { trace_id: span.trace_id, span_id: span.span_id }),
        parent_span_id: span.parent_span_id.unwrap_or(SpanId(0)).0.into(),
        parent_span_is_remote: false,
        span_kind: values::span_kind(span.otel_kind),
        name: span.name.into(),
        start_time: time(span.started_at),
        end_time: time(span.ended_at.unwrap_or(span.started_at)),
        attributes: attributes.collect(),
        dropped_attributes_count: 0,
        events,
        links,
        status,
        instrumentation_scope: SCOPE.clone(),
    }
}

fn time(nanos: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanos as u64)
}

/// A little over the span's encoded size.
fn size(span: &SpanData) -> usize {
    let attribute = |pair: &KeyValue| match &pair.value {
        Value::String(text) => 48 + text.as_str().len(),
        _ => 64,
    };
    256 + span.attributes.iter().map(attribute).sum::<usize>()
        + 256 * span.events.len()
        + 48 * span.links.len()
}
