//! The one inbox for tool calls that wait for the operator, from any conversation and any depth.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use humantime::format_duration;
use serde_json::Value;
use tokio::{sync::oneshot, time::sleep};

use super::{agent::Agent, catalog::Entry, request::Request};
use crate::{
    config::Permission,
    telemetry::{Span, names},
    tools::ToolError,
    types::{
        Approval, Author, Decider, Decision, Kind, MessageId, NotFound, SpanId, SpanStatus, What,
        holder, timestamp, unix_nanos,
    },
};

#[derive(Clone, Copy)]
pub struct Ruling {
    pub decision: Decision,
    pub by: Decider,
    /// An "allow" covers all calls of the tool in the conversation, from now on.
    pub for_conversation: bool,
}

/// A tool call that is under way.
pub struct Caller<'a> {
    pub agent: &'a Agent,
    pub span: &'a Span,
    pub tool: &'a Arc<Entry>,
    /// The reply that asks for the call, and the call's id.
    pub call: (MessageId, &'a str),
    pub arguments: &'a Value,
}

#[derive(Default)]
pub struct Inbox(Mutex<Vec<Pending>>);

struct Pending {
    approval: Approval,
    request: Arc<Request>,
    answer: oneshot::Sender<Ruling>,
}

impl Ruling {
    pub fn once(decision: Decision, by: Decider) -> Self {
        Self { decision, by, for_conversation: false }
    }
}

impl Inbox {
    /// Oldest first.
    pub fn list(&self) -> Vec<Approval> {
        self.pending().iter().map(|pending| pending.approval.clone()).collect()
    }

    pub fn ids(&self) -> Vec<SpanId> {
        self.pending().iter().map(|pending| pending.approval.id).collect()
    }

    pub fn decide(&self, id: SpanId, ruling: Ruling) -> Result<(), NotFound> {
        let mut all = self.pending();
        let index = all.iter().position(|pending| pending.approval.id == id);
        let Pending { approval, request, answer } =
            all.remove(index.ok_or_else(|| no_approval(id))?);
        if ruling.for_conversation && ruling.decision == Decision::Allow {
            request.conversation.allow(&approval.tool, &request.shared.recorder);
            let key = (approval.conversation_id, &approval.tool);
            for alike in
                all.extract_if(.., |it| (it.approval.conversation_id, &it.approval.tool) == key)
            {
                let _ = alike.answer.send(Ruling::once(Decision::Allow, Decider::Conversation));
            }
        }
        // Sent under the lock, so that the asker finds either its question or the answer.
        let _ = answer.send(ruling);
        Ok(())
    }

    fn pending(&self) -> MutexGuard<'_, Vec<Pending>> {
        self.0.lock().expect("no holder of the inbox panics")
    }
}

pub fn no_approval(id: impl std::fmt::Display) -> NotFound {
    NotFound(format!("no approval {id} is waiting. It may have been decided, or have expired."))
}

/// The ruling on a tool that needs nobody to be asked.
fn standing(agent: &Agent, tool: &str) -> Option<Ruling> {
    if agent.request.has_standing_approval(tool) {
        return Some(Ruling::once(Decision::Allow, Decider::Conversation));
    }
    (!agent.request.terms.attended).then_some(Ruling::once(Decision::Deny, Decider::Unattended))
}

impl Caller<'_> {
    /// Whether a person would be shown the call.
    pub fn will_ask(&self, permission: Permission) -> bool {
        will_ask(self.agent, self.tool, permission)
    }

    /// Gets what approval `permission` calls for. Returns the call as the ledger names it.
    pub async fn consent(
        &self,
        permission: Permission,
        preview: Option<String>,
    ) -> Result<Author, ToolError> {
        let (approval, by) = match permission {
            Permission::Allow => (None, Decider::Policy),
            _ if only_proposes(self.agent, self.tool) => (None, Decider::Policy),
            _ if self.agent.request.terms.allows(self.tool) => {
                self.span.set(names::DECIDER, Decider::Flag.as_str());
                (None, Decider::Flag)
            }
            _ => Box::pin(ask(self, preview)).await.map(|(id, by)| (Some(id), by))?,
        };
        Ok(Author { approval, approved_by: Some(by), ..self.author() })
    }

    /// The call, before any approval.
    pub fn author(&self) -> Author {
        let (helper, helper_number) =
            self.agent.helper.as_ref().map(|it| (it.id, it.number)).unzip();
        let place = self.span.place();
        Author {
            trace_id: Some(place.trace_id()),
            span_id: Some(place.span_id()),
            helper,
            helper_number,
            holder: holder(self.agent.brief.name.clone(), helper),
            iteration: place.iteration(),
            tool: self.tool.name().into(),
            ..Author::default()
        }
    }
}

pub fn will_ask(agent: &Agent, tool: &Entry, permission: Permission) -> bool {
    permission == Permission::Ask
        && agent.request.terms.attended
        && !agent.request.allows(tool)
        && !only_proposes(agent, tool)
}

/// A fork changes nothing, so there is nothing to approve.
fn only_proposes(agent: &Agent, tool: &Entry) -> bool {
    agent.request.original.get().is_some() && tool.job.changes_things()
}

/// Gets a ruling on a call, in a span of its own. Returns that span, and who ruled, if it is allowed.
async fn ask(caller: &Caller<'_>, preview: Option<String>) -> Result<(SpanId, Decider), ToolError> {
    let (agent, tool, (reply, call_id)) = (caller.agent, caller.tool.name(), caller.call);
    let shared = agent.shared();
    let span = shared.telemetry.span(Kind::Approval, "approval".into(), Some(caller.span.place()));
    let span = span.input(reply).with(names::TOOL_CALL_ID, call_id.to_owned()).start();
    let id = span.id();
    let Ruling { decision, by, for_conversation } = await_ruling(caller, id, preview).await;
    span.set(names::DECISION, decision.as_str());
    span.set(names::DECIDER, by.as_str());
    if decision == Decision::Allow {
        span.set(names::APPROVAL_SCOPE, if for_conversation { "conversation" } else { "call" });
        span.end(SpanStatus::Ok);
        return Ok((id, by));
    }

    let reason = match (by, &agent.request.terms.schedule) {
        (Decider::Stop, _) => {
            span.end(SpanStatus::Cancelled);
            return Err(ToolError::Cancelled);
        }
        (Decider::Unattended, None) => {
            format!(
                "{tool} needs approval, and nobody is there to ask. The user can pass --allow {tool}"
            )
        }
        (Decider::Unattended, Some(_)) => {
            format!(
                "{tool} needs approval, and nobody is there to ask. The user can add allow = [\"{tool}\"] to the schedule"
            )
        }
        (Decider::Deadline, _) => {
            format!(
                "nobody approved it within {} (approvals.timeout)",
                format_duration(shared.config.approvals.timeout)
            )
        }
        (Decider::NewMessage, _) => {
            "not run, because the user sent a new message instead of approving it".into()
        }
        _ => "the user refused this call".into(),
    };
    span.fail(SpanStatus::Denied, "denied", reason.clone());
    Err(ToolError::Denied(reason))
}

async fn await_ruling(caller: &Caller<'_>, id: SpanId, preview: Option<String>) -> Ruling {
    let agent = caller.agent;
    let (inbox, timeout) = (&agent.shared().approvals, agent.shared().config.approvals.timeout);
    let (tool, (answer, mut answered)) = (caller.tool.name(), oneshot::channel());
    let approval = {
        let mut all = inbox.pending();
        if let Some(ruling) = standing(agent, tool) {
            return ruling;
        }
        let approval = describe(caller, id, preview, SystemTime::now() + timeout);
        all.push(Pending { approval: approval.clone(), request: agent.request.clone(), answer });
        Box::new(approval)
    };
    agent.report(&format!("waiting for approval of {tool}"));
    agent.emit("", What::Approval { approval });

    let waiting = async {
        tokio::select! {
            biased;
            Ok(ruling) = &mut answered => Ok(ruling),
            () = sleep(timeout) => Err(Decider::Deadline),
            () = agent.new_message() => Err(Decider::NewMessage),
        }
    };
    let ruling =
        agent.leash.guard(waiting).await.unwrap_or(Err(Decider::Stop)).unwrap_or_else(|by| {
            // An answer that got in first counts, unless the agent is being stopped.
            let _ = inbox.decide(id, Ruling::once(Decision::Deny, by));
            answered
                .try_recv()
                .ok()
                .filter(|_| by != Decider::Stop)
                .unwrap_or(Ruling::once(Decision::Deny, by))
        });
    agent.emit("", What::Decided { approval: id, decision: ruling.decision, by: ruling.by });
    ruling
}

fn describe(
    caller: &Caller<'_>,
    id: SpanId,
    preview: Option<String>,
    expires: SystemTime,
) -> Approval {
    let agent = caller.agent;
    let (request, helper) = (&agent.request, agent.helper.as_deref());
    let mut helper_path: Vec<u32> =
        helper.iter().flat_map(|it| it.lineage()).map(|it| it.number).collect();
    helper_path.reverse();
    Approval {
        id,
        conversation_id: request.conversation.id,
        trace_id: request.trace_id,
        helper: helper.map(|helper| helper.id),
        helper_path,
        agent: agent.brief.name.clone(),
        task: helper.map_or(&request.title, |helper| &helper.task).clone(),
        tool: caller.tool.name().into(),
        arguments: caller.arguments.clone(),
        preview,
        expires_at: timestamp(unix_nanos(expires)),
    }
}
