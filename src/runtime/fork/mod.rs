//! A fork: a request of its own that takes a finished one up again at one of its steps.
//!
//! That step's agent runs on from there, and then each agent above it from where it read the result
//! of the one below. All else is copied from the record. Writes become proposals.

mod copier;
mod cut;
mod original;
mod shadow;
mod stage;

use std::sync::Arc;

use anyhow::Result;

pub use self::{original::Original, shadow::StandIn, stage::Stages};
use super::{
    Shared,
    brief::Brief,
    course::{self, Course, Next, Started},
    request::{Request, Spent, Terms},
    resume,
};
use crate::{
    store::Entry,
    telemetry::names,
    types::{Conflict, ConversationId, Origin, RunStatus, SetupError, SpanId, TraceId, text},
};

/// Where to fork, and what to change there. With no change, the step is simply run again.
pub struct Fork {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub change: Option<Correction>,
    /// For that step's agent, as `--model`.
    pub model: Option<String>,
    /// The operator at the command line, whose requests may have run in any folder.
    pub is_operator: bool,
    pub attended: bool,
    pub allow: Vec<String>,
}

#[derive(Clone)]
pub enum Correction {
    /// A tool's result, a summary, or an answer.
    Output(String),
    /// The task of the step's helper, or the user's message.
    Task(String),
    /// The step's own output or task, with other words for some. In a reply, its calls' arguments too.
    Replace { old: String, new: String },
}

/// `conversation` is a new one, which the fork has to itself.
pub async fn fork(
    shared: &Arc<Shared>,
    conversation: ConversationId,
    mut fork: Fork,
) -> Result<Started> {
    if let Some(
        Correction::Output(text) | Correction::Task(text) | Correction::Replace { new: text, .. },
    ) = &mut fork.change
    {
        shared.secrets.redact(text);
    }
    let (trace_id, span_id, change) = (fork.trace_id, fork.span_id, fork.change.clone());
    shared.recorder.flush().await?;
    let read = shared.recorder.store().read(move |reader| {
        let trace = reader.trace(trace_id)?;
        trace.conversation()?;
        match trace.status {
            RunStatus::Running => Err(Conflict(format!("trace {trace_id} is still running."))),
            RunStatus::Interrupted => Err(Conflict(format!(
                "trace {trace_id} was interrupted, and has no end to compare with."
            ))),
            _ => Ok(()),
        }?;
        let original = Original::read(reader, trace_id)?;
        let cuts = cut::plan(reader, &original, span_id, change.as_ref())?;
        Ok((original, cuts))
    });
    let (original, mut cuts) = read.await?;
    let (trace, root) = (&original.trace, &original.root);
    let workspace = resume::workspace_of(shared, trace, fork.is_operator)?;
    let warnings = shared.connect().await;

    let own: Option<String> = root.attribute(names::CHOSEN_MODEL).or(shared.model.clone());
    let model = fork.model.clone().filter(|_| cuts.len() == 1).or(own);
    let main = Brief::for_main(shared, model.as_deref(), workspace.is_some());
    let mut briefs = vec![main.or_else(|error| {
        fork.model
            .as_ref()
            .map_or(Err(error), |other| Brief::for_main(shared, Some(other), workspace.is_some()))
    })?];
    let holder: Option<String> = original.spans[cuts[0].turn].attribute(names::AGENT_NAME);
    if let Some(name) = holder.filter(|name| *name != briefs[0].name) {
        let is_chore = trace.origin == Some(Origin::Chore);
        briefs = vec![briefs.remove(0).for_request(shared, is_chore, Some(&name))?];
        if let Some(model) = fork.model.as_ref().filter(|_| cuts.len() == 1) {
            briefs[0].model = shared.models.get(&shared.config, Some(model))?;
        }
    }
    let last = cuts.len() - 1;
    cuts[last].model = fork.model.or(cuts[last].model.take());
    for (id, model) in cuts.iter().filter_map(|cut| Some((cut.helper?, &cut.model))) {
        let brief = original.helpers[&id].brief(shared, &briefs[briefs.len() - 1]);
        let mut brief =
            brief.map_err(|error| SetupError(format!("helper {id} cannot run again: {error}.")))?;
        if let Some(model) = model {
            brief.model = shared.models.get(&shared.config, Some(model))?;
        }
        briefs.push(brief);
    }
    let briefs: Vec<_> = briefs.into_iter().map(Arc::new).collect();

    let allow = [root.attribute(names::ALLOW).unwrap_or_default(), fork.allow].concat();
    let terms = Terms::new(Origin::Fork, fork.attended, allow);
    let conversation = shared.conversations.open(shared, conversation).await?;
    conversation.state().is_fork = true;
    let new_message =
        if let cut::First::Task(message) = &cuts[0].first { Some(message.clone()) } else { None };
    let title =
        new_message.as_ref().map_or(trace.title.clone(), |message| text::summarise(message, 200));
    Ok(shared.recorder.together(|| {
        let span = course::span(shared, None, &title, &terms, model.as_deref())
            .with(names::FORK_TRACE, trace_id.to_string())
            .with(names::FORK_STEP, span_id.to_string());
        let (span, opening) = stage::begin(shared, span, &original.opening, new_message.as_ref());
        shared.recorder.record(Entry::Request {
            trace_id: span.place().trace_id(),
            conversation_id: conversation.id,
            workspace: workspace.as_ref().map(|workspace| workspace.root().into()),
            origin: Origin::Fork,
            schedule: None,
            fork_of: Some(trace_id),
        });
        let ids = (span.place().trace_id(), title);
        let request = Request::new(shared, &conversation, ids, terms, workspace, Spent::default());
        let (stages, tally) = Stages::set(&request, original, cuts, &briefs, (&span, &opening));

        Course {
            request,
            span,
            brief: briefs[0].clone(),
            opening,
            tally,
            next: Next::Fork(Box::new(stages)),
        }
        .start(warnings)
    }))
}
