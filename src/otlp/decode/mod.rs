//! Reading traces as collectors, back ends and their download buttons write them.

mod count;
mod jaeger;
mod json;

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::ResourceSpans,
};
use prost::Message;
use serde_json::{Deserializer, Value};

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// Values. An export has about 100 for each span.
const MOST_IN_A_FILE: usize = 100_000_000;

/// The input is beyond this limit.
#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("it holds more than {} MiB", .0 >> 20)]
    Bytes(usize),
    #[error("it holds more than {0} values. Send fewer spans at a time")]
    Values(usize),
}

pub fn read_up_to(source: impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, TooLarge::Bytes(limit));
    Ok(bytes)
}

/// The bytes, unpacked if they are gzip or zstd.
pub fn unpack(bytes: Vec<u8>, limit: usize) -> Result<Vec<u8>> {
    let packed: Box<dyn Read> = match &bytes {
        it if it.starts_with(GZIP) => Box::new(flate2::read::MultiGzDecoder::new(&it[..])),
        it if it.starts_with(ZSTD) => Box::new(zstd::Decoder::new(&it[..])?),
        _ => return Ok(bytes),
    };
    read_up_to(packed, limit).context("it cannot be unpacked")
}

pub fn protobuf(bytes: &[u8], most_values: usize) -> Result<Vec<ResourceSpans>> {
    ensure!(count::in_protobuf(bytes) <= most_values, TooLarge::Values(most_values));
    Ok(ExportTraceServiceRequest::decode(bytes).context("it is not OTLP protobuf")?.resource_spans)
}

/// One JSON document, or one after another.
pub fn json(bytes: &[u8], most_values: usize) -> Result<Vec<ResourceSpans>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "it is neither OTLP protobuf nor JSON in UTF-8");
    ensure!(count::in_json(&text) <= most_values, TooLarge::Values(most_values));
    let mut batches = Vec::new();
    for document in Deserializer::from_str(&text).into_iter() {
        add_document(document.context("it is not valid JSON")?, &mut batches)?;
    }
    Ok(batches)
}

/// A file in any of the forms, none of which says which it is.
pub fn file(bytes: Vec<u8>, limit: usize) -> Result<Vec<ResourceSpans>> {
    let bytes = unpack(bytes, limit)?;
    let Some(frames) = frames(&bytes) else { return request(&bytes) };
    let (mut batches, mut total) = (Vec::new(), 0);
    for frame in frames {
        let frame = unpack(frame.into(), limit)?;
        total += frame.len();
        ensure!(total <= limit, TooLarge::Bytes(limit));
        batches.extend(request(&frame)?);
    }
    Ok(batches)
}

fn request(bytes: &[u8]) -> Result<Vec<ResourceSpans>> {
    // Protobuf starts with what is a line feed in JSON.
    match bytes.starts_with(b"\n").then(|| protobuf(bytes, MOST_IN_A_FILE)) {
        Some(Err(error)) => json(bytes, MOST_IN_A_FILE).map_err(|_| error),
        Some(batches) => batches,
        None => json(bytes, MOST_IN_A_FILE),
    }
}

/// The Collector's file exporter puts its length before each request that is binary or packed.
fn frames(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk()?;
        let (frame, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        frames.push(Some(frame).filter(|frame| frame.first().is_some_and(|byte| *byte != 0))?);
        bytes = rest;
    }
    Some(frames)
}

fn add_document(document: Value, batches: &mut Vec<ResourceSpans>) -> Result<()> {
    let mut fields = match document {
        Value::Null => return Ok(()),
        Value::Array(all) => return all.into_iter().try_for_each(|it| add_document(it, batches)),
        Value::Object(fields) => fields,
        _ => bail!("it holds no trace"),
    };
    let is_jaeger = fields.contains_key("processes");
    // The file exporter may write all signals to one file.
    let is_other = fields.is_empty() || fields.keys().any(|key| key.starts_with("resource"));
    let mut take = |names: &[&str]| names.iter().find_map(|name| fields.remove(*name));
    if let Some(list) = take(&["resourceSpans", "resource_spans", "batches"]) {
        for batch in json::list(list) {
            batches.push(json::resource_spans(batch)?);
        }
    } else if let Some(inner) = take(&["data", "result", "trace"]) {
        add_document(inner, batches)?;
    } else if is_jaeger {
        batches.extend(jaeger::trace(fields.into())?);
    } else if !is_other {
        bail!("it is neither OTLP nor a trace from Jaeger or Tempo");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bytes: &[u8]) {
        let Ok(resource_spans) = json(bytes, usize::MAX) else { return };
        let request = ExportTraceServiceRequest { resource_spans };
        let again = json(&serde_json::to_vec(&request).unwrap(), usize::MAX).unwrap();
        let bytes_of =
            |resource_spans| ExportTraceServiceRequest { resource_spans }.encode_to_vec();
        assert!(bytes_of(again) == request.encode_to_vec(), "its export reads differently");
    }

    #[test]
    fn damaged_json_is_refused_or_reads_the_same_after_an_export() {
        let otlp = r#"{"resourceSpans": [{"resource": {"attributes": [{"key": "a", "value": {"boolValue": true}}]}, "scopeSpans": [{"scope": {"name": "s"},
            "spans": [{"traceId": "0af7651916cd43dd8448eb211c80319c", "spanId": "b7ad6b7169203331", "kind": 2, "startTimeUnixNano": 17, "endTimeUnixNano": "18",
            "status": {"code": 2}, "events": [{"name": "e", "timeUnixNano": 5}], "attributes": [{"key": "n", "value": {"intValue": 3}},
            {"key": "l", "value": {"arrayValue": {"values": [{"doubleValue": 1.5}, {"bytesValue": "AQ=="}, {}]}}}]}]}]}]}"#;
        let jaeger = r#"{"data": [{"processes": {"p": {"serviceName": "s", "tags": []}}, "spans": [{"traceID": "af7", "spanID": "b7", "processID": "p",
            "operationName": "o", "startTime": 17, "duration": 4, "references": [{"refType": "CHILD_OF", "traceID": "af7", "spanID": "1"}],
            "tags": [{"key": "k", "type": "float64", "value": 1.5}], "logs": [{"timestamp": 18, "fields": []}]}]}]}"#;
        assert!(
            [otlp, jaeger].iter().all(|it| json(it.as_bytes(), usize::MAX).unwrap().len() == 1)
        );
        crate::scramble::each(&[otlp.into(), jaeger.into()], check);
    }
}
