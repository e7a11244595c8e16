//! Text, stored once by hash and compressed.

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension};
use zstd::bulk::Compressor;

/// Below this many bytes, compression saves too little to pay for its time.
const WORTH_COMPRESSING: usize = 256;

pub struct ContentWriter(Compressor<'static>);

impl ContentWriter {
    pub fn new() -> Result<Self> {
        Ok(Self(Compressor::new(1)?))
    }

    /// The text's row, which is added if it is new. Empty text has none.
    pub fn put(&mut self, connection: &Connection, text: &str) -> Result<Option<i64>> {
        (!text.is_empty()).then(|| self.put_bytes(connection, text.as_bytes())).transpose()
    }

    pub fn put_bytes(&mut self, connection: &Connection, plain: &[u8]) -> Result<i64> {
        let hash = *blake3::hash(plain).as_bytes();
        let mut find = connection.prepare_cached("SELECT id FROM contents WHERE hash = ?")?;
        if let Some(id) = find.query_row([hash], |row| row.get(0)).optional()? {
            return Ok(id);
        }
        let packed =
            (plain.len() >= WORTH_COMPRESSING).then(|| self.0.compress(plain)).transpose()?;
        let data = packed.as_deref().filter(|packed| packed.len() < plain.len()).unwrap_or(plain);
        let mut add = connection
            .prepare_cached("INSERT INTO contents (hash, size, data) VALUES (?, ?, ?)")?;
        Ok(add.insert((hash, plain.len(), data))?)
    }
}

pub fn get(connection: &Connection, id: i64) -> Result<String> {
    let read = || {
        let mut select =
            connection.prepare_cached("SELECT size, data FROM contents WHERE id = ?")?;
        let (size, data): (usize, Vec<u8>) = select.query_row([id], |row| row.try_into())?;
        let plain = if data.len() < size { zstd::bulk::decompress(&data, size)? } else { data };
        anyhow::Ok(String::from_utf8(plain)?)
    };
    read().with_context(|| format!("the store's content {id} is damaged"))
}
