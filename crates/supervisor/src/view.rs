//! A job as `checkAgentJob` and the HTTP API show it.

use std::mem::take;

use jobs_store::{JobId, Labels, Owner, ResultPage, Status, Timestamp, TodoId};
use monitor_core::{Activity, Approval, Intervention, Usage};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use crate::transcript::TranscriptSize;
use crate::{Checked, Report, Result, Spawned, Supervisor, TranscriptMessage};

#[derive(Debug, Clone, Copy)]
pub struct ViewOptions {
    pub reader: Reader,
    pub include_messages: bool,
    pub include_partial: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// Its context is small, so it gets a page of the answer and the end of the transcript.
    Model { offset: u32 },
    /// It gets both whole.
    Program,
}

impl ViewOptions {
    pub const fn plain(reader: Reader) -> Self {
        Self { reader, include_messages: false, include_partial: false }
    }

    /// The part of the answer to read the job with.
    pub fn page(self) -> ResultPage {
        match self.reader {
            Reader::Model { offset } => ResultPage { offset, ..Report::FIRST_PAGE },
            Reader::Program => ResultPage::WHOLE,
        }
    }
}

/// A job that was accepted, and goes on.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    job_id: JobId,
    status: Status,
    #[schemars(with = "String")]
    conversation_id: Uuid,
    /// What the caller should do now.
    next: &'static str,
}

impl Receipt {
    pub(crate) fn of(spawned: &Spawned) -> Self {
        let next =
            spawned.advice("The job goes on. Do not spawn it again: check it later by its jobId.");
        let (job_id, conversation_id) = (spawned.job_id.clone(), spawned.conversation_id);
        Self { job_id, status: Status::Running, conversation_id, next }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Job")]
pub struct JobView {
    job_id: String,
    status: Status,
    /// What a running job is doing.
    activity: Option<Activity>,
    /// The conversation of its latest attempt.
    #[schemars(with = "String")]
    conversation_id: Uuid,
    /// The agent that is working on it, or that ended it.
    bot_id: String,
    runtime: String,
    owner: Owner,
    convo_name: Option<String>,
    department: Option<String>,
    project: Option<String>,
    phase: Option<String>,
    work_product: Option<String>,
    metadata: Value,
    parent_job_id: Option<JobId>,
    created_at: Timestamp,
    started_at: Option<Timestamp>,
    completed_at: Option<Timestamp>,
    retry_count: u32,
    /// The answer's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<String>,
    /// Where the rest of the answer begins, if `result` is not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<u32>,
    /// The parsed answer of a job that has a `resultSchema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    result_value: Option<Value>,
    /// With `includePartial`: the end of what the agent last said, unless the job is completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    partial_result: Option<String>,
    error: Option<String>,
    /// The model calls so far.
    steps: u32,
    tools_called: Vec<String>,
    usage: UsageView,
    /// The latest times that Forge stepped in.
    interventions: Vec<Intervention>,
    /// What the run waits for a person to allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<Approval>,
    /// Everything below it, parents before their children.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<ChildView>,
    /// The todo that its failure raised.
    #[serde(skip_serializing_if = "Option::is_none")]
    todo_id: Option<TodoId>,
    /// With `includeMessages`: the prompts, tool calls and answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<Vec<TranscriptMessage>>,
    /// The calling agent must end its turn for the job to get on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    end_turn: bool,
    /// What the caller should do now.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Usage")]
struct UsageView {
    input_tokens: u64,
    output_tokens: u64,
    total_tokens: u64,
    /// Some tokens were worked out from text, because the runtime reported none.
    estimated: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Child")]
struct ChildView {
    job_id: JobId,
    parent_job_id: JobId,
    bot_id: String,
    status: Status,
    convo_name: Option<String>,
    detached: bool,
}

impl Supervisor {
    /// `checked` must have been read with the page of `options`.
    pub async fn view(&self, mut checked: Checked, options: ViewOptions) -> Result<JobView> {
        let job = &mut checked.job;
        let (size, whole_value) = match options.reader {
            Reader::Model { .. } => (TranscriptSize::FOR_A_MODEL, None),
            Reader::Program => (TranscriptSize::WHOLE, job.result_value.take()),
        };
        let messages = match options.include_messages {
            true => Some(self.transcript(job, size.steps, size.text_bytes).await?),
            false => None,
        };
        let shows_partial = options.include_partial && job.status != Status::Completed;
        let partial_result = shows_partial.then(|| job.ledger.last_words().to_owned());
        let approval = job.ledger.pending_approval().cloned();
        let Labels { title, department, project, phase, work_product } = take(&mut job.labels);
        let (runtime, metadata) = (take(&mut job.runtime), take(&mut job.metadata));
        let (owner, created_at) = (job.owner.clone(), job.created_at);
        let (started_at, completed_at) = (job.started_at, job.completed_at);

        let report = self.report(checked, options.page()).await?;
        let Usage { input_tokens, output_tokens, model_calls, estimated } = report.usage.usage;
        let total_tokens = report.usage.total_tokens;
        let children = report.children.into_iter().map(|child| ChildView {
            job_id: child.job_id,
            parent_job_id: child.parent_job_id,
            bot_id: child.agent_id,
            status: child.status,
            convo_name: child.title,
            detached: child.detached,
        });
        Ok(JobView {
            job_id: report.job_id,
            status: report.status,
            activity: report.activity,
            conversation_id: report.conversation_id,
            bot_id: report.agent_id,
            runtime,
            owner,
            convo_name: title,
            department,
            project,
            phase,
            work_product,
            metadata,
            parent_job_id: report.parent_job_id,
            created_at,
            started_at,
            completed_at,
            retry_count: report.retry_count,
            result: report.summary,
            next_offset: report.next_offset,
            result_value: whole_value.or(report.result),
            partial_result,
            error: report.error,
            steps: model_calls,
            tools_called: report.tools_called,
            usage: UsageView { input_tokens, output_tokens, total_tokens, estimated },
            interventions: report.interventions,
            approval,
            children: children.collect(),
            todo_id: report.todo.map(|todo| todo.id),
            messages,
            end_turn: report.end_turn,
            next: report.next,
        })
    }
}
