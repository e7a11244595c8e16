//! The walk from a message that holds some text to each step that it came from.

use std::{collections::HashSet, rc::Rc};

use anyhow::Result;

use super::{
    Blame, Confidence, Gap, Hop, OtherOrigin, Start, Verdict, cause,
    crossing::{self, Writer},
    inputs::{self, Evidence, Sought, Source, is_finder},
};
use crate::{
    analysis::{
        matching::{Likeness, Needle, Relation, Sense, Text},
        record::{Record, Sheet},
    },
    telemetry::names,
    types::{Kind, Mark, MessageId, NotFound, Role, SpanId, SpanRecord, format::short},
};

/// With this many words of its own on the line, a result is more than an echo of its arguments.
const OWN_WORDS: usize = 5;

/// It stops looking once it has found `most` sources.
pub fn trace(record: &Record<'_>, start: &Start, needle: &Needle, most: usize) -> Result<Blame> {
    let mut walk = Walk {
        record,
        needle,
        found: Found::default(),
        seen: HashSet::new(),
        seen_calls: HashSet::new(),
    };
    let sought = Sought(needle, None);
    let whole = || Evidence::whole(needle.as_str());
    let mut leads = match start {
        Start::Message(sheet) | Start::Given(sheet, _) => {
            let evidence = sought.find_among(sheet.texts(false)).unwrap_or_else(whole);
            let producer = record.span(sheet.message.trace_id, sheet.message.span_id)?;
            let from = match start {
                Start::Given(_, span) if producer.is_none() => {
                    Some(walk.visit(span, &evidence, None))
                }
                _ => None,
            };
            vec![Lead {
                source: Source { sheet: sheet.clone(), evidence, is_outranked: false },
                from,
            }]
        }
        Start::Call(span, write) => walk.wrote(span, *write, &whole(), None, sought)?,
    };
    while let Some(lead) = leads.pop() {
        if walk.found.sources >= most {
            walk.found.is_partial = true;
            break;
        }
        if walk.seen.insert(lead.source.sheet.message.id) {
            leads.extend(walk.follow(lead)?.into_iter().rev());
        }
    }
    walk.conclude()
}

/// A message that holds the text, and the visit that led to it.
struct Lead {
    source: Source,
    from: Option<usize>,
}

struct Walk<'a> {
    record: &'a Record<'a>,
    needle: &'a Needle,
    found: Found,
    seen: HashSet<MessageId>,
    seen_calls: HashSet<SpanId>,
}

#[derive(Default)]
struct Found {
    visits: Vec<Visit>,
    /// The visits that lead no further.
    ends: Vec<(usize, Verdict)>,
    gaps: Vec<(usize, String)>,
    caveats: Vec<(usize, String)>,
    /// How many of the ends are no model's own words.
    sources: usize,
    is_partial: bool,
}

struct Visit {
    span: SpanRecord,
    evidence: Evidence,
    write: Option<i64>,
    from: Option<usize>,
    is_outranked: bool,
}

impl Walk<'_> {
    /// Visits the step that produced the lead's message, and returns that step's own sources.
    fn follow(&mut self, Lead { source, from }: Lead) -> Result<Vec<Lead>> {
        let Source { sheet, evidence, is_outranked } = source;
        let message = &sheet.message;
        let Some(span) = self.record.span(message.trace_id, message.span_id)? else {
            let reason = match message.span_id {
                SpanId::UNKNOWN => format!(
                    "No span of the trace produced the {} message that holds it.",
                    sheet.role()
                ),
                id => format!("Step {} is missing from the record.", short(id)),
            };
            return self.lacks(from.ok_or(NotFound(reason.clone()))?, reason);
        };
        // It may have been reworded again from how it stands here.
        let is_reworded =
            evidence.hit.likeness == Likeness::Similar && self.needle.value().is_none();
        let wording = is_reworded.then(|| Needle::wording(&evidence.matched));
        let sought = Sought(self.needle, wording.as_ref());

        let quoted = self.record.sheet(message.body.source)?;
        let passed_on = quoted.as_ref().and_then(|it| Some((it.clone(), sought.find(&it.text)?)));
        // Of a helper's result, the answer reads better than the JSON around it.
        let shown = passed_on.as_ref().map_or(&evidence, |(_, evidence)| evidence);
        let visit = self.visit(&span, shown, from);
        self.found.visits[visit].is_outranked |= is_outranked;

        let drawn_on = self.drawn_on(&span, &sheet, visit, sought)?;
        match (sheet.role(), passed_on) {
            _ if !drawn_on.is_empty() => Ok(drawn_on),
            _ if span.mark == Some(Mark::Corrected) && !evidence.hit.is_framing => {
                self.end(visit, Verdict::User)
            }

            (_, Some((quoted, evidence))) => {
                let visit = self.name_helper(&span, &quoted, &evidence, visit)?;
                Ok(vec![lead(quoted, evidence, visit)])
            }
            _ if message.body.source.is_some() && quoted.is_none_or(|it| it.is_erased()) => self
                .lacks(
                    visit,
                    format!(
                        "What step {} passed on is missing from the record.",
                        short(span.span_id)
                    ),
                ),
            (Role::System | Role::Notice, _) => self.end(visit, Verdict::Instructions),
            _ if span.kind == Kind::Request => self.end(visit, Verdict::User),
            // The root of a received trace can be of any kind.
            (Role::User, _) if span.kind != Kind::Tool => self.end(visit, Verdict::User),
            (Role::Assistant, _) => self.written(&span, visit, sought),
            (Role::Helper, _) => self.end(visit, Verdict::Tool),
            (Role::User, _) => match self.asked(&span, visit, sought)? {
                Some((_, lead)) => Ok(vec![lead]),
                None => self.end(visit, Verdict::Tool),
            },
            (Role::Tool, _) if span.kind == Kind::Agent => {
                self.lacks(visit, "No span of the trace returned the result that holds it.".into())
            }
            (Role::Tool, _) => self.returned(&span, &sheet, visit, sought),
        }
    }

    /// Those of the messages that a received one may have been put together from which hold it.
    fn drawn_on(
        &mut self,
        span: &SpanRecord,
        sheet: &Sheet,
        visit: usize,
        sought: Sought<'_>,
    ) -> Result<Vec<Lead>> {
        let mut leads = Vec::new();
        for &id in &sheet.message.body.quotes {
            let Some(quoted) = self.record.sheet(id)? else { continue };
            let found = sought.find_among(quoted.texts(true)).filter(|it| it.hit.is_sure());
            let Some(evidence) = found else { continue };
            let visit = self.name_helper(span, &quoted, &evidence, visit)?;
            leads.push(lead(quoted, evidence, visit));
        }
        Ok(leads)
    }

    /// A model call wrote it.
    fn written(
        &mut self,
        call: &SpanRecord,
        visit: usize,
        sought: Sought<'_>,
    ) -> Result<Vec<Lead>> {
        let inputs = inputs::of_call(self.record, call, sought)?;
        self.found.gaps.extend(inputs.gaps.into_iter().map(|reason| (visit, reason)));
        self.found.caveats.extend(inputs.caveat.map(|caveat| (visit, caveat)));
        self.found.ends.extend(inputs.sources.is_empty().then_some((visit, Verdict::Model)));
        Ok(inputs.sources.into_iter().map(|source| Lead { source, from: Some(visit) }).collect())
    }

    /// A tool returned it: as an echo of its arguments, from a write in the ledger, or from outside.
    fn returned(
        &mut self,
        tool: &SpanRecord,
        result: &Sheet,
        visit: usize,
        sought: Sought<'_>,
    ) -> Result<Vec<Lead>> {
        let Evidence { hit, excerpt, .. } = self.found.visits[visit].evidence.clone();
        if let Some((finds, lead)) = self.asked(tool, visit, sought)?
            && (!finds || tool.error.is_some() || hit.is_framing)
            && (self.needle.value().is_some()
                || lead.source.evidence.hit.likeness <= hit.likeness.max(Likeness::Equivalent))
        {
            let asked: HashSet<_> =
                lead.source.sheet.arguments.iter().flat_map(|it| it.keys(true)).collect();
            let own = Text::new(excerpt).keys(true).filter(|key| !asked.contains(key)).count();
            let says_more = own >= OWN_WORDS && tool.error.is_none() && !hit.is_framing;
            self.found.ends.extend(says_more.then_some((visit, Verdict::Tool)));
            return Ok(vec![lead]);
        }
        let doubts = cause::doubts(self.record, tool, result, sought.0, &hit)?;
        self.found.caveats.extend(doubts.into_iter().map(|doubt| (visit, doubt)));
        let writers = crossing::of_result(self.record, tool, result, sought.0)?;
        self.cross(writers, visit, sought)
    }

    /// A tool call was given it, or wrote it somewhere.
    fn wrote(
        &mut self,
        tool: &SpanRecord,
        write: Option<i64>,
        evidence: &Evidence,
        from: Option<usize>,
        sought: Sought<'_>,
    ) -> Result<Vec<Lead>> {
        let visit = self.visit(tool, evidence, from);
        self.found.visits[visit].write = write;
        if let Some((_, lead)) =
            self.asked(tool, visit, sought)?.filter(|it| !it.0 || write.is_none())
        {
            self.found.visits[visit].evidence = lead.source.evidence.clone();
            return Ok(vec![lead]);
        }
        // If the model did not spell it out, its command copied it or worked it out.
        let writers = crossing::of_command(self.record, tool, "", sought.0)?;
        self.cross(writers, visit, sought)
    }

    fn cross(
        &mut self,
        writers: Vec<Writer>,
        visit: usize,
        sought: Sought<'_>,
    ) -> Result<Vec<Lead>> {
        let mut leads = Vec::new();
        for writer in writers {
            leads.extend(match writer {
                Writer::Outside => self.end(visit, Verdict::Tool)?,
                Writer::Lost(reason) => self.lacks(visit, reason)?,
                Writer::Call(span, write, evidence) if self.seen_calls.insert(span.span_id) => {
                    self.wrote(&span, write, &evidence, Some(visit), sought)?
                }
                Writer::Call(..) => Vec::new(),
            });
        }
        Ok(leads)
    }

    /// The reply that asked for a tool call, if the text is in the arguments, and whether that tool finds things.
    fn asked(
        &mut self,
        tool: &SpanRecord,
        visit: usize,
        sought: Sought<'_>,
    ) -> Result<Option<(bool, Lead)>> {
        let Some(asking) = self.record.sheet(tool.input)? else {
            let reason = format!(
                "The arguments of step {} are missing from the record.",
                short(tool.span_id)
            );
            self.found.gaps.push((visit, reason));
            return Ok(None);
        };
        let found = asking
            .call_of(tool)
            .and_then(|(call, text)| Some((is_finder(call), sought.find(text)?)));
        let found = found.filter(|(_, evidence)| evidence.hit.is_sure());
        Ok(found.map(|(finds, evidence)| (finds, lead(asking, evidence, visit))))
    }

    /// A foreground result is the dispatch's work. This adds the helper whose answer it quotes.
    fn name_helper(
        &mut self,
        span: &SpanRecord,
        answer: &Sheet,
        evidence: &Evidence,
        visit: usize,
    ) -> Result<usize> {
        let trace_id = answer.message.trace_id;
        let helper =
            self.record.span(trace_id, answer.message.span_id)?.and_then(|call| call.helper);
        let helper =
            helper.filter(|id| Some(*id) != span.helper).map(|id| self.record.span(trace_id, id));
        Ok(helper
            .transpose()?
            .flatten()
            .map_or(visit, |helper| self.visit(&helper, evidence, Some(visit))))
    }

    fn visit(&mut self, span: &SpanRecord, evidence: &Evidence, from: Option<usize>) -> usize {
        let visits = &mut self.found.visits;
        // The first page of a long result and the whole of it come from one step.
        if let Some(from) = from.filter(|&from| visits[from].span.span_id == span.span_id) {
            return from;
        }
        let is_outranked = from.is_some_and(|from| visits[from].is_outranked);
        visits.push(Visit {
            span: span.clone(),
            evidence: evidence.clone(),
            write: None,
            from,
            is_outranked,
        });
        visits.len() - 1
    }

    fn end(&mut self, visit: usize, verdict: Verdict) -> Result<Vec<Lead>> {
        self.found.ends.push((visit, verdict));
        self.found.sources += 1;

        Ok(Vec::new())
    }

    fn lacks(&mut self, visit: usize, reason: String) -> Result<Vec<Lead>> {
        self.found.gaps.push((visit, reason));
        self.end(visit, Verdict::Unknown)
    }

    fn chain(&self, end: usize) -> Result<Vec<Hop>> {
        let visits = &self.found.visits;
        let path =
            std::iter::successors(Some(&visits[end]), |visit| visit.from.map(|from| &visits[from]));
        let (mut chain, mut source) = (Vec::new(), None::<Sense>);
        for Visit { span, evidence, write, .. } in path {
            let changed =
                source.replace(evidence.sense).and_then(|source| source.change(evidence.sense));
            let changed =
                changed.filter(|_| span.kind == Kind::Model && self.needle.value().is_some());
            let matched = Text::new(&evidence.matched);
            let value = self
                .needle
                .value()
                .and_then(|value| Needle::new(value).find(&matched))
                .map(|hit| matched.raw[hit.range].into());
            chain.push(Hop { changed, value, ..evidence.at(self.record.spot(span)?, *write) });
        }
        chain.reverse();
        Ok(chain)
    }

    fn conclude(mut self) -> Result<Blame> {
        let (needle, Found { visits, ends, .. }) = (self.needle, &mut self.found);
        // When the text entered: a prompt at its span's start, a result at its span's end.
        ends.sort_by_key(|&(visit, verdict)| {
            let Visit { span, is_outranked, .. } = &visits[visit];
            let is_prompt = matches!(verdict, Verdict::User | Verdict::Instructions);
            (*is_outranked, span.ended_at.filter(|_| !is_prompt).unwrap_or(span.started_at), visit)
        });
        let mut seen = HashSet::new();
        ends.retain(|(visit, _)| seen.insert(visits[*visit].span.span_id));

        let Found { visits, ends, gaps, caveats, sources, is_partial } = &self.found;
        let origin = |&(visit, verdict): &(usize, Verdict)| {
            let chain = self.chain(visit)?;
            let hop = chain[chain.len() - 1].clone();
            let sentence = cause::verdict(needle, verdict, &chain, self.record.home);
            anyhow::Ok(OtherOrigin { text: needle.as_str().into(), verdict, sentence, hop, chain })
        };
        let mut other_origins = ends.iter().map(origin).collect::<Result<Vec<_>>>()?;
        anyhow::ensure!(!ends.is_empty(), "the record's messages form a loop");
        let OtherOrigin { text, mut verdict, mut sentence, hop, chain } = other_origins.remove(0);

        let gap = |(visit, reason): &(usize, String)| {
            anyhow::Ok(Gap {
                spot: self.record.spot(&visits[*visit].span)?,
                reason: reason.clone(),
            })
        };
        let gaps = gaps.iter().map(gap).collect::<Result<Vec<_>>>()?;
        if !gaps.is_empty() {
            let known = Some(verdict).filter(|it| !matches!(it, Verdict::Model | Verdict::Unknown));
            let known = known.map(|_| format!(" As far as the record goes: {sentence}"));
            let last = gaps
                .iter()
                .find(|gap| gap.spot.step.span_id == hop.spot.step.span_id)
                .unwrap_or(&gaps[0]);
            sentence = cause::unknown(needle, &last.spot) + &known.unwrap_or_default();
            verdict = Verdict::Unknown;
        }
        let cause = (verdict == Verdict::Model)
            .then(|| cause::guess(self.record, needle, &visits[ends[0].0].span, &hop))
            .transpose()?;

        let weak =
            needle.is_weak() && (!needle.has_words() || visits[ends[0].0].evidence.hit.fit == 0.0);
        let own = caveats
            .iter()
            .filter(|(visit, _)| *visit == ends[0].0)
            .map(|(_, caveat)| caveat.clone());
        let chance = weak.then(|| {
            "This is a weak match: text this short turns up by chance. Try a longer piece.".into()
        });
        let more = is_partial.then(|| {
            format!("Only the first {sources} sources were followed, and another may be earlier.")
        });
        let changes = chain.iter().filter_map(cause::change);
        let caveats: Vec<_> = chance
            .into_iter()
            .chain(gaps.iter().map(|gap| gap.reason.clone()))
            .chain(own)
            .chain(changes)
            .chain(more)
            .collect();
        // Words, unlike a value, can be said so differently that their source is missed.
        let is_plain = |kind: Relation| needle.value().is_some() && kind != Relation::Altered;
        let is_direct =
            other_origins.is_empty() && chain.iter().all(|hop| hop.likeness < Likeness::Similar);
        let inferred = visits[0].span.attribute(names::INFERRED) == Some(true);
        let is_direct = is_direct && !inferred;
        let confidence = match () {
            () if !caveats.is_empty() => Confidence::Low,
            () if is_direct && cause.as_ref().is_none_or(|cause| is_plain(cause.kind)) => {
                Confidence::High
            }
            () => Confidence::Medium,
        };
        let parts = Vec::new();
        Ok(Blame {
            text,
            verdict,
            confidence,
            sentence,
            origin: hop,
            chain,
            other_origins,
            cause,
            gaps,
            weak,
            inferred,
            caveats,
            parts,
        })
    }
}

fn lead(sheet: Rc<Sheet>, evidence: Evidence, from: usize) -> Lead {
    Lead { source: Source { sheet, evidence, is_outranked: false }, from: Some(from) }
}
