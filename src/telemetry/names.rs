//! Attribute and event names: the GenAI conventions of OpenTelemetry 1.41, and ours under `spanloom.`.

pub const OPERATION: &str = "gen_ai.operation.name";
pub const PROVIDER: &str = "gen_ai.provider.name";
pub const CONVERSATION_ID: &str = "gen_ai.conversation.id";
pub const WORKFLOW_NAME: &str = "gen_ai.workflow.name";
pub const AGENT_NAME: &str = "gen_ai.agent.name";
pub const TOOL_NAME: &str = "gen_ai.tool.name";
pub const TOOL_TYPE: &str = "gen_ai.tool.type";
pub const TOOL_CALL_ID: &str = "gen_ai.tool.call.id";
pub const REQUEST_PREFIX: &str = "gen_ai.request.";
pub const REQUEST_MODEL: &str = "gen_ai.request.model";
pub const REQUEST_STREAM: &str = "gen_ai.request.stream";
pub const RESPONSE_ID: &str = "gen_ai.response.id";
pub const RESPONSE_MODEL: &str = "gen_ai.response.model";
pub const FINISH_REASONS: &str = "gen_ai.response.finish_reasons";
pub const TIME_TO_FIRST_CHUNK: &str = "gen_ai.response.time_to_first_chunk";
pub const USAGE_PREFIX: &str = "gen_ai.usage.";
pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub const CACHE_READ_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
pub const CACHE_CREATION_TOKENS: &str = "gen_ai.usage.cache_creation.input_tokens";
pub const REASONING_TOKENS: &str = "gen_ai.usage.reasoning.output_tokens";
pub const SERVER_ADDRESS: &str = "server.address";
pub const SERVER_PORT: &str = "server.port";
pub const TRANSPORT: &str = "network.transport";
pub const MCP_METHOD: &str = "mcp.method.name";
pub const MCP_VERSION: &str = "mcp.protocol.version";
pub const RPC_STATUS: &str = "rpc.response.status_code";
pub const EXIT_CODE: &str = "process.exit.code";
pub const ERROR_TYPE: &str = "error.type";
/// The values of `error.type` that findings go by.
pub const INVALID_ARGUMENTS: &str = "invalid_arguments";
pub const UNKNOWN_TOOL: &str = "unknown_tool";
pub const TIMEOUT: &str = "timeout";
pub const BUDGET_EXHAUSTED: &str = "budget_exhausted";
pub const TRANSFER_MODE: &str = "gen_ai.transfer.mode";
pub const TRANSFER_TARGET: &str = "gen_ai.transfer.target.name";
pub const USER_ID: &str = "user.id";
/// These two are exported only with content.
pub const USER_NAME: &str = "user.name";
pub const USER_EMAIL: &str = "user.email";

// Content. The exporter adds these from the messages, when content export is on.
pub const SYSTEM_INSTRUCTIONS: &str = "gen_ai.system_instructions";
pub const INPUT_MESSAGES: &str = "gen_ai.input.messages";
pub const OUTPUT_MESSAGES: &str = "gen_ai.output.messages";
pub const TOOL_DEFINITIONS: &str = "gen_ai.tool.definitions";
pub const TOOL_ARGUMENTS: &str = "gen_ai.tool.call.arguments";
pub const TOOL_RESULT: &str = "gen_ai.tool.call.result";
pub const SUMMARY: &str = "spanloom.summary";
pub const CONTENT_CUT: &str = "spanloom.content.cut";

/// In a file: the messages that the span produced, with their edges.
pub const MESSAGES: &str = "spanloom.messages";
/// What the store does not keep as attributes.
pub const ADDED_ON_EXPORT: [&str; 9] = [
    SYSTEM_INSTRUCTIONS,
    INPUT_MESSAGES,
    OUTPUT_MESSAGES,
    TOOL_DEFINITIONS,
    TOOL_ARGUMENTS,
    TOOL_RESULT,
    CONTENT_CUT,
    MESSAGES,
    CONVERSATION_ID,
];

/// On a received step: its kind and its edges were inferred.
pub const INFERRED: &str = "spanloom.inferred";
pub const KIND: &str = "spanloom.kind";
pub const STATUS: &str = "spanloom.status";
pub const OUTCOME: &str = "spanloom.outcome";
pub const ITERATION: &str = "spanloom.iteration";
pub const MAX_ITERATIONS: &str = "spanloom.max_iterations";
pub const FOLLOW_UP: &str = "spanloom.follow_up";
pub const HELPER_ID: &str = "spanloom.helper.id";
pub const HELPER_NUMBER: &str = "spanloom.helper.number";
pub const HELPER_DEPTH: &str = "spanloom.helper.depth";
pub const HELPER_TIMEOUT: &str = "spanloom.helper.timeout";
pub const HELPER_TOKENS: &str = "spanloom.helper.tokens";
pub const HELPER_COST: &str = "spanloom.helper.cost_usd";
/// It is exported only with content.
pub const RESULT_SCHEMA: &str = "spanloom.result_schema";
pub const HANDOFF_CONTEXT: &str = "spanloom.handoff.context";
/// On a turn that goes on after a handoff: the agent that made it.
pub const HANDOFF_FROM: &str = "spanloom.handoff.from";
/// The step's page in the viewer. The exporter adds it.
pub const URL: &str = "spanloom.url";
pub const ATTEMPT: &str = "spanloom.attempt";
pub const RETRY_DELAY: &str = "spanloom.retry.delay";
pub const TOOL_CHOICE: &str = "spanloom.tool_choice";
pub const INPUT_CUT: &str = "spanloom.input.cut";
pub const COST_USD: &str = "spanloom.cost_usd";
pub const ESTIMATED_TOKENS: &str = "spanloom.usage.estimated_tokens";
pub const TOOLS: &str = "spanloom.tools";
pub const GRANTS: &str = "spanloom.grants";
pub const MAX_TOKENS: &str = "spanloom.max_tokens";
/// On a request: the tools that `--allow` named, and the model that `--model` did.
pub const ALLOW: &str = "spanloom.allow";
pub const CHOSEN_MODEL: &str = "spanloom.model";
/// The span goes on with the work of an interrupted one, to which it links.
pub const RESUMED: &str = "spanloom.resumed";
/// In a fork: whether the step was reused, corrected or only proposed.
pub const MARK: &str = "spanloom.fork.mark";
/// On a fork's helpers and steps that are not copies: the span of the first run that it stands for.
pub const FORK_OF: &str = "spanloom.fork.of";
/// On a fork's request: the trace and the step that it was forked from.
pub const FORK_TRACE: &str = "spanloom.fork.trace_id";
pub const FORK_STEP: &str = "spanloom.fork.span_id";
/// The turn made way for a new message before it had an answer.
pub const YIELDED: &str = "spanloom.yielded";
/// On an iteration that may call no tools: the status of the limit that is near.
pub const LAST: &str = "spanloom.last";
pub const DECISION: &str = "spanloom.approval.decision";
pub const DECIDER: &str = "spanloom.approval.by";
pub const APPROVAL_SCOPE: &str = "spanloom.approval.scope";
/// On a call that wrote: the first of its writes, and the head of the ledger's chain after them.
pub const WRITE_ID: &str = "spanloom.write.id";
pub const LEDGER_HEAD: &str = "spanloom.ledger.head";
pub const SANDBOX: &str = "spanloom.shell.sandbox";

// These carry a span's messages and error to the store, and otherwise only into a file.
pub const INPUT_MESSAGE: &str = "spanloom.message.input";
pub const OUTPUT_MESSAGE: &str = "spanloom.message.output";
pub const ERROR_MESSAGE: &str = "spanloom.message.error";

/// An event: something irregular from the model or its server was put right.
pub const REPAIR: &str = "spanloom.repair";
/// An event: the step's result may be incomplete.
pub const WARNING: &str = "spanloom.warning";
/// An event: the model was given only part of the step's result.
pub const OUTPUT_CUT: &str = "spanloom.output.cut";
/// An event: a helper's answer did not fit its schema.
pub const SCHEMA_MISS: &str = "spanloom.result_schema.miss";
/// What an event has to say. It holds no content.
pub const DETAIL: &str = "spanloom.detail";
