//! Attribute names. OpenTelemetry's GenAI conventions are not yet stable, so they stand only here.

pub(crate) const OPERATION: &str = "gen_ai.operation.name";
pub(crate) const PROVIDER: &str = "gen_ai.provider.name";
pub(crate) const AGENT: &str = "gen_ai.agent.name";
pub(crate) const CONVERSATION: &str = "gen_ai.conversation.id";
pub(crate) const MODEL: &str = "gen_ai.request.model";
pub(crate) const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub(crate) const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub(crate) const INPUT: &str = "gen_ai.input.messages";
pub(crate) const OUTPUT: &str = "gen_ai.output.messages";
pub(crate) const TOOL: &str = "gen_ai.tool.name";
pub(crate) const TOOL_TYPE: &str = "gen_ai.tool.type";
pub(crate) const TOOL_CALL: &str = "gen_ai.tool.call.id";
pub(crate) const TOOL_ARGUMENTS: &str = "gen_ai.tool.call.arguments";
pub(crate) const TOOL_RESULT: &str = "gen_ai.tool.call.result";
pub(crate) const ERROR: &str = "error.type";

pub(crate) const SESSION: &str = "langfuse.session.id";
pub(crate) const USER: &str = "langfuse.user.id";
pub(crate) const TRACE_NAME: &str = "langfuse.trace.name";

pub(crate) const JOB: &str = "forge.job.id";
pub(crate) const STATUS: &str = "forge.job.status";
pub(crate) const RETRIES: &str = "forge.job.retry_count";
pub(crate) const ATTEMPT: &str = "forge.attempt.number";
pub(crate) const RULE: &str = "forge.intervention.rule";
pub(crate) const THRESHOLD: &str = "forge.intervention.threshold";
pub(crate) const SEEN: &str = "forge.intervention.seen";
pub(crate) const ACTION: &str = "forge.intervention.action";
