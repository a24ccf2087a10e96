//! What a model is told about a job: where it stands, and what to do next.

use jobs_store::{JobId, ResultPage, Status, TodoId};
use monitor_core::{Activity, Intervention, Usage};
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use crate::{Checked, Result, Spawned, Supervisor, TranscriptMessage};

/// A larger parsed value would flood the reader's context. It is read in pages, as text.
const MAX_RESULT_VALUE_CHARS: u32 = 100_000;
const MAX_TREE_NODES: i64 = 200;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    pub job_id: String,
    pub conversation_id: Uuid,
    pub stream_id: Uuid,
    pub status: Status,
    pub activity: Option<Activity>,
    /// The agent that is working on it, or that ended it.
    pub agent_id: String,
    pub retry_count: u32,
    pub summary: Option<String>,
    /// Where the rest of the answer begins, if `summary` is not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    pub error: Option<String>,
    pub tools_called: Vec<String>,
    pub usage: ReportedUsage,
    pub interventions: Vec<Intervention>,
    /// Where a person can read the job and its transcript.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_job_id: Option<JobId>,
    /// Everything below it, parents before their children.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ReportedChild>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub todo: Option<ReportedTodo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<Vec<TranscriptMessage>>,
    /// The caller must end its turn for the job to get on. The caller's own monitor reads this too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub end_turn: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct ReportedUsage {
    #[serde(flatten)]
    pub usage: Usage,
    pub total_tokens: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct ReportedChild {
    pub job_id: JobId,
    pub parent_job_id: JobId,
    pub agent_id: String,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub detached: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct ReportedTodo {
    pub id: TodoId,
    pub title: String,
    pub project: Option<String>,
    pub phase: Option<String>,
    pub blocker: Option<String>,
    pub work_product: Option<String>,
}

impl Report {
    pub const FIRST_PAGE: ResultPage = ResultPage { offset: 0, length: 8000 };

    /// For a job that was accepted, and cannot be read just now.
    pub fn accepted(spawned: &Spawned) -> Self {
        Self {
            job_id: spawned.job_id.to_string(),
            conversation_id: spawned.conversation_id,
            stream_id: spawned.conversation_id,
            next: Some(
                "The job is accepted and goes on. Do not spawn it again: check it later.".into(),
            ),
            ..Self::default()
        }
    }
}

impl Spawned {
    /// What a caller that does not wait should do next. `unless_woken` says how to check the job.
    pub(crate) fn advice(&self, unless_woken: &'static str) -> &'static str {
        if self.is_awaited_child {
            "When you have nothing else to do, end your turn: you will be woken with the result."
        } else {
            unless_woken
        }
    }
}

impl Supervisor {
    /// `page` is the one with which the job was read.
    pub async fn report(&self, checked: Checked, page: ResultPage) -> Result<Report> {
        let page_end = page.offset.saturating_add(page.length);
        let next_offset = (page_end < checked.job.result_chars).then_some(page_end);
        let end_turn = checked.interrupted && checked.wakes_caller;
        let next = advice(&checked, next_offset);
        let Checked { job, .. } = checked;

        let tree = match job.child_count {
            0 => Vec::new(),
            _ => self.store.descendants(&job.id, MAX_TREE_NODES).await?,
        };
        let todo = match job.status {
            Status::Failed => self.store.failure_todo(&job.id).await?,
            _ => None,
        };
        let usage = job.ledger.usage();
        Ok(Report {
            job_id: job.id.to_string(),
            conversation_id: job.conversation_id,
            stream_id: job.conversation_id,
            status: job.status,
            activity: job.activity,
            agent_id: job.bot_id,
            retry_count: job.retry_count,
            summary: job.result,
            next_offset,
            result: job.result_value.filter(|_| job.result_chars <= MAX_RESULT_VALUE_CHARS),
            error: job.error,
            tools_called: job.ledger.tools_called().to_vec(),
            usage: ReportedUsage { usage, total_tokens: usage.total_tokens() },
            interventions: job.ledger.interventions().to_vec(),
            link: self.job_link(&job.id),
            parent_job_id: job.ancestors.last().cloned(),
            children: tree
                .into_iter()
                .map(|node| ReportedChild {
                    job_id: node.id,
                    parent_job_id: node.parent,
                    agent_id: node.bot_id,
                    status: node.status,
                    title: node.title,
                    detached: node.detached,
                })
                .collect(),
            todo: todo.map(|todo| ReportedTodo {
                id: todo.id,
                title: todo.title,
                project: todo.project,
                phase: todo.phase,
                blocker: todo.blocker,
                work_product: todo.work_product,
            }),
            messages: None,
            end_turn,
            next,
        })
    }
}

fn advice(checked: &Checked, next_offset: Option<u32>) -> Option<String> {
    let advice = match (checked.job.status, checked.wakes_caller, checked.interrupted) {
        (Status::Running, true, true) => {
            "The job cannot get on while you hold your slot. End your turn now, and do not check \
             again: you will be woken with its result."
        }
        (Status::Running, true, false) => {
            "The job goes on. End your turn, and you will be woken with its result. Do not spawn it again."
        }
        (Status::Running, false, true) => {
            "The job goes on, but other jobs need the slot that you hold. Finish without waiting for it."
        }
        (Status::Running, false, false) => {
            "The job goes on. Check it again, with a wait, to get its result. Do not spawn it again."
        }
        (Status::Failed, ..) => {
            "The job failed: see `error`. Say so, and do not simply spawn it again."
        }
        _ => {
            let offset = next_offset?;
            let length = checked.job.result_chars;
            return Some(format!(
                "The answer has {length} characters. Check the job with offset {offset} to read on."
            ));
        }
    };
    Some(advice.into())
}
