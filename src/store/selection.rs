//! Which conversations and received traces a deletion takes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use rusqlite::Connection;

use super::Reader;
use crate::types::{ConversationId, NotFound, SetupError, TraceId};

/// More than a span takes on disk, with its index entries and its messages' rows.
const SPAN_BYTES: u64 = 1536;

/// What is deleted as a whole. A request's history is its conversation's, so it cannot go alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub enum Unit {
    #[serde(rename = "conversation_id")]
    Conversation(ConversationId),
    #[serde(rename = "trace_id")]
    Received(TraceId),
}

#[derive(Default)]
pub struct Holding {
    /// Rows of `traces`.
    pub traces: Vec<i64>,
    pub title: String,
    pub spans: u64,
    /// When something last happened in it.
    pub last: i64,
    /// The conversations that are forks of its traces.
    forks: Vec<Unit>,
    /// One of its traces wrote a version of a note that still exists.
    pub has_note: bool,
    /// The end of one of its requests has not been committed.
    pub is_running: bool,
}

/// All that could be deleted.
pub struct Holdings(pub BTreeMap<Unit, Holding>);

impl Holdings {
    pub fn read(connection: &Connection) -> Result<Self> {
        let mut units: BTreeMap<Unit, Holding> = BTreeMap::new();
        let mut select = connection.prepare(
            "SELECT id, trace_id, conversation_id, fork_of, title, span_count,
                    max(coalesce(ended_at, started_at), coalesce(arrived_at, 0)),
                    trace_id IN (SELECT writes.trace_id FROM notes JOIN writes AS latest ON latest.id = write
                                 JOIN writes ON writes.workspace IS NULL AND writes.target = latest.target
                                 WHERE latest.new AND writes.kind = 'note' AND writes.trace_id NOT NULL),
                    status = 'running' AND conversation_id NOT NULL
             FROM traces WHERE conversation_id NOT NULL OR origin = 'received' ORDER BY id",
        )?;
        let (mut rows, mut homes) = (select.query([])?, HashMap::<TraceId, Unit>::new());
        while let Some(row) = rows.next()? {
            let (trace_id, conversation): (TraceId, Option<ConversationId>) =
                (row.get(1)?, row.get(2)?);
            let (fork_of, title): (Option<TraceId>, String) = (row.get(3)?, row.get(4)?);
            let unit = conversation.map_or(Unit::Received(trace_id), Unit::Conversation);
            homes.insert(trace_id, unit);
            let holding = units.entry(unit).or_insert(Holding { title, ..Holding::default() });
            holding.traces.push(row.get(0)?);
            holding.spans += row.get::<_, u64>(5)?;
            holding.last = holding.last.max(row.get(6)?);
            holding.has_note |= row.get::<_, bool>(7)?;
            holding.is_running |= row.get::<_, bool>(8)?;
            if let Some(home) = fork_of.and_then(|first| homes.get(&first)) {
                units.entry(*home).or_default().forks.push(unit);
            }
        }
        Ok(Self(units))
    }

    /// A unit and its forks, which hold copies of its steps.
    pub fn family(&self, unit: Unit) -> BTreeSet<Unit> {
        let (mut family, mut open) = (BTreeSet::new(), vec![unit]);
        while let Some(unit) = open.pop() {
            if family.insert(unit) {
                open.extend(self.0.get(&unit).into_iter().flat_map(|it| &it.forks));
            }
        }
        family
    }

    /// Each unit with the time of its family's last step, oldest first.
    pub fn by_age(&self) -> Vec<(i64, Unit)> {
        let last = |unit| self.family(unit).iter().map(|it| self.0[it].last).max();
        let mut units: Vec<_> = self.0.keys().filter_map(|&it| Some((last(it)?, it))).collect();
        units.sort();
        units
    }
}

/// No less than deleting each trace would free, by its row. Shared texts count for each.
pub fn weights(connection: &Connection) -> Result<HashMap<i64, u64>> {
    let mut select = connection.prepare(
        "SELECT trace, sum(bytes) FROM (
            SELECT id AS trace, span_count * ? AS bytes FROM traces
            UNION ALL SELECT trace, length(data) FROM messages
                      JOIN contents ON contents.id IN (text, reasoning, calls, opaque)
            UNION ALL SELECT trace, length(data) FROM (SELECT DISTINCT trace, value FROM received, json_each(chunks))
                      JOIN contents ON contents.id = value
            UNION ALL SELECT traces.id, length(data) FROM writes JOIN traces USING (trace_id)
                      JOIN contents ON contents.id IN (old, new)
         ) GROUP BY trace",
    )?;
    Ok(select.query_map([SPAN_BYTES], |row| row.try_into())?.collect::<Result<_, _>>()?)
}

impl Reader {
    /// The conversation or received trace whose id starts with `prefix`.
    pub fn find_unit(&self, prefix: &str) -> Result<Unit> {
        let trace = match (self.find_conversation(prefix), self.find_trace(prefix)) {
            (Ok(_), Ok(_)) => {
                return Err(SetupError(format!(
                    "several ids start with {prefix:?}. Give more of it."
                ))
                .into());
            }
            (Ok(id), Err(_)) => return Ok(Unit::Conversation(id)),
            (Err(error), _) if !error.is::<NotFound>() => return Err(error),
            (_, Err(error)) if error.is::<NotFound>() => {
                let advice = "`spanloom traces` lists the traces";
                return Err(NotFound(format!(
                    "there is no conversation or trace {prefix:?}. {advice}."
                ))
                .into());
            }
            (_, trace) => self.trace(trace?)?,
        };
        let Some(id) = trace.conversation_id else { return Ok(Unit::Received(trace.trace_id)) };
        let others = "SELECT count(*) - 1 FROM traces WHERE conversation_id = ?";
        match self.connection.query_row(others, [id], |row| row.get::<_, u64>(0))? {
            0 => Ok(Unit::Conversation(id)),
            _ => Err(SetupError(format!(
                "that trace shares its history with other requests. To delete them all: spanloom delete {id}"
            )).into()),
        }
    }
}
