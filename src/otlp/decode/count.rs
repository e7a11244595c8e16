//! How many values a request holds, without building any. A value of two bytes can take hundreds
//! in memory, so a limit on bytes alone bounds little. A list or an object counts twice.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// OTLP's messages that hold others.
#[derive(Clone, Copy)]
enum Message {
    Request,
    ResourceSpans,
    Resource,
    ScopeSpans,
    Span,
    /// An event or a scope.
    Attributed,
    Link,
    KeyValue,
    AnyValue,
    Array,
    List,
    Plain,
}

impl Message {
    fn inside(self, field: u32) -> Option<Self> {
        use Message::*;
        Some(match (self, field) {
            (Request, 1) => ResourceSpans,
            (ResourceSpans, 1) => Resource,
            (ResourceSpans, 2) => ScopeSpans,
            (ScopeSpans, 2) => Span,
            (ScopeSpans, 1) | (Span, 11) => Attributed,
            (Span, 13) => Link,
            (Resource | List, 1) | (Span, 9) | (Attributed, 3) | (Link, 4) => KeyValue,
            (KeyValue, 2) | (Array, 1) => AnyValue,
            (AnyValue, 5) => Array,
            (AnyValue, 6) => List,
            (Resource, 3) => Plain,
            _ => return None,
        })
    }
}

/// Up to the first fault, which the decoder then reports.
pub fn in_protobuf(bytes: &[u8]) -> usize {
    /// Deeper than the decoder goes.
    const DEEPEST: usize = 128;
    let (mut open, mut count) = (vec![(Message::Request, bytes)], 0);
    while let Some((message, mut rest)) = open.pop().filter(|_| open.len() < DEEPEST) {
        let Ok((field, form)) = decode_key(&mut rest) else { continue };
        count += 1;
        match message.inside(field).filter(|_| form == WireType::LengthDelimited) {
            Some(inner) => {
                let length = decode_varint(&mut rest).ok();
                let Some((own, rest)) = length.and_then(|it| rest.split_at_checked(it as usize))
                else {
                    break;
                };
                open.extend([(message, rest), (inner, own)]);
                count += 1;
            }
            None if skip_field(form, field, &mut rest, DecodeContext::default()).is_ok() => {
                open.push((message, rest))
            }
            None => break,
        }
    }
    count
}

pub fn in_json(text: &str) -> usize {
    let (mut bytes, mut is_in_string, mut count) = (text.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}
