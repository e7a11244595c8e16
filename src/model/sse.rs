//! Server-sent events, decoded from bytes that may be split anywhere.

use memchr::memchr2;

#[derive(Default)]
pub struct Decoder {
    line: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
}

impl Decoder {
    /// Calls `on_data` with the data of each event that `bytes` completes.
    pub fn feed<E>(
        &mut self,
        mut bytes: &[u8],
        mut on_data: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr2(b'\n', b'\r', bytes) else {
                self.line.extend_from_slice(bytes);
                break;
            };
            self.line.extend_from_slice(&bytes[..end]);
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];

            let line = self.line.trim_prefix("\u{feff}".as_bytes());
            if let Some(value) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(value.trim_prefix(b" "));
                self.data.push(b'\n');
            } else if line.is_empty() && self.data.pop().is_some() {
                on_data(&self.data)?;
                self.data.clear();
            }
            self.line.clear();
        }
        Ok(())
    }

    /// Ends the stream. Some servers leave out the blank line after their last event.
    pub fn finish<E>(mut self, on_data: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        self.feed(b"\r\r", on_data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_bytes_are_split() {
        let stream =
            "\u{feff}data: 季度\r\n\r\n: ping\n\nevent: x\ndata:a\ndata:  b\r\rid: 1\n\ndata: last";
        for size in 1..=stream.len() {
            let mut events = Vec::new();
            let mut keep =
                |data: &[u8]| String::from_utf8(data.to_vec()).map(|text| events.push(text));
            let mut decoder = Decoder::default();
            for piece in stream.as_bytes().chunks(size) {
                decoder.feed(piece, &mut keep).unwrap();
            }
            decoder.finish(&mut keep).unwrap();
            assert_eq!(events, ["季度", "a\n b", "last"], "pieces of {size}");
        }
    }
}
