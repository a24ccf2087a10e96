//! The tools at `/mcp`. Their descriptions and doc comments are read by a model.

use std::time::Duration;

use agent_tools::Toolbox;
use jobs_store::{JobFilter, Labels, ResultPage, Status};
use monitor_core::clip;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tool;
use crate::fields::{cursor, given};
use crate::transcript::TranscriptSize;
use crate::{Caller, Error, Mode, Report, Result, SpawnRequest, Supervisor, Terms, Words};

const DESCRIPTION_BYTES: usize = 300;

pub fn job_tools(supervisor: &Supervisor) -> Toolbox<Caller> {
    Toolbox::new([
        tool(
            supervisor,
            "spawn_agent",
            "Give a task to another agent, which works in a conversation of its own. Use mode \
             \"monitor\" when you need the result: Forge waits, and repairs stalls, errors and skipped \
             tools. If the reply's status is \"running\", do what its `next` says, and do not spawn the \
             task again. Use \"disconnect\" to start work and go on, or to start several agents at once.",
            spawn_agent,
        ),
        tool(
            supervisor,
            "check_job",
            "Read a job's status and, once it has ended, its answer. Set wait_seconds to wait for \
             the end, rather than calling again and again. \"completed\" means that Forge checked the \
             job's required tools and result schema.",
            check_job,
        )
        .read_only(),
        tool(supervisor, "abort_job", "Stop a job, and every job that it has spawned.", abort_job)
            .destructive()
            .idempotent(),
        tool(
            supervisor,
            "message_job",
            "Send a running job's agent a correction or more to go on. The reply's `delivery` is \
             \"steered\" if the agent gets it mid-turn, or \"next_turn\" if when its turn ends. \
             It is never lost, so send it once.",
            message_job,
        ),
        tool(supervisor, "list_jobs", "List your jobs, newest first. Read one with check_job.", list_jobs)
            .read_only(),
        tool(supervisor, "list_agents", "List the agents that you can give a task to with spawn_agent.", list_agents)
            .read_only(),
    ])
}

#[derive(Deserialize, JsonSchema)]
struct SpawnAgent {
    /// The agent's id or name, from list_agents.
    agent_id: String,
    /// The whole task. The agent sees nothing of your conversation.
    task_prompt: String,
    /// "monitor" (the default) waits for the result. "disconnect" answers at once with the job's id.
    mode: Option<SpawnMode>,
    /// "new" (the default), or the conversation_id of a job that has ended, to go on from its answer.
    conversation_id: Option<String>,
    #[serde(flatten)]
    terms: Terms,
    /// A short label for the job.
    title: Option<String>,
    /// The department that the project belongs to.
    department: Option<String>,
    /// The project that the work is for.
    project: Option<String>,
    /// The project's phase.
    phase: Option<String>,
    /// A link or path to what the job works on, for the person who is told if it fails.
    work_product: Option<String>,
    /// If you are a spawned agent yourself: true if you do not want to be woken with the result.
    detach: Option<bool>,
    /// Any text. Repeating a call with the same key gives the same job, not a second one.
    idempotency_key: Option<String>,
    /// The id of the agent's todo item that this job is to do. The job then holds its claim.
    todo_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SpawnMode {
    Monitor,
    Disconnect,
}

async fn spawn_agent(supervisor: Supervisor, caller: Caller, input: SpawnAgent) -> Result<Value> {
    let SpawnAgent { title, department, project, phase, work_product, .. } = input;
    let waits = input.mode != Some(SpawnMode::Disconnect);
    let request = SpawnRequest {
        agent: input.agent_id,
        task: input.task_prompt,
        mode: if waits { Mode::Awaited } else { Mode::Disconnected },
        conversation: SpawnRequest::parse_conversation(input.conversation_id.as_deref())?,
        terms: input.terms,
        labels: Labels { title, department, project, phase, work_product },
        detach: input.detach.unwrap_or_default(),
        idempotency_key: input.idempotency_key,
        todo: input.todo_id.as_deref().map(Into::into),
        ..SpawnRequest::default()
    };
    let mut spawned = supervisor.spawn(&caller, request).await?;

    if !waits {
        let next = spawned.advice("Call check_job with this job_id for the result.");
        let (job_id, conversation_id) = (&spawned.job_id, spawned.conversation_id);
        return Ok(json!({
            "job_id": job_id,
            "conversation_id": conversation_id,
            "stream_id": conversation_id,
            "status": "started",
            "next": next,
        }));
    }
    let report = match supervisor.await_spawned(&caller, &mut spawned, Report::FIRST_PAGE).await {
        Ok(checked) => supervisor.report(checked, Report::FIRST_PAGE).await.ok(),
        Err(_) => None,
    };
    // An error here would read as "nothing was started".
    Ok(json!(report.unwrap_or_else(|| Report::accepted(&spawned))))
}

#[derive(Deserialize, JsonSchema)]
struct JobReference {
    /// The job_id that spawn_agent returned.
    job_id: Option<String>,
    /// In place of job_id: any conversation_id of the job.
    conversation_id: Option<String>,
}

impl JobReference {
    fn get(&self) -> Result<&str> {
        let mut given = [&self.job_id, &self.conversation_id].into_iter().flatten();
        let given = given.find(|id| !id.trim().is_empty()).map(String::as_str);
        given.ok_or_else(|| {
            Error::invalid(
                "job_id",
                "Send the job_id that spawn_agent returned, or its conversation_id.",
            )
        })
    }
}

#[derive(Deserialize, JsonSchema)]
struct CheckJob {
    #[serde(flatten)]
    job: JobReference,
    /// How long to wait for the job to end. Forge may answer sooner. Default 0.
    #[schemars(range(min = 0, max = 86_400))]
    wait_seconds: Option<u32>,
    /// Where to read a long answer from: the next_offset of the last reply.
    offset: Option<u32>,
    /// Also return the end of the transcript: prompts, tool calls and answers.
    include_messages: Option<bool>,
}

async fn check_job(supervisor: Supervisor, caller: Caller, input: CheckJob) -> Result<Report> {
    let wait = Duration::from_secs(input.wait_seconds.unwrap_or_default().into());
    let page = ResultPage { offset: input.offset.unwrap_or_default(), ..Report::FIRST_PAGE };
    let checked = supervisor.check(&caller, input.job.get()?, wait, page).await?;
    let size = TranscriptSize::FOR_A_MODEL;
    let messages = match input.include_messages {
        Some(true) => Some(supervisor.transcript(&checked.job, size.steps, size.text_bytes).await?),
        _ => None,
    };
    Ok(Report { messages, ..supervisor.report(checked, page).await? })
}

#[derive(Deserialize, JsonSchema)]
struct AbortJob {
    #[serde(flatten)]
    job: JobReference,
    /// Why, for the record.
    reason: Option<String>,
}

async fn abort_job(supervisor: Supervisor, caller: Caller, input: AbortJob) -> Result<Report> {
    let checked = supervisor.abort(&caller, input.job.get()?, input.reason.as_deref()).await?;
    supervisor.report(checked, Report::FIRST_PAGE).await
}

#[derive(Deserialize, JsonSchema)]
struct MessageJob {
    #[serde(flatten)]
    job: JobReference,
    #[serde(flatten)]
    words: Words,
}

async fn message_job(supervisor: Supervisor, caller: Caller, input: MessageJob) -> Result<Value> {
    let (job_id, delivery) = supervisor.tell(&caller, input.job.get()?, input.words).await?;
    Ok(json!({ "job_id": job_id, "delivery": delivery }))
}

#[derive(Deserialize, JsonSchema)]
struct ListJobs {
    /// Only jobs with this status.
    status: Option<Status>,
    /// Only this agent's jobs, by its id.
    agent_id: Option<String>,
    /// Only this project's jobs.
    project: Option<String>,
    /// Default 20.
    #[schemars(range(min = 1, max = 100))]
    limit: Option<u32>,
    /// The next_cursor of the last reply.
    cursor: Option<String>,
}

async fn list_jobs(supervisor: Supervisor, caller: Caller, input: ListJobs) -> Result<Value> {
    let filter = JobFilter {
        status: input.status,
        bot_id: given(input.agent_id),
        project: given(input.project),
        before: cursor(input.cursor)?,
        ..JobFilter::default()
    };
    let (jobs, next) = supervisor.list_jobs(&caller, filter, input.limit.unwrap_or(20)).await?;
    let jobs = jobs.into_iter().map(|job| {
        json!({
            "job_id": job.id,
            "conversation_id": job.conversation_id,
            "agent_id": job.bot_id,
            "title": job.title,
            "status": job.status,
            "activity": job.activity,
            "retry_count": job.retry_count,
            "project": job.project,
            "parent_job_id": job.parent,
            "created_at": job.created_at,
        })
    });
    Ok(
        json!({ "jobs": jobs.collect::<Value>(), "next_cursor": next.map(|cursor| cursor.to_string()) }),
    )
}

#[derive(Deserialize, JsonSchema)]
struct ListAgents {
    /// Only agents whose name or description holds this text.
    query: Option<String>,
    /// Default 50.
    #[schemars(range(min = 1, max = 500))]
    limit: Option<usize>,
    /// The next_offset of the last reply.
    offset: Option<usize>,
}

async fn list_agents(supervisor: Supervisor, caller: Caller, input: ListAgents) -> Result<Value> {
    let mut listing = supervisor.list_agents(&caller).await;
    let query = input.query.unwrap_or_default().trim().to_lowercase();
    listing.agents.retain(|listed| {
        [&listed.agent.name, &listed.agent.description]
            .iter()
            .any(|text| text.to_lowercase().contains(&query))
    });

    let (offset, limit, total) =
        (input.offset.unwrap_or_default(), input.limit.unwrap_or(50), listing.agents.len());
    let agents = listing.agents.iter().skip(offset).take(limit).map(|listed| {
        let agent = &listed.agent;
        json!({ "agent_id": agent.id, "name": agent.name, "description": clip(&agent.description, DESCRIPTION_BYTES) })
    });
    Ok(json!({
        "agents": agents.collect::<Value>(),
        "total": total,
        "next_offset": Some(offset.saturating_add(limit)).filter(|next| *next < total),
        "warnings": listing.warnings,
    }))
}
