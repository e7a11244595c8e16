// Generated from Rust by `UPDATE_API_TYPES=1 cargo test --lib`.

export type TraceId = string;

export type SpanId = string;

export type ConversationId = string;

export type Kind = "request" | "agent" | "iteration" | "model" | "tool" | "approval" | "other";

export type SpanStatus = "running" | "ok" | "error" | "denied" | "cancelled" | "interrupted";

export type RunStatus = "queued" | "running" | "completed" | "failed" | "iteration_limit" | "budget_exhausted" | "timed_out" | "cancelled" | "interrupted";

export type Role = "system" | "user" | "assistant" | "tool" | "helper" | "notice";

export type Origin = "run" | "chat" | "api" | "schedule" | "fork" | "client" | "chore" | "library" | "received";

export type Mark = "reused" | "corrected" | "proposed";

export type Action = "create" | "modify" | "delete" | "call" | "erase";

export type WriteKind = "file" | "note" | "output" | "outside" | "erasure";

export type WriteState = "intended" | "applied" | "abandoned" | "failed" | "unknown" | "proposed";

export type Decision = "allow" | "deny";

export type Decider = "terminal" | "api" | "conversation" | "--allow" | "policy" | "deadline" | "unattended" | "new_message" | "stop";

export type Usage = { input_tokens: number | null, output_tokens: number | null, cost_usd: number | null,
/**
 * Calls that may have been billed but reported no usage. The counts leave them out.
 */
unreported_calls?: number,
/**
 * What the budget was charged for those calls. The cost includes it.
 */
estimated_tokens?: number,
/**
 * Calls whose price is unknown. The cost leaves them out.
 */
unpriced_calls?: number, };

export type ToolCall = {
/**
 * Unique within its message.
 */
id: string, name: string,
/**
 * A JSON object, as later model calls are sent it.
 */
arguments: string,
/**
 * What the model wrote, where that was no JSON object. Sent back, it would fail every later call.
 */
malformed?: string, };

export type ToolSpec = { name: string, description: string,
/**
 * The JSON Schema of its arguments.
 */
parameters: unknown, };

export type SpanLink = { trace_id: TraceId, span_id: SpanId, };

export type TraceSummary = { trace_id: TraceId, conversation_id: ConversationId | null, workspace: string | null, origin: Origin | null,
/**
 * The name of the schedule that started it.
 */
schedule: string | null,
/**
 * The trace that it is a fork of.
 */
fork_of: TraceId | null,
/**
 * The start of the user's message.
 */
title: string, status: RunStatus,
/**
 * RFC 3339, in UTC.
 */
started_at: string, duration_ms: number | null, span_count: number, helper_count: number,
/**
 * How many of its findings are warnings. Null until they have been counted.
 */
warnings: number | null, usage: Usage, };

export type HelperSummary = { id: SpanId,
/**
 * Its place among the request's helpers, from 1.
 */
number: number, agent: string, task: string, status: RunStatus, iterations: number,
/**
 * Its own model calls, without those of helpers it dispatched.
 */
usage: Usage, };

export type Step = { span_id: SpanId, parent_span_id: SpanId | null, trace_id: TraceId, kind: Kind, name: string, status: SpanStatus, helper: SpanId | null, iteration: number | null,
/**
 * Since the start of the trace.
 */
start_ms: number,
/**
 * `None` while it runs.
 */
duration_ms: number | null,
/**
 * A few words of the prompt, task or arguments.
 */
summary?: string,
/**
 * How a request, turn or helper ended.
 */
outcome?: RunStatus,
/**
 * On model calls only.
 */
usage?: Usage, error?: string, warnings?: Array<string>,
/**
 * In a fork.
 */
mark?: Mark, };

export type Outline = { answer: string | null,
/**
 * With only the start of each task.
 */
helpers: Array<HelperSummary>,
/**
 * Depth first.
 */
rows: Array<OutlineRow>, trace_id: TraceId, conversation_id: ConversationId | null, workspace: string | null, origin: Origin | null,
/**
 * The name of the schedule that started it.
 */
schedule: string | null,
/**
 * The trace that it is a fork of.
 */
fork_of: TraceId | null,
/**
 * The start of the user's message.
 */
title: string, status: RunStatus,
/**
 * RFC 3339, in UTC.
 */
started_at: string, duration_ms: number | null, span_count: number, helper_count: number,
/**
 * How many of its findings are warnings. Null until they have been counted.
 */
warnings: number | null, usage: Usage, };

export type OutlineRow = [SpanId, number, Kind, string, string | null, SpanStatus, RunStatus | null, Mark | null, number | null, number | null, number, number | null];

export type StepMessage = { role: Role, text: string, reasoning: string, calls: Array<ToolCall>, call_id: string | null,
/**
 * The step that produced it.
 */
span_id: SpanId, };

export type StepEvent = { name: string,
/**
 * Since the start of the trace.
 */
at_ms: number, attributes: Record<string, unknown>, };

export type StepWrite = {
/**
 * Null for a proposal.
 */
id: number | null, action: Action, target: string, diff: string, };

export type StepDetail = {
/**
 * For a model call, every message it was sent. For a request or agent, the one it began with.
 */
input: Array<StepMessage>,
/**
 * The tools that a model call was offered.
 */
tools: Array<ToolSpec>,
/**
 * The call that a tool step ran.
 */
call: ToolCall | null, output: StepMessage | null,
/**
 * What a tool step wrote or proposed.
 */
writes: Array<StepWrite>, attributes: Record<string, unknown>, events: Array<StepEvent>, links: Array<SpanLink>, span_id: SpanId, parent_span_id: SpanId | null, trace_id: TraceId, kind: Kind, name: string, status: SpanStatus, helper: SpanId | null, iteration: number | null,
/**
 * Since the start of the trace.
 */
start_ms: number,
/**
 * `None` while it runs.
 */
duration_ms: number | null,
/**
 * A few words of the prompt, task or arguments.
 */
summary?: string,
/**
 * How a request, turn or helper ended.
 */
outcome?: RunStatus,
/**
 * On model calls only.
 */
usage?: Usage, error?: string, warnings?: Array<string>,
/**
 * In a fork.
 */
mark?: Mark, };

export type Found = {
/**
 * The start of its request's message.
 */
title: string,
/**
 * RFC 3339, in UTC.
 */
at: string, excerpt: string,
/**
 * The part of the excerpt that matched.
 */
matched: string, helper_number: number | null,
/**
 * It is a step of the main agent in a follow-up turn.
 */
follow_up: boolean,
/**
 * The name of its agent, if that has the conversation and is not `main`.
 */
holder: string | null, span_id: SpanId, parent_span_id: SpanId | null, trace_id: TraceId, kind: Kind, name: string, status: SpanStatus, helper: SpanId | null, iteration: number | null,
/**
 * Since the start of the trace.
 */
start_ms: number,
/**
 * `None` while it runs.
 */
duration_ms: number | null,
/**
 * A few words of the prompt, task or arguments.
 */
summary?: string,
/**
 * How a request, turn or helper ended.
 */
outcome?: RunStatus,
/**
 * On model calls only.
 */
usage?: Usage, error?: string, warnings?: Array<string>,
/**
 * In a fork.
 */
mark?: Mark, };

export type Spot = { helper_number: number | null,
/**
 * It is a step of the main agent in a follow-up turn.
 */
follow_up: boolean,
/**
 * The name of its agent, if that has the conversation and is not `main`.
 */
holder: string | null, span_id: SpanId, parent_span_id: SpanId | null, trace_id: TraceId, kind: Kind, name: string, status: SpanStatus, helper: SpanId | null, iteration: number | null,
/**
 * Since the start of the trace.
 */
start_ms: number,
/**
 * `None` while it runs.
 */
duration_ms: number | null,
/**
 * A few words of the prompt, task or arguments.
 */
summary?: string,
/**
 * How a request, turn or helper ended.
 */
outcome?: RunStatus,
/**
 * On model calls only.
 */
usage?: Usage, error?: string, warnings?: Array<string>,
/**
 * In a fork.
 */
mark?: Mark, };

export type Findings = {
/**
 * Warnings first, the likeliest cause of a wrong result at the top.
 */
findings: Array<Finding>,
/**
 * The answer's figures, dates, links and quotations.
 */
statements: Array<Statement>, };

export type Finding = { kind: FindingKind, severity: Severity, fact: string, suggestion: string | null,
/**
 * The step to look at. It is in another trace if a value came from there.
 */
trace_id: TraceId, span_id: SpanId, helper: SpanId | null, helper_number: number | null, holder: string | null, iteration: number | null,
/**
 * The value or quotation that it is about, and the step to blame that from.
 */
text: string | null, at: SpanId | null,
/**
 * Other steps that it is about.
 */
related: Array<SpanId>, };

export type FindingKind = "differs_from_source" | "success_after_failure" | "no_source" | "failed" | "limit_hit" | "repeated_call" | "shared_target" | "output_cut" | "unread_result" | "slowest_helper" | "slowest_step" | "costliest_helper" | "costliest_step";

export type Severity = "warning" | "info";

export type Statement = { text: string, kind: ClaimKind, sourcing: Sourcing, };

export type ClaimKind = "figure" | "date" | "identifier" | "link" | "quotation";

export type Sourcing = "sourced" | "derived" | "differs" | "unsourced" | "unknown";

export type Blame = {
/**
 * What was traced: the selection, or of its parts the one most in doubt.
 */
text: string, verdict: Verdict, confidence: Confidence,
/**
 * The verdict as a sentence.
 */
sentence: string, origin: Hop,
/**
 * From the answer back to the origin.
 */
chain: Array<Hop>,
/**
 * Later sources whose words also reached the answer, and the origins of the other parts.
 */
other_origins: Array<OtherOrigin>,
/**
 * With the verdict `model`: what most likely happened.
 */
cause: Cause | null,
/**
 * With the verdict `unknown`: what the record lacks.
 */
gaps: Array<Gap>,
/**
 * Text like this turns up by chance.
 */
weak: boolean,
/**
 * The trace is from another framework, so the chain follows inferred edges.
 */
inferred: boolean,
/**
 * Why the confidence is low.
 */
caveats: Array<string>,
/**
 * Each part of the selection in its order, if they have different origins.
 */
parts: Array<Blame>, };

export type Verdict = "tool" | "model" | "user" | "instructions" | "unknown";

export type Confidence = "low" | "medium" | "high";

export type Hop = { match: Likeness, excerpt: string,
/**
 * The part of the excerpt that matched.
 */
matched: string,
/**
 * The figure, date or link in that part, if one is traced.
 */
value: string | null,
/**
 * The telling words of the text that are not here.
 */
missing: Array<string>,
/**
 * The write by which this step put the text in a file or note.
 */
write: number | null,
/**
 * `unit` or `sign`, if this step gave the figure another than its source had.
 */
changed: string | null, helper_number: number | null,
/**
 * It is a step of the main agent in a follow-up turn.
 */
follow_up: boolean,
/**
 * The name of its agent, if that has the conversation and is not `main`.
 */
holder: string | null, span_id: SpanId, parent_span_id: SpanId | null, trace_id: TraceId, kind: Kind, name: string, status: SpanStatus, helper: SpanId | null, iteration: number | null,
/**
 * Since the start of the trace.
 */
start_ms: number,
/**
 * `None` while it runs.
 */
duration_ms: number | null,
/**
 * A few words of the prompt, task or arguments.
 */
summary?: string,
/**
 * How a request, turn or helper ended.
 */
outcome?: RunStatus,
/**
 * On model calls only.
 */
usage?: Usage, error?: string, warnings?: Array<string>,
/**
 * In a fork.
 */
mark?: Mark, };

export type Likeness = "exact" | "equivalent" | "similar";

export type OtherOrigin = {
/**
 * The text, or the part of it, that came from here.
 */
text: string, verdict: Verdict, sentence: string, chain: Array<Hop>, match: Likeness, excerpt: string,
/**
 * The part of the excerpt that matched.
 */
matched: string,
/**
 * The figure, date or link in that part, if one is traced.
 */
value: string | null,
/**
 * The telling words of the text that are not here.
 */
missing: Array<string>,
/**
 * The write by which this step put the text in a file or note.
 */
write: number | null,
/**
 * `unit` or `sign`, if this step gave the figure another than its source had.
 */
changed: string | null, helper_number: number | null,
/**
 * It is a step of the main agent in a follow-up turn.
 */
follow_up: boolean,
/**
 * The name of its agent, if that has the conversation and is not `main`.
 */
holder: string | null, span_id: SpanId, parent_span_id: SpanId | null, trace_id: TraceId, kind: Kind, name: string, status: SpanStatus, helper: SpanId | null, iteration: number | null,
/**
 * Since the start of the trace.
 */
start_ms: number,
/**
 * `None` while it runs.
 */
duration_ms: number | null,
/**
 * A few words of the prompt, task or arguments.
 */
summary?: string,
/**
 * How a request, turn or helper ended.
 */
outcome?: RunStatus,
/**
 * On model calls only.
 */
usage?: Usage, error?: string, warnings?: Array<string>,
/**
 * In a fork.
 */
mark?: Mark, };

export type Cause = { kind: Relation, sentence: string,
/**
 * The nearest value or words that it was shown, and the step that they are from.
 */
nearest: Hop | null, };

export type Relation = "rounded" | "computed" | "miscopied" | "altered" | "reworded" | "unsourced";

export type Gap = { reason: string, helper_number: number | null,
/**
 * It is a step of the main agent in a follow-up turn.
 */
follow_up: boolean,
/**
 * The name of its agent, if that has the conversation and is not `main`.
 */
holder: string | null, span_id: SpanId, parent_span_id: SpanId | null, trace_id: TraceId, kind: Kind, name: string, status: SpanStatus, helper: SpanId | null, iteration: number | null,
/**
 * Since the start of the trace.
 */
start_ms: number,
/**
 * `None` while it runs.
 */
duration_ms: number | null,
/**
 * A few words of the prompt, task or arguments.
 */
summary?: string,
/**
 * How a request, turn or helper ended.
 */
outcome?: RunStatus,
/**
 * On model calls only.
 */
usage?: Usage, error?: string, warnings?: Array<string>,
/**
 * In a fork.
 */
mark?: Mark, };

export type Comparison = { a: Side, b: Side,
/**
 * The earliest of the agents' partings. Null if the runs did the same.
 */
first: Parting | null,
/**
 * The main agent, and then the helpers, depth first.
 */
agents: Array<AgentPair>,
/**
 * As a unified diff. Null if the answers are the same.
 */
answer: string | null,
/**
 * The targets that the runs left different.
 */
writes: Array<WriteChange>,
/**
 * The second run's less the first's. Null where either is unknown.
 */
tokens: number | null, cost_usd: number | null, duration_ms: number | null, };

export type Side = { answer: string | null,
/**
 * Why it did not complete.
 */
error: string | null,
/**
 * Of its model and tool calls, how many a fork took from the record.
 */
reused_steps: number, trace_id: TraceId, conversation_id: ConversationId | null, workspace: string | null, origin: Origin | null,
/**
 * The name of the schedule that started it.
 */
schedule: string | null,
/**
 * The trace that it is a fork of.
 */
fork_of: TraceId | null,
/**
 * The start of the user's message.
 */
title: string, status: RunStatus,
/**
 * RFC 3339, in UTC.
 */
started_at: string, duration_ms: number | null, span_count: number, helper_count: number,
/**
 * How many of its findings are warnings. Null until they have been counted.
 */
warnings: number | null, usage: Usage, };

export type AgentPair = {
/**
 * 0 for the main agent, which has neither `a` nor `b`.
 */
depth: number, a: HelperSummary | null, b: HelperSummary | null, parting: Parting | null,
/**
 * The models that they called last, if those differ.
 */
models: [string, string] | null, };

export type Parting = { a: Spot | null, b: Spot | null,
/**
 * Of the tasks, replies or results, as a unified diff.
 */
diff: string, };

export type WriteChange = { target: string, is_note: boolean,
/**
 * The last step to write it. Null if that run did not.
 */
a: SpanId | null, b: SpanId | null,
/**
 * From what the first run left to what the second did, or proposed.
 */
diff: string, };

export type ConversationSummary = { id: ConversationId,
/**
 * The start of its first message.
 */
title: string,
/**
 * When its latest request started. RFC 3339, in UTC.
 */
updated_at: string, };

export type ConversationView = { id: ConversationId, messages: Array<ChatMessage>,
/**
 * Of all requests and depths, in the order they were dispatched.
 */
helpers: Array<HelperView>, requests: Array<RequestView>,
/**
 * Events from this id on are news: send it as `Last-Event-ID`.
 */
last_event_id: number, };

export type ChatMessage = {
/**
 * `user`, `assistant` or `helper`.
 */
role: Role, text: string, trace_id: TraceId,
/**
 * The helper whose result it is.
 */
helper: SpanId | null, };

export type HelperView = { trace_id: TraceId,
/**
 * What it is doing now.
 */
step: string | null, max_iterations: number,
/**
 * Null if only its request has a limit.
 */
max_tokens: number | null, id: SpanId,
/**
 * Its place among the request's helpers, from 1.
 */
number: number, agent: string, task: string, status: RunStatus, iterations: number,
/**
 * Its own model calls, without those of helpers it dispatched.
 */
usage: Usage, };

export type RequestView = { trace_id: TraceId, status: RunStatus, error: string | null, };

export type Event = {
/**
 * Rises within a conversation. Only events that the store keeps have one.
 */
id: number | null, trace_id: TraceId,
/**
 * The helper that it is about. Null for the main agent and the user.
 */
helper: SpanId | null,
/**
 * That helper's place among its request's helpers, from 1.
 */
helper_number: number | null, text: string, } & ({ "type": "message", role: Role, } | { "type": "delta" } | { "type": "step", iteration: number, follow_up: boolean, calls_tool: boolean, usage: Usage, } | { "type": "retry", after_ms: number, } | { "type": "warning" } | { "type": "denied" } | { "type": "dispatched", agent: string, max_iterations: number,
/**
 * Null if only its request has a limit.
 */
max_tokens: number | null, } | { "type": "ended", status: RunStatus, iterations: number, usage: Usage, } | { "type": "approval", approval: Approval, } | { "type": "decided", approval: SpanId, decision: Decision, by: Decider, } | { "type": "paused" } | { "type": "finished", status: RunStatus, usage: Usage, });

export type Approval = {
/**
 * The id of its `approval` span.
 */
id: SpanId, conversation_id: ConversationId, trace_id: TraceId,
/**
 * Null for the main agent.
 */
helper: SpanId | null,
/**
 * The numbers of the helpers from the main agent down to this one.
 */
helper_path: Array<number>, agent: string,
/**
 * The helper's task, or the user's message.
 */
task: string, tool: string,
/**
 * Exactly what the tool will be given.
 */
arguments: Record<string, unknown>,
/**
 * What the call would change, as a unified diff.
 */
preview: string | null,
/**
 * When it is denied, if nobody answers. RFC 3339, in UTC.
 */
expires_at: string, };

export type ServerStatus = {
/**
 * The main agent's model. Null if none is set up.
 */
model: string | null,
/**
 * Why none is.
 */
problem: string | null,
/**
 * The entries of `[models]`, which a fork can name.
 */
models: Array<string>,
/**
 * Null if agents have no file tools.
 */
workspace: string | null,
/**
 * The tokens that one request may use.
 */
max_tokens: number,
/**
 * Messages to offer in an empty chat.
 */
suggestions: Array<string>, };

export type UsageReport = {
/**
 * Oldest first, with none left out.
 */
periods: Array<Period>, agents: { [key in string]: Tally }, models: { [key in string]: Tally }, tools: { [key in string]: Tally }, };

export type Period = {
/**
 * RFC 3339, in UTC.
 */
start: string, main: Tally, helpers: Tally, };

export type Tally = { calls: number,
/**
 * Those that ended in an error or were denied.
 */
failures: number,
/**
 * With the estimates for calls that reported none.
 */
tokens: number,
/**
 * Null if no call has a price.
 */
cost_usd: number | null,
/**
 * Model calls that used tokens and have no price.
 */
unpriced_calls: number, duration_ms: number, };

export type Entry = { undone_by: number | null, diff: string | null, id: number,
/**
 * RFC 3339, in UTC.
 */
at: string, kind: WriteKind, action: Action,
/**
 * A path relative to the workspace, a note's title, or an outside tool.
 */
target: string, workspace: string | null, state: WriteState,
/**
 * The BLAKE3 hash of the content before. `None` if there was none.
 */
old_hash: string | null, new_hash: string | null,
/**
 * As in [`Node`].
 */
old_mode: number | null, new_mode: number | null,
/**
 * The writes that this one takes back.
 */
undoes: Array<number>, trace_id: TraceId | null, span_id: SpanId | null, helper: SpanId | null, helper_number: number | null,
/**
 * The profile that the conversation had been handed to, if the call was that one's own.
 */
holder: string | null, iteration: number | null, tool: string,
/**
 * The `approval` span, if the call needed one.
 */
approval: SpanId | null, approved_by: Decider | null, };

export type Story = {
/**
 * From the writer's own task up to the user's message.
 */
instructions: Array<Instruction>,
/**
 * When its approval was given.
 */
approved_at: string | null,
/**
 * Those that were shown its version, or a later one that kept some of its lines.
 */
readers: Array<Reading>,
/**
 * Those that were shown another version while it stood, which may say the same in other words.
 */
other_readers: Array<Reading>, };

export type Author = { trace_id: TraceId | null, span_id: SpanId | null, helper: SpanId | null, helper_number: number | null,
/**
 * The profile that the conversation had been handed to, if the call was that one's own.
 */
holder: string | null, iteration: number | null, tool: string,
/**
 * The `approval` span, if the call needed one.
 */
approval: SpanId | null, approved_by: Decider | null, };

export type Instruction = {
/**
 * The helper whose task it is. Null for the user's message.
 */
helper: SpanId | null, helper_number: number | null, text: string, };

export type Reading = { at: string, trace_id: TraceId, span_id: SpanId, helper: SpanId | null, helper_number: number | null, holder: string | null, iteration: number | null, tool: string,
/**
 * The write that made the version it saw. Null if that was an outside edit.
 */
version: number | null, };

export type Version = {
/**
 * The write that left it so.
 */
write: number,
/**
 * False if it has been deleted or changed since.
 */
is_current: boolean, lines: Array<Line>, };

export type Line = { line: number, text: string,
/**
 * Null for an outside edit: a line that is not from the ledger.
 */
write: number | null, outside: boolean,
/**
 * That write's content is erased, so the line may be from a later change.
 */
in_doubt: boolean, };

export type Verification = { writes: number, head: string,
/**
 * Contents that are gone, behind a tombstone.
 */
erased: number,
/**
 * The latest write that the hash given to check against covers.
 */
known_through: number | null, faults: Array<string>, };

export type Undone = {
/**
 * It stands for exactly these changes.
 */
plan: string,
/**
 * Why some of the changes were not made.
 */
fault: string | null, changes: Array<Reversal>,
/**
 * If there is one, nothing is changed.
 */
conflicts: Array<Remark>, skipped: Array<Remark>, not_undoable: Array<Remark>, };

export type Reversal = {
/**
 * Its own id in the ledger, once it is made.
 */
id: number | null, undoes: Array<number>, kind: WriteKind, action: Action, workspace: string | null, target: string, diff: string, };

export type Remark = { write: number | null, target: string, reason: string, };
