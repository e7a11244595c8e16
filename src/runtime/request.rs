//! One request: the main agent's first turn, then a follow-up whenever helpers have reported.

use std::{
    mem,
    sync::{Arc, Mutex},
};

use tokio_util::sync::CancellationToken;

use super::{
    Event, Observer, Outcome, Shared,
    agent::{self, Agent},
    gate::Rights,
    helper,
    history::{History, Seat},
    limits::{Budget, Leash, Stop},
    prompts,
};
use crate::{
    store::Entry,
    telemetry::{Place, names},
    types::{Body, ConversationId, HelperSummary, Kind, Role, text},
};

/// What a request's agents share.
pub struct Request {
    pub shared: Arc<Shared>,
    pub budget: Budget,
    pub observer: Observer,
    helpers: Mutex<Vec<HelperSummary>>,
}

impl Request {
    pub fn add_helper(&self, ended: HelperSummary) {
        self.helpers.lock().expect("no holder of the list panics").push(ended);
    }
}

pub async fn run(
    shared: Arc<Shared>,
    prompt: &str,
    observer: Observer,
    cancel: CancellationToken,
) -> Outcome {
    let mut prompt = prompt.to_owned();
    shared.secrets.redact(&mut prompt);
    let conversation_id = ConversationId(fastrand::u64(..));
    let system = Seat::root(&shared);
    let user = system.next(&shared);
    let span = shared
        .telemetry
        .span(Kind::Request, "invoke_workflow request".into(), None)
        .input(user.id)
        .with(names::OPERATION, "invoke_workflow")
        .with(names::WORKFLOW_NAME, "request")
        .with(names::SUMMARY, text::summarise(&prompt, 200))
        .start();
    let trace_id = span.place().trace_id();
    shared.recorder.record(Entry::Request {
        trace_id,
        conversation_id,
        workspace: shared.workspace.clone(),
    });

    let rights = Rights::for_main(&shared);
    let instructions =
        if rights.allow(helper::TOOL) { prompts::MAIN_WITH_HELPERS } else { prompts::MAIN };
    let instructions =
        Body { tools: rights.specs(&shared), ..Body::new(Role::System, instructions) };
    let history = History::new(
        shared.clone(),
        &system.fill(&shared, span.place(), instructions),
        &user.fill(&shared, span.place(), Body::new(Role::User, prompt)),
    );
    let budget = Budget::new(shared.config.budget.clone());
    let request = Arc::new(Request { shared, budget, observer, helpers: Mutex::default() });
    let mut main = Agent::new(
        request.clone(),
        None,
        0,
        rights,
        history,
        Leash::for_main(cancel.child_token()),
    );

    let ending = take_turns(&mut main, span.place()).await;
    main.dismiss_background().await;
    request.shared.recorder.record(Entry::Head(conversation_id, main.history.head()));
    main.close(span, &ending);

    let mut helpers =
        mem::take(&mut *request.helpers.lock().expect("no holder of the list panics"));
    helpers.sort_by_key(|helper| helper.number);
    let mut usage = main.usage;
    helpers.iter().for_each(|helper| usage += helper.usage);
    Outcome {
        trace_id,
        conversation_id,
        status: agent::status(&ending),
        answer: main.answer().into(),
        error: ending.err().map(|stop| stop.reason),
        warnings: main.warnings,
        usage,
        helpers,
    }
}

async fn take_turns(main: &mut Agent, request: &Place) -> Result<(), Stop> {
    let mut reported: Vec<Place> = Vec::new();
    loop {
        let turn = agent::span(&main.request, 0, request).input(main.history.head());
        let turn = turn.with(names::FOLLOW_UP, !reported.is_empty()).start();
        reported.iter().for_each(|helper| turn.link(helper));
        let ending = main.run(&turn).await;
        main.close(turn, &ending);
        if ending.is_err() || !main.has_background() {
            return ending;
        }
        main.report(Event::Interim(main.answer()));
        reported = main.await_background().await;
        main.leash.work().await?;
        // "I have asked three helpers" must not pass for the answer of a follow-up that fails.
        main.last_words = None;
        main.turn_offset = main.iterations;
    }
}
