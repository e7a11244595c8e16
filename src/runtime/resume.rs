//! Going on with an interrupted request: each agent from its last finished step, in new spans of
//! the same trace.

use std::{
    collections::HashMap,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use tokio::sync::oneshot;

use super::{
    Shared,
    brief::Brief,
    course::{self, Course, Next, Outcome, Started},
    helper::{self, Helper, Launch},
    history::History,
    remains::{Past, PastHelper, Remains},
    report::Report,
    request::{Request, Spent, Terms},
    team::Team,
    unfinished::{self, Unfinished},
};
use crate::{
    ledger,
    store::Line,
    telemetry::{Place, names},
    tools::Workspace,
    types::{
        Conflict, ConversationId, HelperSummary, Origin, RunStatus, SetupError, SpanId, TraceId,
        TraceSummary, unix_nanos,
    },
};

/// Who resumes a request. A server gives it no workspace but its own.
pub enum Resumer {
    /// The operator, who may allow more tools. The time that it lay interrupted does not count.
    Operator { attended: bool, allow: Vec<String> },
    /// A client of the server.
    Client,
    /// The server that it was made to, while its deadline has not passed.
    Server,
}

/// An interrupted helper, ready to go on.
struct Revived {
    brief: Arc<Brief>,
    history: History,
    unfinished: Option<Unfinished>,
}

/// A request that has ended already gives the outcome that it had.
pub async fn resume(shared: &Arc<Shared>, trace_id: TraceId, resumer: Resumer) -> Result<Started> {
    let store = shared.recorder.store().clone();
    let trace = store.read(move |reader| reader.trace(trace_id)).await?;
    let (id, origin) = (trace.conversation()?, trace.origin.unwrap_or(Origin::Run));
    let has_ended = !matches!(trace.status, RunStatus::Running | RunStatus::Interrupted);
    if origin == Origin::Fork && !has_ended {
        return Err(Conflict(format!(
            "trace {trace_id} is a fork, which cannot be resumed. Fork again."
        ))
        .into());
    }
    let is_operator = matches!(resumer, Resumer::Operator { .. });
    let workspace = if has_ended { None } else { workspace_of(shared, &trace, is_operator)? };
    let conversation =
        if has_ended { None } else { Some(shared.conversations.open(shared, id).await?) };
    // The conversation's lock keeps other processes from resuming it too, and this one this process.
    let _alone = shared.resuming.lock().await;
    shared.recorder.flush().await?;
    let read =
        move || ledger::reconcile(&store).and_then(|()| Remains::read(&store.reader()?, trace_id));
    let mut remains = tokio::task::spawn_blocking(read).await??;
    let conversation = match (conversation, remains.trace.status) {
        (Some(conversation), RunStatus::Interrupted) => conversation,
        (_, RunStatus::Running) => {
            return Err(Conflict(format!("trace {trace_id} is still running.")).into());
        }
        _ => return Ok(ended(id, remains)),
    };

    let mut terms = Terms::new(
        origin,
        matches!(origin, Origin::Api | Origin::Client),
        remains.root.attribute(names::ALLOW).unwrap_or_default(),
    );
    terms.schedule = trace.schedule;
    let used = match resumer {
        Resumer::Server => {
            Duration::from_nanos((unix_nanos(SystemTime::now()) - remains.started_at).max(0) as u64)
        }
        Resumer::Client => {
            terms.attended = origin != Origin::Schedule;
            remains.used
        }
        Resumer::Operator { attended, allow } => {
            (terms.attended, terms.allow) = (attended, [terms.allow, allow].concat());
            remains.used
        }
    };
    let warnings = shared.connect().await;
    let model = shared.model.clone().or(remains.root.attribute(names::CHOSEN_MODEL));
    let brief = Brief::for_main(shared, model.as_deref(), workspace.is_some())?;
    let holder = conversation.state().agent.clone();
    let brief = Arc::new(brief.for_request(shared, origin == Origin::Chore, holder.as_deref())?);
    let revived = revive(shared, &brief, &remains.helpers).await?;

    let spent =
        Spent { helpers: remains.helpers.len() as u32, usage: remains.trace.usage, time: used };
    let request =
        Request::new(shared, &conversation, (trace_id, trace.title), terms, workspace, spent);
    Ok(shared.recorder.together(|| {
        let before = Place::of(&remains.root);
        let span =
            course::span(shared, Some(&before), &request.title, &request.terms, model.as_deref());
        let span = span.input(remains.opening.id).with(names::RESUMED, true).start();
        span.link(&before);
        regroup(&request, &mut remains, revived).into_iter().for_each(Launch::start);
        let next = match (&remains.main.span, remains.main.ending()) {
            (None, _) => Next::Begin(conversation.announce_message()),
            (Some(turn), None) => Next::Continue(Place::of(turn)),
            (_, Some(Err(stop))) => Next::after(stop, &request.team),
            (Some(turn), _) if turn.attribute(names::YIELDED) == Some(true) => Next::GoOn,
            _ => Next::Results,
        };
        let (opening, tally) = (Arc::new(remains.opening), remains.main.tally);
        Course { request, span, brief, opening, tally, next }.start(warnings)
    }))
}

/// The folder that a request ran in. A server works in none but its own.
pub fn workspace_of(
    shared: &Shared,
    trace: &TraceSummary,
    is_operator: bool,
) -> Result<Option<Arc<Workspace>>, SetupError> {
    let (trace_id, Some(root)) = (trace.trace_id, &trace.workspace) else { return Ok(None) };
    let fault = |cause: &str| SetupError(format!("trace {trace_id} ran in {root}, which {cause}."));
    if !is_operator && shared.workspace.as_ref().is_none_or(|own| own.root() != Path::new(root)) {
        return Err(fault(
            "is not this server's workspace. Use `spanloom resume` or `spanloom fork`",
        ));
    }
    shared
        .open_workspace(Path::new(root))
        .map(Some)
        .map_err(|_| fault("can no longer be its workspace"))
}

/// Does all that can fail for the interrupted helpers, before any of them starts.
async fn revive(
    shared: &Arc<Shared>,
    main: &Arc<Brief>,
    helpers: &[PastHelper],
) -> Result<HashMap<SpanId, Revived>> {
    let mut revived: HashMap<SpanId, Revived> = HashMap::new();
    for helper @ PastHelper { summary, dispatch, .. } in
        helpers.iter().filter(|it| it.past.ending().is_none())
    {
        let fault =
            |cause: String| SetupError(format!("helper {} cannot go on: {cause}.", summary.number));
        let dispatcher = match dispatch.helper {
            Some(id) => {
                &revived.get(&id).ok_or_else(|| fault("its dispatcher has ended".into()))?.brief
            }
            None => main,
        };
        let brief = helper.brief(shared, dispatcher);
        let brief = Arc::new(brief.map_err(|error| fault(error.to_string()))?);
        let found = unfinished::load(shared, Line::Helper(summary.id), &brief).await?;
        let (history, unfinished) =
            found.ok_or_else(|| fault("the store lacks its history".into()))?;
        revived.insert(summary.id, Revived { brief, history, unfinished });
    }
    Ok(revived)
}

/// Puts each helper whose result is unread back in its dispatcher's team. Returns those to start.
fn regroup(
    request: &Arc<Request>,
    remains: &mut Remains,
    mut revived: HashMap<SpanId, Revived>,
) -> Vec<Launch> {
    let mut known: HashMap<SpanId, (Arc<Helper>, Arc<Team>)> = HashMap::new();
    for before @ PastHelper { summary, past, dispatch, .. } in &remains.helpers {
        let status = if past.ending().is_none() { RunStatus::Queued } else { summary.status };
        let dispatcher = dispatch.helper.map(|id| known[&id].0.clone());

        let helper = Helper::enlist(
            request,
            HelperSummary { status, ..summary.clone() },
            dispatcher,
            before.call(),
        );
        known.insert(summary.id, (helper, Arc::default()));
    }
    let deeds = remains.deeds.drain(..).map(|(by, deed)| (by.map(|id| known[&id].0.clone()), deed));
    request.log().deeds.extend(deeds);

    let mut launches = Vec::new();
    for PastHelper { summary, past, dispatch, is_delivered } in remains.helpers.drain(..) {
        let (helper, own_team) = known[&summary.id].clone();
        let reports_to = dispatch.helper.map_or(&request.team, |id| &known[&id].1).clone();
        let (ending, Past { span, tally, used, .. }) = (past.ending(), past);
        let before = span.expect("a helper begins with its span");
        if let Some(ending) = ending {
            if !is_delivered {
                let report = Report::new(
                    helper.id,
                    Place::of(&before),
                    &ending,
                    &tally,
                    request.deeds(Some(&helper)),
                );
                reports_to.put(&helper, Some(report));
            }
            helper.done.cancel();
        } else if let Some(Revived { brief, history, unfinished }) = revived.remove(&helper.id) {
            let place = Place::of(&dispatch);
            let span = helper::span(request, &brief, &place, &helper.task)
                .otel_kind(before.otel_kind)
                .helper(helper.number, Some(helper.id))
                .input(before.input.unwrap_or(history.head()))
                .with(names::RESUMED, true)
                .start();
            span.link(&Place::of(&before));
            reports_to.put(&helper, None);
            let request = request.clone();
            launches.push(Launch {
                request,
                helper,
                brief,
                span,
                history,
                unfinished,
                tally,
                used,
                own_team,
                reports_to,
            });
        }
    }
    launches
}

fn ended(conversation_id: ConversationId, remains: Remains) -> Started {
    let Remains { trace, root, main, helpers, deeds, .. } = remains;
    let (done, outcome) = oneshot::channel();
    let _ = done.send(Outcome {
        trace_id: trace.trace_id,
        conversation_id,
        status: trace.status,
        answer: main.tally.answer().into(),
        error: root.error,
        warnings: main.tally.warnings,
        usage: trace.usage,
        helpers: helpers.into_iter().map(|helper| helper.summary).collect(),
        denials: course::denials(deeds.into_iter().map(|(_, deed)| deed)),
        results: Vec::new(),
    });
    Started { trace_id: trace.trace_id, outcome }
}
