//! One trace as an OTLP request, for a file.
//!
//! The conventions' content attributes cannot say which step produced a message. So each of
//! Spanloom's own spans also carries its part of the history tree, from which an import rebuilds it.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
    mem,
};

use anyhow::Result;
use opentelemetry::KeyValue;
use opentelemetry_proto::{
    tonic::trace::v1::ResourceSpans, transform::trace::tonic::group_spans_by_resource_and_scope,
};
use opentelemetry_sdk::Resource;

use super::{content, convert, inbound};
use crate::{
    relay::relay,
    store::Reader,
    telemetry::{self, names, values},
    types::{Message, MessageId, Origin, SpanId, SpanRecord, TraceId, mask::masked},
};

/// Bytes of each of the conventions' content attributes.
const ATTRIBUTE_BYTES: usize = 16 << 10;
/// Own spans that are encoded at a time. Each model call repeats some history, so all would be large.
const BATCH: usize = 512;

/// Writes it as JSON, with well-known keys masked.
pub fn export(reader: &Reader, trace_id: TraceId, mut file: impl Write + Send) -> Result<()> {
    reader.mask_keys();
    let mut comma = "";
    file.write_all(br#"{"resourceSpans":["#)?;
    relay(
        |hand_on| each_batch(reader, trace_id, hand_on),
        |batch| {
            let json = masked(serde_json::to_string(&batch)?);
            Ok(write!(file, "{}{json}", mem::replace(&mut comma, ","))?)
        },
    )?;
    file.write_all(b"]}\n")?;
    Ok(file.flush()?)
}

fn each_batch(
    reader: &Reader,
    trace_id: TraceId,
    mut take: impl FnMut(ResourceSpans) -> Result<()>,
) -> Result<()> {
    let trace = reader.trace(trace_id)?;
    if trace.origin == Some(Origin::Received) {
        return inbound::as_received(reader, trace_id)?.into_iter().try_for_each(take);
    }
    let spans = reader.spans(trace_id)?;
    let (messages, mut carried) = messages_of(reader, &spans)?;
    let whole = |span: SpanRecord| {
        let own = carried.remove(&span.span_id).unwrap_or_default();
        let own: Vec<_> = own.iter().map(|id| &messages[id]).collect();
        let mut attributes = content::attributes(&span, ATTRIBUTE_BYTES, |id| {
            Ok(id.and_then(|id| messages.get(&id)))
        })?;
        attributes.push(KeyValue::new(names::MESSAGES, serde_json::to_string(&own)?));
        let edges = [(names::INPUT_MESSAGE, span.input), (names::OUTPUT_MESSAGE, span.output)];
        attributes
            .extend(edges.iter().filter_map(|(name, id)| Some(KeyValue::new(*name, (*id)?.0))));
        attributes.extend(span.error.clone().map(|it| KeyValue::new(names::ERROR_MESSAGE, it)));
        Ok(convert::span_data(span, trace.conversation_id, Some(attributes)))
    };
    let resource = values::from_json(telemetry::resource());
    let resource = (&Resource::builder_empty().with_attributes(resource).build()).into();
    let mut spans = spans.into_iter().map(whole).peekable();
    while spans.peek().is_some() {
        let batch = spans.by_ref().take(BATCH).collect::<Result<_>>()?;
        group_spans_by_resource_and_scope(batch, &resource).into_iter().try_for_each(&mut take)?;
    }
    Ok(())
}

type Carried = HashMap<SpanId, Vec<MessageId>>;

/// All that the spans were given or produced, and which span produced each. What came from earlier
/// requests goes with the first.
fn messages_of(
    reader: &Reader,
    spans: &[SpanRecord],
) -> Result<(HashMap<MessageId, Message>, Carried)> {
    let own: HashSet<_> = spans.iter().map(|span| span.span_id).collect();
    let mut open: Vec<_> =
        spans.iter().flat_map(|span| [span.input, span.output]).flatten().collect();
    let (mut messages, mut carried) = (HashMap::new(), Carried::new());
    while let Some(id) = open.pop() {
        let Some(mut message) = reader.message((!messages.contains_key(&id)).then_some(id))? else {
            continue;
        };
        open.extend(
            [message.parent, message.body.source, Some(message.root)].into_iter().flatten(),
        );
        // They lead into the ledger, which stays behind.
        message.body.files.clear();
        let carrier = Some(message.span_id).filter(|id| own.contains(id));
        carried.entry(carrier.unwrap_or(spans[0].span_id)).or_default().push(id);
        messages.insert(id, message);
    }
    Ok((messages, carried))
}
