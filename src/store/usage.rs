//! What model and tool calls have used, over time and by name.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use anyhow::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::Reader;
use crate::types::{Kind, MAIN, SpanId, TOOL_SPAN, round_cost, timestamp};

#[derive(Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct UsageReport {
    /// Oldest first, with none left out.
    pub periods: Vec<Period>,
    pub agents: BTreeMap<String, Tally>,
    pub models: BTreeMap<String, Tally>,
    pub tools: BTreeMap<String, Tally>,
}

#[derive(Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Period {
    /// RFC 3339, in UTC.
    pub start: String,
    pub main: Tally,
    pub helpers: Tally,
}

/// Of calls. For an agent, `calls` and `failures` count its turns or helpers instead.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Tally {
    pub calls: u64,
    /// Those that ended in an error or were denied.
    pub failures: u64,
    /// With the estimates for calls that reported none.
    pub tokens: u64,
    /// Null if no call has a price.
    pub cost_usd: Option<f64>,
    /// Model calls that used tokens and have no price.
    pub unpriced_calls: u64,
    pub duration_ms: f64,
}

impl Tally {
    fn count_for(self, name: &str, table: &mut BTreeMap<String, Self>) {
        match table.get_mut(name) {
            Some(sum) => sum.add(self),
            None => drop(table.insert(name.into(), self)),
        }
    }

    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.failures += other.failures;
        self.tokens += other.tokens;
        self.cost_usd =
            self.cost_usd.into_iter().chain(other.cost_usd).reduce(|a, b| round_cost(a + b));
        self.unpriced_calls += other.unpriced_calls;
        self.duration_ms += other.duration_ms;
    }
}

impl Reader {
    /// Of the steps that started in `count` periods of `width` nanoseconds from `since` on, but for those that forks reused.
    pub fn usage(&self, since: i64, width: i64, count: i64) -> Result<UsageReport> {
        let mut select = self.connection.prepare(
            "SELECT kind, name, helper, spans.started_at, spans.ended_at - spans.started_at,
                    coalesce(mark IN ('reused', 'corrected'), 0), spans.status IN ('error', 'denied'),
                    coalesce(spans.input_tokens, 0) + coalesce(spans.output_tokens, 0) + coalesce(spans.estimated_tokens, 0),
                    spans.cost_usd, output NOT NULL, traces.id
             FROM traces CROSS JOIN spans ON spans.id BETWEEN traces.id << 32 AND traces.id << 32 | 0xffffffff
             WHERE coalesce(traces.ended_at >= ?, 1) AND kind IN ('agent', 'model', 'tool')
             ORDER BY traces.id, spans.id",
        )?;
        let period = |index| Period {
            start: timestamp(since + index * width),
            main: Tally::default(),
            helpers: Tally::default(),
        };
        let (agents, models, tools) = Default::default();
        let mut report =
            UsageReport { periods: (0..count).map(period).collect(), agents, models, tools };
        // The profile of each helper in the trace, and of its latest turn.
        let (mut trace, mut profiles) = (0, HashMap::<Option<SpanId>, String>::new());
        let mut rows = select.query([since])?;
        while let Some(row) = rows.next()? {
            if mem::replace(&mut trace, row.get::<_, i64>(10)?) != trace {
                profiles.clear();
            }
            let (kind, name): (Kind, _) = (row.get(0)?, row.get_ref(1)?.as_str()?);
            let name = ["invoke_agent ", "chat ", TOOL_SPAN]
                .iter()
                .find_map(|it| name.strip_prefix(it))
                .unwrap_or(name);
            if kind == Kind::Agent {
                profiles.insert(row.get(2)?, name.into());
            }
            let index = usize::try_from((row.get::<_, i64>(3)? - since).div_euclid(width)).ok();
            let (Some(period), false) =
                (index.and_then(|it| report.periods.get_mut(it)), row.get(5)?)
            else {
                continue;
            };
            let cost_usd: Option<f64> = row.get(8)?;
            let tally = Tally {
                calls: 1,
                failures: row.get(6)?,
                tokens: row.get(7)?,
                cost_usd,
                unpriced_calls: (kind == Kind::Model && cost_usd.is_none() && row.get(9)?).into(),
                duration_ms: row.get::<_, Option<f64>>(4)?.unwrap_or_default() / 1e6,
            };
            match kind {
                Kind::Agent => tally.count_for(name, &mut report.agents),
                Kind::Tool => tally.count_for(name, &mut report.tools),
                _ => {
                    let helper: Option<SpanId> = row.get(2)?;
                    if helper.is_none() { &mut period.main } else { &mut period.helpers }
                        .add(tally);
                    tally.count_for(name, &mut report.models);
                    let spent = Tally { calls: 0, failures: 0, duration_ms: 0.0, ..tally };
                    spent.count_for(
                        profiles.get(&helper).map_or(MAIN, String::as_str),
                        &mut report.agents,
                    );
                }
            }
        }
        Ok(report)
    }
}
