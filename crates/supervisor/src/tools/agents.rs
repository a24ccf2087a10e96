//! The tools at `/mcp/agents`, which built-in bots call too. Their descriptions and doc comments
//! are read by a model.

use std::time::Duration;

use agent_tools::Toolbox;
use schemars::JsonSchema;
use serde::Deserialize;

use super::tool;
use crate::{Caller, JobView, Order, OrderReply, Reader, Result, Supervisor, ViewOptions};

const FIRST_PAGE: ViewOptions = ViewOptions::plain(Reader::Model { offset: 0 });

pub fn agent_job_tools(supervisor: &Supervisor) -> Toolbox<Caller> {
    Toolbox::new([
        tool(
            supervisor,
            "spawnAgent",
            "Give a task to another bot, which works in a conversation of its own while Forge \
             repairs its stalls and errors. Mode \"async\" answers at once with a jobId: do not poll \
             for it in the same turn. Mode \"sync\" waits for the result. Whenever the reply's status \
             is \"running\", do what its `next` says, and do not spawn the task again.",
            spawn_agent,
        ),
        tool(
            supervisor,
            "checkAgentJob",
            "Read a job's status (running, completed, failed or aborted), steps, usage and, once it \
             has ended, its result. Set waitSeconds to wait for the end, rather than calling again \
             and again.",
            check_agent_job,
        )
        .read_only(),
        tool(supervisor, "abortAgent", "Stop a job, and every job that it has spawned.", abort_agent)
            .destructive()
            .idempotent(),
    ])
}

async fn spawn_agent(supervisor: Supervisor, caller: Caller, order: Order) -> Result<OrderReply> {
    supervisor.place_order(&caller, order.into_request(&caller)?, FIRST_PAGE).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CheckAgentJob {
    /// The jobId that spawnAgent returned, or a conversationId of the job.
    #[schemars(extend("x-alias" = "conversationId"))]
    job_id: String,
    /// Also return the end of the transcript: prompts, tool calls and answers.
    include_messages: Option<bool>,
    /// Also return what the agent of an unfinished job last said.
    include_partial: Option<bool>,
    /// How long to wait for the job to end. Forge may answer sooner. Default 0.
    #[schemars(range(min = 0, max = 86_400))]
    wait_seconds: Option<u32>,
    /// Where to read a long result from: the nextOffset of the last reply.
    offset: Option<u32>,
}

async fn check_agent_job(
    supervisor: Supervisor,
    caller: Caller,
    input: CheckAgentJob,
) -> Result<JobView> {
    let options = ViewOptions {
        reader: Reader::Model { offset: input.offset.unwrap_or_default() },
        include_messages: input.include_messages.unwrap_or_default(),
        include_partial: input.include_partial.unwrap_or_default(),
    };
    let wait = Duration::from_secs(input.wait_seconds.unwrap_or_default().into());
    let checked = supervisor.check(&caller, &input.job_id, wait, options.page()).await?;
    supervisor.view(checked, options).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AbortAgent {
    /// The jobId that spawnAgent returned, or a conversationId of the job.
    #[schemars(extend("x-alias" = "conversationId"))]
    job_id: String,
    /// Why, for the record.
    reason: Option<String>,
}

async fn abort_agent(supervisor: Supervisor, caller: Caller, input: AbortAgent) -> Result<JobView> {
    let checked = supervisor.abort(&caller, &input.job_id, input.reason.as_deref()).await?;
    supervisor.view(checked, FIRST_PAGE).await
}
