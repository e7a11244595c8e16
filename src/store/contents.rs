//! Text, stored once by hash and compressed.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OptionalExtension};
use zstd::bulk::{Compressor, Decompressor};

use crate::types::{Node, hash_of};

/// What stands for a text that has been erased.
pub const ERASED: &str = "[erased]";
/// Below this many bytes, compression saves too little to pay for its time.
const WORTH_COMPRESSING: usize = 256;

thread_local! {
    /// Making one costs more than unpacking a short text does.
    static UNPACKER: RefCell<Decompressor<'static>> = RefCell::default();
}

pub struct ContentWriter(Compressor<'static>);

impl ContentWriter {
    pub fn new() -> Result<Self> {
        Ok(Self(Compressor::new(1)?))
    }

    /// The text's row, which is added if it is new. Empty text has none.
    pub fn put(&mut self, connection: &Connection, text: &str) -> Result<Option<i64>> {
        (!text.is_empty()).then(|| self.put_bytes(connection, text.as_bytes())).transpose()
    }

    /// One side of a change, as its content's id and its mode.
    pub fn put_node(
        &mut self,
        connection: &Connection,
        node: Option<&Node>,
    ) -> Result<(Option<i64>, Option<u32>)> {
        let Some(node) = node else { return Ok((None, None)) };
        Ok((Some(self.put_bytes(connection, &node.content)?), node.mode))
    }

    pub fn put_bytes(&mut self, connection: &Connection, plain: &[u8]) -> Result<i64> {
        let hash = *blake3::hash(plain).as_bytes();
        let mut find =
            connection.prepare_cached("SELECT id, data NOT NULL FROM contents WHERE hash = ?")?;
        let known = find.query_row([hash], |row| <(i64, bool)>::try_from(row)).optional()?;
        if let Some((id, true)) = known {
            return Ok(id);
        }
        let packed =
            (plain.len() >= WORTH_COMPRESSING).then(|| self.0.compress(plain)).transpose()?;
        let data = packed.as_deref().filter(|packed| packed.len() < plain.len()).unwrap_or(plain);
        // What was erased can be written again.
        if let Some((id, _)) = known {
            connection.execute("UPDATE contents SET data = ? WHERE id = ?", (data, id))?;
            return Ok(id);
        }
        let add = "INSERT INTO contents (hash, size, data) VALUES (?, ?, ?)";
        Ok(connection.prepare_cached(add)?.insert((hash, plain.len(), data))?)
    }
}

pub fn get(connection: &Connection, id: i64) -> Result<String> {
    String::from_utf8(bytes(connection, id)?).with_context(|| damaged(id))
}

pub fn bytes(connection: &Connection, id: i64) -> Result<Vec<u8>> {
    let read = || {
        let mut select =
            connection.prepare_cached("SELECT size, data FROM contents WHERE id = ?")?;
        unpack(select.query_row([id], |row| row.try_into())?)
    };
    Ok(read().with_context(|| damaged(id))?.unwrap_or(ERASED.into()))
}

fn damaged(id: i64) -> String {
    format!("the store's content {id} is damaged")
}

/// The content with this hash in hex, checked against it. `None` if it has been erased.
pub fn by_hash(connection: &Connection, hash: &str) -> Result<Option<Vec<u8>>> {
    let mut select =
        connection.prepare_cached("SELECT size, data FROM contents WHERE hash = unhex(?)")?;
    let plain = unpack(select.query_row([hash], |row| row.try_into())?)?;
    ensure!(
        plain.as_ref().is_none_or(|plain| hash_of(plain) == hash),
        "it does not match its hash"
    );
    Ok(plain)
}

fn unpack((size, data): (usize, Option<Vec<u8>>)) -> Result<Option<Vec<u8>>> {
    let unpack = |data: Vec<u8>| {
        if data.len() < size {
            UNPACKER.with_borrow_mut(|it| it.decompress(&data, size))
        } else {
            Ok(data)
        }
    };
    Ok(data.map(unpack).transpose()?)
}
