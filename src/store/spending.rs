//! What each process spent on each day, for the daily cost limit.

use anyhow::Result;
use rusqlite::Connection;

use super::{Reader, Recorder};

/// The UTC day of a time, counted from the Unix epoch.
pub fn day_of(nanos: i64) -> i64 {
    nanos / (24 * 60 * 60 * 1_000_000_000)
}

pub fn add(connection: &Connection, day: i64, owner: i64, cost_usd: f64) -> Result<()> {
    let mut add = connection.prepare_cached(
        "INSERT INTO spending (day, owner, cost_usd) VALUES (?, ?, ?)
         ON CONFLICT DO UPDATE SET cost_usd = cost_usd + excluded.cost_usd",
    )?;
    add.execute((day, owner, cost_usd))?;
    Ok(())
}

impl Reader {
    /// What all processes but the recorder's spent on `day`.
    pub fn spent_by_others(&self, recorder: &Recorder, day: i64) -> Result<f64> {
        let sum = "SELECT total(cost_usd) FROM spending WHERE day = ? AND owner != ?";
        Ok(self.connection.query_row(sum, [day, recorder.owner()], |row| row.get(0))?)
    }
}
