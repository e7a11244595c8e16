//! The run that a fork is taken from, and the calls and helpers that the fork takes from it later on.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use serde_json::Value;

use super::{copier::Copier, shadow::Shadow};
use crate::{
    analysis,
    runtime::{
        agent::Agent,
        approvals::Caller,
        brief::Brief,
        helper::Helper,
        remains::{PastHelper, Remains},
        request::Denial,
    },
    store::Reader,
    telemetry::{Place, call_of, names},
    tools::ToolError,
    types::{
        Body, Change, FileVersion, Kind, Mark, Message, MessageId, NotFound, RunStatus, SpanId,
        SpanRecord, SpanStatus, TraceId, TraceSummary, Write, WriteState,
    },
};

pub struct Original {
    pub trace: TraceSummary,
    pub root: SpanRecord,
    pub opening: Message,
    pub spans: Vec<SpanRecord>,
    pub helpers: HashMap<SpanId, PastHelper>,
    pub shadow: Shadow,
    places: HashMap<SpanId, usize>,
    /// By their tool spans, with their order.
    pub(super) writes: HashMap<SpanId, Vec<(usize, Write)>>,
    /// What each tool span showed.
    files: HashMap<SpanId, Vec<FileVersion>>,
    /// Each helper's spans, with those of all below it.
    families: HashMap<SpanId, Vec<usize>>,
    /// The tool spans by whether they are helpers', their names and their first arguments.
    calls: HashMap<(bool, String, String), Vec<usize>>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The spans that the fork has had.
    pub used: HashSet<SpanId>,
    /// The forked call, and the result that it and any call like it get. With none, they are run.
    pub forked: Option<(usize, Option<Body>)>,
}

/// A tool span, how its call is marked, its result and its writes.
type Recalled = (usize, Mark, Body, Vec<Change>);

impl Original {
    pub(super) fn read(reader: &Reader, trace_id: TraceId) -> Result<Self> {
        let (Remains { trace, root, opening, helpers, .. }, spans) =
            (Remains::read(reader, trace_id)?, reader.spans(trace_id)?);
        let helpers: HashMap<_, _> = helpers.into_iter().map(|it| (it.summary.id, it)).collect();
        let mut made = analysis::of_run(reader, trace_id)?;
        made.retain(|write| matches!(write.state, WriteState::Applied | WriteState::Proposed));
        let (shadow, mut writes) = (Shadow::before(&made), HashMap::<_, Vec<_>>::new());
        for (order, write) in made.into_iter().enumerate() {
            writes
                .entry(write.author.span_id.unwrap_or(SpanId(0)))
                .or_default()
                .push((order, write));
        }
        let (mut files, mut families, mut calls) =
            (HashMap::new(), HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, span) in spans.iter().enumerate() {
            let lineage = std::iter::successors(span.helper, |id| helpers.get(id)?.dispatch.helper);
            lineage.for_each(|id| families.entry(id).or_default().push(index));
            if let Some((tool, output)) = span.tool().zip(span.output) {
                files.insert(span.span_id, reader.files_of(output)?);
                let key =
                    (span.helper.is_some(), tool.into(), span.summary.clone().unwrap_or_default());
                calls.entry(key).or_default().push(index);
            }
        }
        let places = spans.iter().enumerate().map(|(index, span)| (span.span_id, index)).collect();
        Ok(Self {
            trace,
            root,
            opening,
            spans,
            helpers,
            shadow,
            places,
            writes,
            files,
            families,
            calls,
            state: Mutex::default(),
        })
    }

    pub(super) fn place_of(&self, id: SpanId) -> Result<usize> {
        Ok(*self
            .places
            .get(&id)
            .ok_or_else(|| NotFound(format!("trace {} has no span {id}.", self.trace.trace_id)))?)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of a fork's state panics")
    }

    /// The result that the same call had, if what it read and wrote is as it was then. Its writes are proposed again.
    pub async fn recall(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        asked: &str,
        summary: &str,
    ) -> Result<Option<Body>, ToolError> {
        let key =
            (caller.agent.helper.is_some(), caller.tool.name().to_owned(), summary.to_owned());
        let Some(candidates) = self.calls.get(&key).cloned() else { return Ok(None) };
        let (original, asked) =
            (self.clone(), serde_json::from_str::<Value>(asked).unwrap_or_default());
        let find = move |reader: &Reader| original.find_call(reader, candidates, &asked);
        let found = caller.agent.shared().recorder.store().read(find).await;
        let Some((index, mark, body, changes)) = found.map_err(ToolError::no_record)? else {
            return Ok(None);
        };
        let span = &self.spans[index];
        if span.status == SpanStatus::Denied
            && mark == Mark::Reused
            && caller.agent.request.allows(caller.tool)
        {
            return Ok(None);
        }
        caller.span.link(&Place::of(span));
        caller.span.set(names::MARK, mark.as_str());
        if mark == Mark::Reused {
            span.attribute::<i64>(names::EXIT_CODE)
                .into_iter()
                .for_each(|code| caller.span.set(names::EXIT_CODE, code));
            if span.status == SpanStatus::Denied {
                return Err(ToolError::Denied(
                    Denial::new(None, "", String::new(), &body.text).reason,
                ));
            }
        }
        self.shadow.propose(caller, changes);
        caller.agent.history.note_files(&body.files);
        Ok(Some(body))
    }

    fn find_call(
        &self,
        reader: &Reader,
        mut candidates: Vec<usize>,
        asked: &Value,
    ) -> Result<Option<Recalled>> {
        let is_same = |index: usize| {
            let (span, reply) = (&self.spans[index], reader.message(self.spans[index].input)?);
            let call = reply.as_ref().and_then(|reply| call_of(span, &reply.body));
            anyhow::Ok(call.is_some_and(|call| {
                serde_json::from_str::<Value>(&call.arguments).is_ok_and(|it| it == *asked)
            }))
        };
        let forked = self.state().forked.clone();
        if let Some((index, result)) = forked
            && self.spans[index].name == self.spans[candidates[0]].name
            && is_same(index)?
        {
            let stands = |result: &Body| match result.files.is_empty() {
                true => self.is_current(&[index]),
                false => result.files.iter().all(|file| self.shadow.may_be(&file.path, &file.hash)),
            };
            return Ok(result
                .filter(stands)
                .map(|result| (index, Mark::Corrected, result, Vec::new())));
        }
        // The next that the fork has not had, or else the last.
        let is_used = |index: usize| self.state().used.contains(&self.spans[index].span_id);
        candidates.sort_by_key(|&index| if is_used(index) { usize::MAX - index } else { index });
        for index in candidates {
            let span = &self.spans[index];
            let writes = self.writes.get(&span.span_id).map_or(&[][..], Vec::as_slice);
            if !matches!(span.status, SpanStatus::Ok | SpanStatus::Denied)
                || !self.is_current(&[index])
                || !is_same(index)?
            {
                continue;
            }
            let mut changes = Vec::new();
            for (_, write) in writes {
                let Some([old, new]) = reader.nodes(write)? else { return Ok(None) };
                changes.push(Change {
                    kind: write.kind,
                    ..Change::new(write.workspace.as_deref(), &write.target, old, new)
                });
            }
            self.state().used.insert(span.span_id);
            let result =
                reader.message(span.output)?.filter(|it| it.body.text != crate::store::ERASED);
            return Ok(result.map(|result| (index, Mark::Reused, result.body, changes)));
        }
        Ok(None)
    }

    /// Copies a helper that had the same task and brief and completed, in place of starting one.
    pub fn recall_helper(
        &self,
        dispatcher: &Agent,
        place: &Place,
        call: (MessageId, String),
        task: &str,
        brief: &Brief,
    ) -> Option<Arc<Helper>> {
        let attributes = crate::telemetry::values::to_json(brief.attributes());
        let is_alike = |span: &SpanRecord| {
            let own = span.attributes();
            [names::AGENT_NAME, names::REQUEST_MODEL, names::TOOLS]
                .iter()
                .all(|name| own.get(*name) == attributes.get(*name))
        };
        let mut same: Vec<_> = self
            .helpers
            .values()
            .filter(|it| it.summary.task == task && it.summary.status == RunStatus::Completed)
            .collect();
        same.sort_by_key(|it| it.summary.number);
        let found = same.into_iter().find(|PastHelper { summary, .. }| {
            let (family, mut state) = (&self.families[&summary.id], self.state());
            let ids = family.iter().map(|&index| self.spans[index].span_id);
            let is_free = !ids.clone().any(|id| state.used.contains(&id))
                && is_alike(&self.spans[family[0]])
                && self.is_current(family);
            state.used.extend(ids.filter(|_| is_free));
            is_free
        })?;

        let mut copier = Copier::new(&dispatcher.request, self);
        copier.join(
            found.dispatch.span_id,
            place,
            found.dispatch.helper.zip(dispatcher.helper.clone()),
        );
        let top = found.summary.id;
        for span in self.families[&top].iter().map(|&index| &self.spans[index]) {
            let is_helper = span.kind == Kind::Agent && span.helper == Some(span.span_id);
            copier.copy(
                span,
                is_helper.then(|| dispatcher.request.budget.count_helper()),
                (span.span_id == top).then(|| call.clone()),
            );
        }
        Some(copier.report(top, &dispatcher.team))
    }

    /// What the places that the original wrote held when one of its spans began.
    fn versions_at(&self, index: usize) -> HashMap<PathBuf, &Option<String>> {
        let mut writes: Vec<_> = self.writes.values().flatten().collect();
        writes.sort_by_key(|(order, _)| *order);
        let mut versions = HashMap::new();
        for (_, write) in writes {
            let version = versions.entry(write.place()).or_insert(&write.old_hash);
            if write
                .author
                .span_id
                .and_then(|id| self.places.get(&id))
                .is_none_or(|&place| place < index)
            {
                *version = &write.new_hash;
            }
        }
        versions
    }

    /// Whether these spans, in their order, would find the files and notes as they found them.
    fn is_current(&self, spans: &[usize]) -> bool {
        // Which files a command or a search looked at is not known, so all must be as they were.
        let looks_at = |tools: &[&str]| {
            spans
                .iter()
                .any(|&index| self.spans[index].tool().is_some_and(|it| tools.contains(&it)))
        };
        let (at_files, at_notes) =
            (looks_at(&["shell", "list_files", "search_files"]), looks_at(&["knowledge_search"]));
        let is_seen = |place: &Path| if place.is_absolute() { at_files } else { at_notes };
        if (at_files || at_notes) && !self.shadow.is_as(&self.versions_at(spans[0]), is_seen) {
            return false;
        }
        let mut own = HashSet::new();
        spans.iter().map(|&index| self.spans[index].span_id).all(|id| {
            let writes = self.writes.get(&id).into_iter().flatten().map(|(_, write)| write);
            let mut writes = writes.filter(|write| write.kind.has_versions());
            writes.all(|write| {
                !own.insert(write.place()) || self.shadow.may_be(&write.place(), &write.old_hash)
            }) && self
                .files
                .get(&id)
                .into_iter()
                .flatten()
                .all(|file| own.contains(&file.path) || self.shadow.may_be(&file.path, &file.hash))
        })
    }
}
